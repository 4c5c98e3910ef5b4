# The repository's settings must let GitHub Actions create pull requests.
name: Price table

on:
  schedule:
    - cron: "23 5 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: prices

jobs:
  # This job runs the new release's code, so its token cannot write.
  update:
    if: github.ref_name == github.event.repository.default_branch || github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      lock: ${{ steps.update.outputs.lock }}
      body: ${{ steps.update.outputs.body }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.11"
      - run: pip install --require-hashes -r requirements/uv.txt
      - id: update
        run: python scripts/update_prices.py
      - name: Test with the new pins
        if: steps.update.outputs.lock != ''
        run: |
          pip install --require-hashes -r requirements/action.txt
          pip install --editable '.[test]'
          pytest --quiet --numprocesses=auto

  propose:
    needs: update
    if: needs.update.outputs.lock != ''
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: write # the branch
      pull-requests: write
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Open or update the pull request
        run: gh auth setup-git && bash scripts/propose_prices.sh
        env:
          GH_TOKEN: ${{ github.token }}
          LOCK: ${{ needs.update.outputs.lock }}
          BODY: ${{ needs.update.outputs.body }}
