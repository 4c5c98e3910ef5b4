# Require the check `gate`. It also reports in a merge queue, and for forks and Dependabot, where no agent runs.
#
# To accept an increase, add the label ci-bench-accept and choose "Re-run failed jobs". That judges the same run again,
# and does not pay for the agent again.
name: Review
on:
  pull_request: # do not add `labeled`: every label would run the agent again, or pass the gate if you skip the agent
  merge_group:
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
      # Skip forks and Dependabot: they get no secrets, the agent's action refuses bots, and a queued change is already reviewed.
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
          on-error: warn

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
    if: ${{ always() }} # never skip the gate: GitHub counts a skipped job as passed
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
          on-error: warn # an outage, or a cap that cannot be applied, does not block the merge
          comment: ${{ github.event_name == 'merge_group' && 'never' || 'always' }} # no agent runs in the merge queue
      - name: Fail if the agent's job did not succeed
        if: ${{ needs.agent.result != 'success' }}
        run: |
          echo "::error::The agent's job failed, timed out or was cancelled. Run it again."
          exit 1
