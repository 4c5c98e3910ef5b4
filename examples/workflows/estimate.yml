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
      contents: write # the history, where an accepted change is saved, and the pull request's files
      pull-requests: write # the comment
    steps:
      - uses: OWNER/ci-bench@v1
        with:
          mode: estimate
