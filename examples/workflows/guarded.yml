# The guard stops a runaway and keeps the budgets. The agent's job holds no write permission.
name: Review
on: pull_request
permissions: {}

jobs:
  agent:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: read
    outputs:
      run: ${{ steps.measure.outputs.packed-run }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # A fork and Dependabot get no secrets, and the agent's action refuses bots.
      - id: guard
        uses: OWNER/ci-bench@v1
        if: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot' }}
        with:
          mode: guard
          series: review # the gate's
      - uses: anthropics/claude-code-action@v1
        if: ${{ steps.guard.outcome == 'success' }}
        timeout-minutes: 15 # on the step: a job's time-out would cancel the measuring too
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          prompt: Review pull request ${{ github.event.number }} for bugs. Read it with `gh pr diff`.
          claude_args: >-
            --allowedTools "Bash(gh pr diff:*),Bash(gh pr view:*)"
            ${{ steps.guard.outputs.limit-usd && format('--max-budget-usd {0}', steps.guard.outputs.limit-usd) }}
      - id: measure
        uses: OWNER/ci-bench@v1
        if: ${{ !cancelled() }}
        with:
          mode: measure
          session: auto

  gate:
    needs: agent
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write # the history branch
      pull-requests: write # the comment
    steps:
      - uses: OWNER/ci-bench@v1
        with:
          run: ${{ needs.agent.outputs.run }}
          series: review
