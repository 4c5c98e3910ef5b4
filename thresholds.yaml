# yaml-language-server: $schema=thresholds.schema.json
#
# The settings of ci-bench, with their built-in values. Copy this file to the root of your repository, and keep only
# what you change. docs/thresholds.md describes every key,
# and the README explains limit, stop limit, cap and budget.

# Inherit the settings of another file, given as OWNER/REPO/PATH@REF or as a path. Keys in this file override it.
#
# extends: my-org/platform/policy.yaml@main

# How the limit is learned. `log` suits costs, which vary widely, and fails only on a rise.
# `classic` uses the plain mean and standard deviation, and also fails on a fall.
method: log

# With true, a run also fails if the job is still learning, if a judged figure is unknown, or if the agent failed.
strict: false

# The earlier runs that the limit is learned from.
baseline:
  last: 200         # use this many of the job's latest runs
  max_age_days: 90  # leave out runs that are older than this
  min_runs: 10      # with fewer runs, the job is still learning and has no limit yet
  since: null       # after an intended change, set this date to learn from there on
  include: all      # or default-branch, to leave out pull requests and other branches
  # also: []        # earlier names of a renamed job; put this under `series`, below
  # exclude: []     # ids of runs to leave out

# The limit and the cap of each metric. A z-score counts standard deviations above the job's usual runs.
#
# - `warn_z`: a run warns above this z-score.
# - `fail_z`: a run fails above this z-score. This sets the limit.
# - `min_increase`: a smaller rise is ignored.
# - `max`: the cap. For example, `cost_usd: {max: 5}` fails any run that costs more than $5.
#
# null turns off a value or a whole metric. These are the values for `method: log`. With `classic`, `fail_z` is 2 and
# the others are off.
#
# metrics:
#   cost_usd:     {warn_z: 2, fail_z: 3, min_increase: 0.01, max: null}
#   total_tokens: {warn_z: 2, fail_z: 3, min_increase: 10000, max: null}
#   tool_calls:   {warn_z: 2, fail_z: 3, min_increase: 5, max: null}
#   complexity:   {warn_z: 2, fail_z: 3, min_increase: 10, max: null}

# A job's setup is its model, instructions, tools and caching. A change to it is judged by what it does to the cost.
#
# setup:
#   warn_ratio: 1.2   # warn if the usual work would cost 20% more
#   fail_ratio: 1.5   # fail if it would cost 50% more
#   paths: []         # more files that belong to the setup, such as [prompts/**]

# When the guard (`mode: guard` or `ci-bench guard`) stops a running agent. The stop limit is the larger of the two
# multiples, but never above the cap. While the job is learning, the cap is the stop limit.
#
# guard:
#   times_limit: 2    # 2 times the job's limit
#   times_median: 5   # 5 times the job's median cost
#   max_usd: null     # the guard's cap; without it, the `max` of `cost_usd` applies
#   repeats: 8        # also stop an agent that repeats the same 1 to 5 tool calls this often, with the same results

# The most that all jobs of the repository may spend together, in USD. Once a budget is spent, the guard starts no
# more agents. Days and months are in UTC.
#
# budget: {pull_request_usd: null, daily_usd: null, monthly_usd: null}

# Example: different settings for some jobs. `series` is a job's name, and a glob matches several.
#
# series:
#   "nightly/*": {metrics: {cost_usd: {max: 25}}, baseline: {since: 2026-12-01}}

# Example: your own prices for a model, in USD per million tokens.
#
# prices:
#   my-model: {input: 3, output: 15, cache_read: 0.3, cache_write: 3.75}

# Example: the names under which your own agent's log or CSV file keeps its figures. See docs/own-agent.md.
#
# fields: {cost_usd: billing.dollars, tokens_in: counts.uncached, tokens_out: counts.generated}
