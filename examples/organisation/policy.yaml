# The organisation's thresholds. Keep it in ORG/platform, as policy.yaml.
# A repository's own keys win over these, so protect each thresholds.yaml with CODEOWNERS.
metrics:
  cost_usd: {max: 5} # applies from the first run, and no label lifts it
setup:
  paths: [prompts/**]
series:
  "*/security": {metrics: {cost_usd: {max: 10}}}
