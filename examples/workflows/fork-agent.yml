# Use this with fork-gate.yml. A fork's workflow has a read-only token, so it passes its figures to that one.
# It has no secrets either: the agent must reach its model some other way, such as through the runner's own identity.
name: Agent
on: pull_request
permissions: {}

jobs:
  agent:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Your script, which prints the review. Unless it runs Claude Code, Codex or Gemini CLI, name its log in `session`.
      - run: ./run-agent.sh >>"$GITHUB_STEP_SUMMARY"
        timeout-minutes: 15 # set it on the step: if the whole job times out, the run is not judged
      - id: measure
        uses: OWNER/ci-bench@v1
        if: ${{ always() }}
        with:
          mode: measure
          session: auto
      - if: ${{ always() }}
        run: printenv RUN >"$RUNNER_TEMP/packed-run.txt"
        env:
          RUN: ${{ steps.measure.outputs.packed-run }}
      - if: ${{ always() }}
        uses: actions/upload-artifact@v5
        with:
          name: ci-bench-run
          path: ${{ runner.temp }}/packed-run.txt
