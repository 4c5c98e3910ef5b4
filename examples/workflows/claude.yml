# The agent and the gate in one workflow job.
name: Review
on: pull_request
permissions: {}

jobs:
  review:
    runs-on: ubuntu-latest
    permissions:
      contents: write # to save the run in the history branch
      pull-requests: write # to post the review and ci-bench's comment
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Skip forks and Dependabot: they get no secrets, and the agent's action refuses bots.
      - uses: anthropics/claude-code-action@v1
        if: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot' }}
        timeout-minutes: 15 # set it on the step: if the whole job times out, the run is not judged
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          prompt: >-
            Review pull request ${{ github.event.number }} for bugs. Read it with `gh pr diff`,
            and post what you find as one comment with `gh pr comment`.
          claude_args: --allowedTools "Bash(gh pr diff:*),Bash(gh pr view:*),Bash(gh pr comment:*)"
      - uses: OWNER/ci-bench@v1
        if: ${{ always() }}
        with:
          session: auto
