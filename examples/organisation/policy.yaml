# The organisation's thresholds. Keep it in ORG/platform, as policy.yaml.
# A repository's own settings override these, so protect each thresholds.yaml with CODEOWNERS.
metrics:
  cost_usd: {max: 5} # a cap: the guard stops any run at $5, even the first, and no label lifts it
budget: {pull_request_usd: 25, monthly_usd: 500} # for each repository; once one is spent, no agent starts
setup:
  paths: [prompts/**]
series:
  "*/security": {metrics: {cost_usd: {max: 10}}}
