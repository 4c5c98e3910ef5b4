# The label ci-bench-compare runs each task with two models, and comments on the result. About twenty tasks are needed.
# To measure again, remove the label and add it again. No other label starts an agent or cancels one.
# To accept a failure without paying again, add the label ci-bench-accept and re-run only the job `compare`.
# claude-code-action restores CLAUDE.md and .claude/ from the base, so measure a change to those with trial.yml.
name: Compare
on:
  pull_request:
    types: [labeled]
permissions: {}

jobs:
  agent:
    name: ${{ matrix.task.name }}, ${{ matrix.side.name }}
    # Skip forks and Dependabot: they get no secrets, and the agent's action refuses bots.
    if: >-
      github.event.label.name == 'ci-bench-compare' &&
      github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot'
    strategy:
      fail-fast: false
      matrix:
        side:
          - {name: before, model: claude-sonnet-4-6}
          - {name: after, model: claude-opus-4-6}
        task:
          - name: fix-add
            prompt: add() in calc.py gives wrong results. Fix it.
            check: python3 -c "import calc; assert calc.add(2, 3) == 5"
          - name: add-mean
            prompt: Add mean(numbers) to calc.py.
            check: python3 -c "import calc; assert calc.mean([1, 2, 6]) == 3"
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: OWNER/ci-bench@v1 # stops a loop, and an agent that outlives its step
        with:
          mode: guard
      - id: agent
        uses: anthropics/claude-code-action@v1
        continue-on-error: true # a failed run is compared too
        timeout-minutes: 15
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }} # without it, the action does not start if the pull request changes this file
          prompt: ${{ matrix.task.prompt }}
          claude_args: --model ${{ matrix.side.model }} --max-budget-usd 2 --allowedTools "Edit,Write"
      - id: check
        name: Check the result
        if: ${{ steps.agent.outcome == 'success' }}
        continue-on-error: true
        timeout-minutes: 5
        run: bash -c "$CHECK"
        env:
          CHECK: ${{ matrix.task.check }}
      - id: measure
        uses: OWNER/ci-bench@v1
        if: ${{ always() }}
        with:
          mode: measure
          session: auto
          task: ${{ matrix.task.name }}
          passed: ${{ steps.check.outcome == 'success' }}
      - name: Write the run # a run without a session counts as failed, with an unknown cost
        if: ${{ always() }}
        run: |
          [[ $RUN == '{'* ]] || RUN=$(jq -cn '{schema: 1, id: env.TASK, task: env.TASK, outcome: "incomplete", passed: false}')
          echo "$RUN" >"$FILE"
        env:
          RUN: ${{ steps.measure.outputs.run }}
          TASK: ${{ matrix.task.name }}
          FILE: ${{ runner.temp }}/${{ matrix.side.name }}-${{ matrix.task.name }}.jsonl
      - uses: actions/upload-artifact@v5
        if: ${{ always() }}
        with:
          name: ${{ matrix.side.name }}-${{ matrix.task.name }}
          path: ${{ runner.temp }}/${{ matrix.side.name }}-${{ matrix.task.name }}.jsonl

  compare:
    needs: agent
    if: ${{ !cancelled() && needs.agent.result != 'skipped' }}
    runs-on: ubuntu-latest
    permissions:
      contents: read # to read thresholds.yaml and the history
      pull-requests: write # to post ci-bench's comment
    steps:
      - uses: actions/download-artifact@v5
        continue-on-error: true # if this fails, the next step replaces any earlier verdict with an error
        with:
          merge-multiple: true
          path: ${{ runner.temp }}/runs
      - uses: OWNER/ci-bench@v1
        with:
          mode: compare
          before: ${{ runner.temp }}/runs/before-*.jsonl
          after: ${{ runner.temp }}/runs/after-*.jsonl
          series: fix # the job in the history, for the effect on the monthly bill
