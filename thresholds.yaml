# yaml-language-server: $schema=thresholds.schema.json
#
# The built-in values of ci-bench. Copy this file to the root of your repository, and keep what you change.
# docs/thresholds.md describes every key.

# A file whose keys apply where this one has none: OWNER/REPO/PATH@REF, or a path.
#
# extends: my-org/platform/policy.yaml@main

# log: z-scores on a log scale, failing on a rise only. classic: (value - mean) / stddev, failing on either side.
method: log

# true: a run fails while the baseline is learning, when a gated figure is unknown, and when the agent failed.
strict: false

baseline:
  last: 200         # runs of the series
  max_age_days: 90
  min_runs: 10      # with fewer, only `max` applies
  since: null       # a date: start again from there, after an intended change
  include: all      # or default-branch, to leave pull requests out
  # also: []        # earlier names of a series; give it under `series`
  # exclude: []     # ids of runs that join no baseline

# These are the values of `method: log`. They stand in comments, so that `method: classic` alone gives that
# method's own: fail_z 2, no warn_z and no min_increase. `max` is a hard cap, and worth setting from day one.
# null turns a value or a whole metric off.
#
# metrics:
#   cost_usd:     {warn_z: 2, fail_z: 3, min_increase: 0.01, max: null}
#   total_tokens: {warn_z: 2, fail_z: 3, min_increase: 10000, max: null}
#   tool_calls:   {warn_z: 2, fail_z: 3, min_increase: 5, max: null}
#   complexity:   {warn_z: 2, fail_z: 3, min_increase: 10, max: null}

# A change to the model, the caching, the instructions or the tools, by what it does to the cost of the usual work.
#
# setup:
#   warn_ratio: 1.2
#   fail_ratio: 1.5
#   paths: []       # more files that are set-up, such as [prompts/**]

# Where `mode: guard` and `ci-bench guard` stop a run: at the larger of the two multiples, and never above the cap.
#
# guard:
#   times_limit: 2    # the gate's limit
#   times_median: 5
#   max_usd: null     # unset, the cost's `max` is the cap
#   repeats: 8        # of one to five calls with equal results

# What all series of the repository may spend together. Days and months are in UTC.
#
# budget: {pull_request_usd: null, daily_usd: null, monthly_usd: null}

# An example of overrides, by a series' name or a glob:
#
# series:
#   "nightly/*": {metrics: {cost_usd: {max: 25}}, baseline: {since: 2026-12-01}}

# An example of your own prices, in USD per million tokens:
#
# prices:
#   my-model: {input: 3, output: 15, cache_read: 0.3, cache_write: 3.75}

# An example of where a home-made agent's step log keeps its figures:
#
# fields: {cost_usd: billing.dollars, tokens_in: counts.uncached, tokens_out: counts.generated}
