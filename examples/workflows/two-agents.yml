# Two agents in one workflow job. Each gate reads the sessions written since the previous one, and needs its own `series`.
name: Review
on: pull_request
permissions: {}

jobs:
  review:
    # Skip forks and Dependabot: they get no secrets, and both agents' actions refuse bots.
    if: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot' }}
    runs-on: ubuntu-24.04 # codex-action 1.13 fails on Ubuntu 26.04
    permissions:
      contents: write # to save the run in the history branch
      pull-requests: write # to post the review and ci-bench's comment
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 2 # the merge commit and its base

      - uses: anthropics/claude-code-action@v1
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
          series: bugs

      - id: codex # last, since it takes sudo away for the rest of the job
        uses: openai/codex-action@v1
        if: ${{ !cancelled() }} # also after the first gate has failed
        timeout-minutes: 15
        with:
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
          sandbox: read-only
          prompt: >-
            Review the change that `git diff HEAD^1 HEAD` shows for security holes.
            Your last message is posted as the review.
      - name: Post the review
        if: ${{ !cancelled() && steps.codex.outputs.final-message != '' }}
        run: printf '### Security review\n\n%s\n' "$REVIEW" | gh pr comment "$PULL_REQUEST" --body-file -
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
          REVIEW: ${{ steps.codex.outputs.final-message }}
      - uses: OWNER/ci-bench@v1
        if: ${{ always() }}
        with:
          session: auto
          series: security
