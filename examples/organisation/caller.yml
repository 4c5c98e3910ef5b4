# In each repository, as .github/workflows/review.yml. Require the check `bugs / gate`.
name: Review
on: [pull_request, merge_group]
permissions: {}

jobs:
  bugs:
    uses: ORG/platform/.github/workflows/reusable.yml@main
    permissions: {contents: write, pull-requests: write} # a called workflow gets no more than its caller grants
    secrets: {ANTHROPIC_API_KEY: "${{ secrets.ANTHROPIC_API_KEY }}", POLICY_TOKEN: "${{ secrets.POLICY_TOKEN }}"}

  security: # optional: another topic, with its own baseline and the check `security / gate`
    uses: ORG/platform/.github/workflows/reusable.yml@main
    permissions: {contents: write, pull-requests: write}
    secrets: {ANTHROPIC_API_KEY: "${{ secrets.ANTHROPIC_API_KEY }}", POLICY_TOKEN: "${{ secrets.POLICY_TOKEN }}"}
    with: {topic: security}
