# Each leg gets a series and a comment of its own, such as Review/review/claude-haiku-4-5.
name: Review
on: pull_request
permissions: {}

jobs:
  review:
    strategy:
      fail-fast: false
      matrix:
        model: [claude-haiku-4-5, claude-sonnet-4-6]
    runs-on: ubuntu-latest
    permissions:
      contents: write # the history branch
      pull-requests: write # the comment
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
          claude_args: --model ${{ matrix.model }}
      - uses: OWNER/ci-bench@v1
        if: ${{ !cancelled() && steps.agent.outcome != 'skipped' }}
        with:
          session: ${{ steps.agent.outputs.execution_file }}
          comment: on-problem
