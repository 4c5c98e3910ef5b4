# The agent and the gate in separate workflow jobs. The agent cannot write, and re-running the gate costs nothing.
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
      review: ${{ steps.review.outputs.json }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Skip forks and Dependabot: they get no secrets, and the agent's action refuses bots.
      - id: agent
        uses: anthropics/claude-code-action@v1
        if: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot' }}
        timeout-minutes: 15 # set it on the step: if the whole job times out, the run is not judged
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          prompt: >-
            Review pull request ${{ github.event.number }} for bugs. Read it with `gh pr diff`.
            Your last message is posted as the review.
          claude_args: --allowedTools "Bash(gh pr diff:*),Bash(gh pr view:*)"
      - id: review
        name: Take the agent's last message
        if: ${{ steps.agent.outputs.execution_file != '' }}
        run: jq -r 'map(select(.type == "result")) | "json=" + (last.result | tojson)' "$FILE" >>"$GITHUB_OUTPUT"
        env:
          FILE: ${{ steps.agent.outputs.execution_file }}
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
          REVIEW: ${{ fromJSON(needs.agent.outputs.review) }}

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
