# With thresholds.yaml, which extends it: every key of commit 760a215.
method: log
strict: false
baseline: {last: 150, max_age_days: null, min_runs: 3, since: 2026-01-01, include: all, exclude: [run-1-29]}
metrics:
  cost_usd: {warn_z: 1.5, fail_z: 2.5, min_increase: 0.02, max: 5}
  total_tokens: {max: "2,000,000"}
  tool_calls: {min_increase: 20}
  complexity: null
  input_tokens: {}
  output_tokens: {}
  cache_read_tokens: {}
  cache_write_tokens: {}
  model_calls: {}
  duration_ms: {fail_z: null}
  distinct_tools: {}
  subagents: {}
  depth: {max: 2}
  replay_overhead: {max: 99}
  subagent_cost_usd: {}
setup: {warn_ratio: 1.1, fail_ratio: 2, paths: [prompts/**]}
guard: {times_limit: 3, times_median: 2, max_usd: 30, repeats: 5}
budget: {pull_request_usd: 200, daily_usd: 1000, monthly_usd: 15000}
series:
  a: {metrics: {cost_usd: {max: 7}}}
  "nightly/*": {method: classic, strict: true, budget: {monthly_usd: 300}}
prices:
  "gpt-*": {input: 5, output: 30, cache_read: 0.5}
  "gemini-*": {input: 1, output: 4, cache_read: 0.1}
  own: {input: 9, output: 9, cache_read: 9}
fields:
  session_id: my.session
  timestamp: my.time
  kind: my.what
  lane: my.who
  tool: my.used
  arguments: my.given
  error: my.broke
  model: my.brain
  duration_ms: my.took
  cost_usd: my.paid
