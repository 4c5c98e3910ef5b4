# Imports past agent runs into the gate's history. Start it under Actions > Import agent runs > Run workflow.
# It uses only part of GitHub's hourly rate limit. If that runs out, it fails and says when to start it again.
name: Import agent runs
on:
  workflow_dispatch:
    inputs:
      workflow:
        description: Only this workflow, by its file or its name
      job:
        description: Only this job, by its key or its name
      artifact:
        description: The artifacts that hold sessions, as a name or a glob
      series:
        description: The series, if the import asks for one
permissions: {}
concurrency: ci-bench-import

jobs:
  import:
    runs-on: ubuntu-latest
    permissions:
      actions: read # to read logs and artifacts
      contents: write # to save the runs in the history branch
      pull-requests: read # to find each run's pull request
    steps:
      - uses: actions/checkout@v6 # for the prices in thresholds.yaml
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install "ci-bench @ git+https://github.com/OWNER/ci-bench@v1"
      - uses: actions/cache/restore@v5 # to continue an import that stopped early
        with:
          path: ~/.cache/ci-bench/import
          key: ci-bench-import-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ci-bench-import-
      - run: |
          mkdir -p ~/.cache/ci-bench/import
          gh auth setup-git
          ci-bench import --baseline "git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git#ci-bench-data" \
            --workflow="$WORKFLOW" --job="$JOB" --artifact="$ARTIFACT" --series="$SERIES"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          CI_BENCH_BASELINE_TOKEN: ${{ secrets.POLICY_TOKEN }} # only for a private policy or reusable workflow
          WORKFLOW: ${{ inputs.workflow }}
          JOB: ${{ inputs.job }}
          ARTIFACT: ${{ inputs.artifact }}
          SERIES: ${{ inputs.series }}
      - uses: actions/cache/save@v5
        if: ${{ always() }}
        with:
          path: ~/.cache/ci-bench/import
          key: ci-bench-import-${{ github.run_id }}-${{ github.run_attempt }}
