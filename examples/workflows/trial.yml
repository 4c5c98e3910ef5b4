# The label ci-bench-trial runs the tasks of trial.yaml with and without the pull request, and comments on the result.
# To measure a later push, remove the label and add it again. No other label starts a trial or cancels one.
# To accept a failure without paying again, add the label ci-bench-accept and re-run only the job `compare`.
name: Trial
on:
  pull_request:
    types: [labeled]
permissions: {}

jobs:
  trial:
    # Skip forks and Dependabot: they get no secrets.
    if: >-
      github.event.label.name == 'ci-bench-trial' &&
      github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot'
    runs-on: ubuntu-latest
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # the trial needs the base commit too
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: |
          pip install "ci-bench @ git+https://github.com/OWNER/ci-bench@v1"
          npm install --global @anthropic-ai/claude-code
      - name: Run the trial # exit status 1 is ignored here, since the job `compare` gives the verdict
        timeout-minutes: 120 # on the step, so that the finished pairs are still compared
        run: ci-bench trial trial.yaml --max-usd 20 --output "$RUNNER_TEMP/trial" --summary "$GITHUB_STEP_SUMMARY" || [ $? = 1 ]
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - uses: actions/upload-artifact@v5
        if: ${{ always() }}
        with:
          name: trial
          path: | # only the figures, not the logs
            ${{ runner.temp }}/trial/before.jsonl
            ${{ runner.temp }}/trial/after.jsonl

  compare:
    needs: trial
    if: ${{ !cancelled() && needs.trial.result != 'skipped' }}
    runs-on: ubuntu-latest
    permissions:
      contents: read # to read thresholds.yaml and the history
      pull-requests: write # to post ci-bench's comment
    steps:
      - uses: actions/download-artifact@v5
        continue-on-error: true # if this fails, the next step replaces any earlier verdict with an error
        with:
          name: trial
          path: ${{ runner.temp }}/runs
      - uses: OWNER/ci-bench@v1
        with:
          mode: compare
          before: ${{ runner.temp }}/runs/before.jsonl
          after: ${{ runner.temp }}/runs/after.jsonl
          series: fix # the job in the history, for the effect on the monthly bill
