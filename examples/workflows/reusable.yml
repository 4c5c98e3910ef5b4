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
        required: false # a fork and Dependabot have none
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
      # A fork and Dependabot get no secrets, the agent's action refuses bots, and a queued change is already reviewed.
      - id: guard
        uses: OWNER/ci-bench@v1
        if: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.sender.type != 'Bot' }}
        with:
          mode: guard
          baseline-token: ${{ secrets.POLICY_TOKEN }}
          series: ${{ github.workflow }}/${{ inputs.topic }} # the gate's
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

  post: # apart from the gate, so that judging again does not post again
    needs: agent
    if: ${{ needs.agent.outputs.review != '' }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write # the review
    steps:
      - name: Post the review
        run: printf '### Review\n\n%s\n' "$REVIEW" | gh pr comment "$PULL_REQUEST" --body-file -
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
          REVIEW: ${{ fromJSON(needs.agent.outputs.review) }}

  gate:
    needs: agent
    if: ${{ always() }} # GitHub counts a skipped job as passed
    runs-on: ubuntu-latest
    permissions:
      contents: write # the history branch
      pull-requests: write # the comment
    steps:
      - uses: OWNER/ci-bench@v1
        if: ${{ needs.agent.result != 'cancelled' || needs.agent.outputs.run != '' }} # a job that was cancelled in the queue has no output
        with:
          run: ${{ needs.agent.outputs.run }}
          baseline-token: ${{ secrets.POLICY_TOKEN }}
          series: ${{ github.workflow }}/${{ inputs.topic }} # the default is the same for all callers in a workflow
          # With `warn` throughout, an expired POLICY_TOKEN would turn off every cap. A fork has no token, and no run.
          on-error: ${{ needs.agent.outputs.guard && 'fail' || 'warn' }}
          comment: ${{ github.event_name == 'merge_group' && 'never' || 'always' }} # the queue has no run to report
      - name: Fail if the agent's job did not succeed
        # The gate has judged a spent budget, unless the job was then cancelled.
        if: ${{ needs.agent.result == 'cancelled' || (needs.agent.result != 'success' && needs.agent.outputs.guard != 'fail') }}
        run: |
          echo "::error::The agent's job failed, timed out or was cancelled. Run it again."
          exit 1
