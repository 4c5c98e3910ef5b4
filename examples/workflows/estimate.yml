# Prices a change to the agents' setup for every job in the history, also for those that never run on a pull request.
name: Estimate
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
permissions: {}

jobs:
  estimate:
    runs-on: ubuntu-latest
    permissions:
      contents: write # to read the pull request's files, and save an accepted change in the history
      pull-requests: write # to post ci-bench's comment
    steps:
      - uses: OWNER/ci-bench@v1
        with:
          mode: estimate
