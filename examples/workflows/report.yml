# Publishes the history as a page each Monday. A Pages site can be public even if its repository is not;
# to keep the figures private, upload the page as an ordinary artifact instead.
# For several repositories, repeat --baseline, with a token that can read them all.
name: Agent spend
on:
  schedule:
    - cron: "17 6 * * 1"
  workflow_dispatch:
permissions: {}

jobs:
  publish:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: read # to see which pull requests were merged
      pages: write
      id-token: write # for deploy-pages
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v6 # for thresholds.yaml
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install "ci-bench[report] @ git+https://github.com/OWNER/ci-bench@v1"
      - run: |
          gh auth setup-git
          ci-bench report --baseline "git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY#ci-bench-data" --github --output site/index.html
        env:
          GITHUB_TOKEN: ${{ github.token }}
          CI_BENCH_BASELINE_TOKEN: ${{ secrets.POLICY_TOKEN }} # only for a private policy
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site
      - id: deploy
        uses: actions/deploy-pages@v4
