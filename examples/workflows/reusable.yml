# A required check with the guard, for a whole organisation. Keep it in ORG/platform, as .github/workflows/reusable.yml.
# If that repository is not public, let the others use its workflows under Settings > Actions > General > Access.
name: Agent review
on:
  workflow_call:
    inputs:
      topic:
        description: What to review for, in a word or two. It also names the series, so each topic has its own baseline.
        type: string
        default: bugs
    secrets:
      ANTHROPIC_API_KEY:
        required: false # forks and Dependabot get no secrets
      POLICY_TOKEN:
        description: "Has `contents: read` on the policy's repository, and nothing more. A public policy needs none."
        required: false
permissions: {}

jobs:
  agent:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: read
    outputs:
      guard: ${{ steps.guard.outputs.status }} # `fail` if a budget is spent; empty if no agent was meant to run
      run: ${{ steps.measure.outputs.packed-run }}
      review: ${{ steps.review.outputs.json }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Skip forks and Dependabot: they get no secrets, the agent's action refuses bots, and a queued change is already reviewed.
      - id: guard
        uses: OWNER/ci-bench@v1
        if: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot' }}
        with:
          mode: guard
          baseline-token: ${{ secrets.POLICY_TOKEN }}
          series: ${{ github.workflow }}/${{ inputs.topic }} # must be the same as in the gate below
      - id: agent
        uses: anthropics/claude-code-action@v1
        if: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot' }}
        timeout-minutes: 15
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          prompt: >-
            Review pull request ${{ github.event.number }} for ${{ inputs.topic }}. Read it with `gh pr diff`.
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
          baseline-token: ${{ secrets.POLICY_TOKEN }}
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
          baseline-token: ${{ secrets.POLICY_TOKEN }}
          series: ${{ github.workflow }}/${{ inputs.topic }} # by default, all callers in a workflow would share one name
          # Tolerate errors only if no agent was meant to run, as for a fork. Otherwise an expired POLICY_TOKEN would turn off every cap.
          on-error: ${{ needs.agent.outputs.guard && 'fail' || 'warn' }}
          comment: ${{ github.event_name == 'merge_group' && 'never' || 'always' }} # no agent runs in the merge queue
      - name: Fail if the agent's job did not succeed
        # A spent budget is left to the gate's verdict above, unless the agent's job was cancelled.
        if: ${{ needs.agent.result == 'cancelled' || (needs.agent.result != 'success' && needs.agent.outputs.guard != 'fail') }}
        run: |
          echo "::error::The agent's job failed, timed out or was cancelled. Run it again."
          exit 1
