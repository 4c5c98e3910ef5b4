# The agent's job holds no write permission, and judging again does not pay for the agent again.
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
      run: ${{ steps.measure.outputs.run }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: agent
        uses: anthropics/claude-code-action@v1
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          prompt: Review this pull request.
      - id: measure
        uses: OWNER/ci-bench@v1
        if: ${{ !cancelled() && steps.agent.outcome != 'skipped' }}
        with:
          mode: measure
          session: ${{ steps.agent.outputs.execution_file }}

  gate:
    needs: agent
    if: ${{ !cancelled() && needs.agent.result != 'skipped' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write # the history branch
      pull-requests: write # the comment
    steps:
      - uses: OWNER/ci-bench@v1
        with:
          run: ${{ needs.agent.outputs.run }}
          series: review
