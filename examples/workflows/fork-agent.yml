# The first half of a pair, with fork-gate.yml. A fork's job has a read-only token, so it hands its figures on.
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
      - id: agent
        run: ./run-agent.sh >"$RUNNER_TEMP/session.jsonl"
      - id: measure
        uses: OWNER/ci-bench@v1
        if: ${{ !cancelled() && steps.agent.outcome != 'skipped' }}
        with:
          mode: measure
          session: ${{ runner.temp }}/session.jsonl
      - if: ${{ !cancelled() }}
        run: printenv RUN >"$RUNNER_TEMP/run.jsonl"
        env:
          RUN: ${{ steps.measure.outputs.run }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: ci-bench-run
          path: ${{ runner.temp }}/run.jsonl
