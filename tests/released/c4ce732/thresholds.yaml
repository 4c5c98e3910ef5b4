# Every key of release 1.0.0.
method: log
strict: false
baseline: {last: 150, max_age_days: null, min_runs: 3, since: 2026-01-01, include: all}
metrics:
  cost_usd: {warn_z: 1.5, fail_z: 2.5, min_increase: 0.02, max: 5}
  total_tokens: {max: "2,000,000"}
  tool_calls: {warn_z: null}
  complexity: null
  input_tokens: {}
  output_tokens: {}
  cache_read_tokens: {}
  cache_write_tokens: {}
  model_calls: {}
  duration_ms: {fail_z: null}
  distinct_tools: {}
  subagents: {}
  depth: {max: 2.000}
  replay_overhead: {max: 99}
  subagent_cost_usd: {}
series:
  "nightly/*": {method: classic, strict: true, baseline: {include: default-branch}}
  nightly/big: {metrics: {cost_usd: {max: 25}}}
prices:
  "gpt-*": {input: 5, output: 30, cache_read: 0.5}
  "gemini-*": {input: 1, output: 4, cache_read: 0.1, cache_write: 1.25, cache_write_1h: 2, web_search: 0.02}
fields: {cost_usd: usage.cost, tokens_in: usage.prompt_tokens}
