# run-gemini-cli leaves the CLI's JSON output in the workspace.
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
        uses: google-github-actions/run-gemini-cli@v0
        with:
          gemini_api_key: ${{ secrets.GEMINI_API_KEY }}
          prompt: Review this pull request.
      - uses: OWNER/ci-bench@v1
        if: ${{ !cancelled() && steps.agent.outcome != 'skipped' }}
        with:
          session: gemini-artifacts/stdout.log
