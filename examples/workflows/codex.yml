# Codex and the gate in one workflow job. To move Codex's home, set CODEX_HOME in the job's `env`:
# the gate cannot see the input `codex-home`.
name: Review
on: pull_request
permissions: {}

jobs:
  review:
    runs-on: ubuntu-24.04 # codex-action 1.13 fails on Ubuntu 26.04
    permissions:
      contents: write # to save the run in the history branch
      pull-requests: write # to post the review and ci-bench's comment
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 2 # the merge commit and its base
      # Skip forks and Dependabot: they get no secrets, and the agent's action refuses bots.
      - id: agent
        uses: openai/codex-action@v1
        if: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot' }}
        timeout-minutes: 15 # set it on the step: if the whole job times out, the run is not judged
        with:
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
          sandbox: read-only
          prompt: >-
            Review the change that `git diff HEAD^1 HEAD` shows for bugs.
            Your last message is posted as the review.
      - name: Post the review
        if: ${{ steps.agent.outputs.final-message != '' }}
        run: printf '### Review\n\n%s\n' "$REVIEW" | gh pr comment "$PULL_REQUEST" --body-file -
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
          REVIEW: ${{ steps.agent.outputs.final-message }}
      - uses: OWNER/ci-bench@v1
        if: ${{ always() }}
        with:
          session: auto
