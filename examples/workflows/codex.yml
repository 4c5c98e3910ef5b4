# codex-action outputs only its last message, so the gate reads the rollouts in Codex's home.
name: Review
on: pull_request
permissions: {}

jobs:
  review:
    runs-on: ubuntu-latest
    permissions:
      contents: write # the history branch
      pull-requests: write # the comment
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: agent
        uses: openai/codex-action@v1
        with:
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
          codex-home: ${{ runner.temp }}/codex
          prompt: Review this pull request.
      - uses: OWNER/ci-bench@v1
        if: ${{ !cancelled() && steps.agent.outcome != 'skipped' }}
        with:
          session: ${{ runner.temp }}/codex/sessions
