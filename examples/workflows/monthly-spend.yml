# Opens an issue with last month's spend and the top three savings. For several repositories, list them in the variable
# SPEND_REPOSITORIES, and add a secret SPEND_TOKEN that can read their contents. The issue names them all, so run this
# in a private one.
name: Monthly agent spend
on:
  schedule:
    - cron: "23 6 1 * *"
  workflow_dispatch:
permissions: {}

jobs:
  post:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v6 # for the budget in thresholds.yaml
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install "ci-bench @ git+https://github.com/OWNER/ci-bench@v1"
      - name: Add up the month, and find savings
        run: |
          gh auth setup-git
          histories=()
          for repository in ${REPOSITORIES//[,;$'\r']/ }; do
            histories+=(--baseline "git+$GITHUB_SERVER_URL/$repository.git#ci-bench-data")
          done
          {
            ci-bench spend --month last --markdown "${histories[@]}"
            echo
            ci-bench savings --top 3 --markdown "${histories[@]}"
          } > "$RUNNER_TEMP/spend.md"
        env:
          REPOSITORIES: ${{ vars.SPEND_REPOSITORIES || github.repository }}
          GITHUB_TOKEN: ${{ secrets.SPEND_TOKEN || github.token }}
          CI_BENCH_BASELINE_TOKEN: ${{ secrets.POLICY_TOKEN }} # only for a private policy
      - name: Open the issue
        run: |
          jq --raw-input --slurp 'split("\n") | {title: (.[0] | ltrimstr("## ")), body: (.[2:] | join("\n"))}' "$RUNNER_TEMP/spend.md" |
            curl --silent --show-error --fail --output /dev/null --data-binary @- \
              --header "Authorization: Bearer $GITHUB_TOKEN" --header "Content-Type: application/json" \
              "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues"
        env:
          GITHUB_TOKEN: ${{ github.token }}
