# The organisation's thresholds. Keep it in ORG/platform, as policy.yaml.
# A repository's own keys win over these, so protect each thresholds.yaml with CODEOWNERS.
metrics:
  cost_usd: {max: 5} # the guard stops a run here, from the first one on, and no label lifts it
budget: {pull_request_usd: 25, monthly_usd: 500} # for each repository; once one is spent, no agent starts
setup:
  paths: [prompts/**]
series:
  "*/security": {metrics: {cost_usd: {max: 10}}}
