# Use this with fork-agent.yml. It has write permissions, so it never checks out or runs the fork's code.
# GitHub does not show this workflow among a pull request's checks: it comments, but cannot block the merge.
name: Cost gate
on: # zizmor: ignore[dangerous-triggers] the artifact is only parsed, as figures
  workflow_run:
    workflows: [Agent]
    types: [completed]
permissions: {}

jobs:
  gate:
    if: ${{ contains(fromJSON('["success", "failure", "cancelled", "timed_out"]'), github.event.workflow_run.conclusion) }}
    runs-on: ubuntu-latest
    permissions:
      contents: write # to save the run in the history branch
      pull-requests: write # to post ci-bench's comment
      actions: read # to download the artifact
    steps:
      - id: download
        uses: actions/download-artifact@v5
        continue-on-error: ${{ github.event.workflow_run.conclusion == 'cancelled' }} # a cancelled run may have no artifact
        with:
          name: ci-bench-run
          path: ${{ runner.temp }}/measured
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - id: measured # the file is untrusted, so keep only hex digits, up to a maximum length
        run: echo "run=$(head -c 120000 "$RUNNER_TEMP/measured/packed-run.txt" | tr -cd 0-9a-f)" >>"$GITHUB_OUTPUT"
      - uses: OWNER/ci-bench@v1
        if: ${{ steps.download.outcome == 'success' }}
        with:
          run: ${{ steps.measured.outputs.run }}
          series: review
