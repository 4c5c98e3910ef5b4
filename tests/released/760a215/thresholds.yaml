# With parent.yaml: every key of commit 760a215.
extends: parent.yaml
baseline: {exclude: [run-1-28]}
metrics:
  cost_usd: {max: 9}
setup: {paths: [skills]}
series:
  nightly/big: {metrics: {cost_usd: {max: 25}}, budget: {daily_usd: null}}
  short: {baseline: {last: 5}}
  fresh: {baseline: {max_age_days: 1}}
  restarted: {baseline: {since: 2026-12-25}}
  trunk: {baseline: {include: default-branch}}
  renamed: {baseline: {also: [a]}}
  touchy: {setup: {fail_ratio: 1.3}}
  calm: {setup: {warn_ratio: 1.9}}
  free: {setup: null, guard: null, budget: null}
  roomy: {guard: {times_median: 12}}
  capped: {guard: {max_usd: 1.5}}
prices:
  own: {input: 1, output: 4}
  "dear-*": {input: 10, output: 40, cache_read: 2, cache_write: 15, cache_write_1h: 25, web_search: 0.5}
fields: {tokens_in: my.a, tokens_out: my.b, cache_read_tokens: my.c, cache_write_tokens: my.d}
