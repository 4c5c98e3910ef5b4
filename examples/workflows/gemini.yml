# run-gemini-cli approves every tool call, so the agent gets only tools that read, in a job that cannot write.
name: Review
on: pull_request
permissions: {}

jobs:
  agent:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      run: ${{ steps.measure.outputs.packed-run }}
      review: ${{ steps.agent.outputs.summary }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 2 # the merge commit and its base
      - run: git diff HEAD^1 HEAD >pull-request-diff.txt
      # Skip forks and Dependabot: they get no secrets.
      - id: agent
        uses: google-github-actions/run-gemini-cli@v0
        if: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot' }}
        timeout-minutes: 15 # set it on the step: if the whole job times out, the run is not judged
        env:
          GEMINI_CLI_TRUST_WORKSPACE: "true" # without it, Gemini CLI exits with status 55
        with:
          gemini_api_key: ${{ secrets.GEMINI_API_KEY }}
          settings: '{"tools": {"core": ["read_file", "list_directory", "glob", "grep_search"]}}'
          prompt: Review the change in pull-request-diff.txt for bugs. Your last message is posted as the review.
      - id: measure
        uses: OWNER/ci-bench@v1
        if: ${{ always() }}
        with:
          mode: measure
          session: auto

  post: # separate from the gate, so that re-running the gate does not post the review twice
    needs: agent
    if: ${{ needs.agent.outputs.review != '' }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write # to post the review
    steps:
      - name: Post the review
        run: printf '### Review\n\n%s\n' "$REVIEW" | gh pr comment "$PULL_REQUEST" --body-file -
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
          REVIEW: ${{ needs.agent.outputs.review }}

  gate:
    needs: agent
    if: ${{ always() }} # so that a cancelled agent's spend is saved too
    runs-on: ubuntu-latest
    permissions:
      contents: write # to save the run in the history branch
      pull-requests: write # to post ci-bench's comment
    steps:
      - uses: OWNER/ci-bench@v1
        if: ${{ needs.agent.result != 'cancelled' || needs.agent.outputs.run != '' }} # skip if cancelled before the agent began
        with:
          run: ${{ needs.agent.outputs.run }}
          series: review
