# The examples name actions by tag, to stay readable and current. Our own workflow and action.yml pin by hash.
rules:
  unpinned-uses:
    config:
      policies:
        "*": ref-pin
  # Whether the agent's API key is a repository's secret or an environment's is each team's own choice.
  secrets-outside-env:
    disable: true
