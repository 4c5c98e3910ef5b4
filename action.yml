name: ci-bench
description: Fails an AI agent's run that costs far too much, stops a runaway, and prices a change to its setup before the merge.
branding:
  icon: dollar-sign
  color: green

inputs:
  session:
    description: Where the agent's session is. `auto` finds what agents wrote during this workflow job. Or give files, folders or globs, one on each line. With `monitor-url`, a session id or `latest N` works too.
  run:
    description: "Instead of `session`, the output `packed-run` or `run` of an earlier step with `mode: measure`."
  before:
    description: "With `mode: compare`, the runs before the change. Give files, folders or globs, one on each line."
  after:
    description: "With `mode: compare`, the runs after the change."
  mode:
    description: "`check` judges the run and the pull request's diff. `guard`, placed before the agent's step, stops a runaway and enforces budgets. `measure` only outputs the figures. `estimate` judges only the diff. `compare` judges `after` against `before`."
    default: check
  series:
    description: The job's name. A run is compared only with runs of the same job. By default, it is made from the workflow, the workflow job and the matrix values.
  matrix:
    description: The matrix values in the job's default name. Set `{}` to treat the whole matrix as one job.
    default: ${{ toJSON(matrix) }}
  thresholds:
    description: The file with your limits, budgets and prices. By default, `thresholds.yaml` or `thresholds.yml` if there is one.
  baseline:
    description: "The history of past runs: `git+URL#BRANCH`, `postgresql://...` or a file. By default, this repository's branch `ci-bench-data`."
  baseline-token:
    description: A token for another repository on this server, if `baseline` or `extends` names one. By default, `github-token`.
  save:
    description: Whether to add the run, or a change that the label accepts, to the history. Nothing from a fork is added.
    default: "true"
  junit:
    description: Where to write JUnit XML. By default, the runner's temporary folder.
  comment:
    description: "When to comment on the pull request: `always`, `on-problem` or `never`."
    default: always
  alerts:
    description: "Set `issue` to keep an issue open while the job has a problem that no one pull request caused, such as a lasting rise in cost. Needs `issues: write`."
    default: "off"
  github-token:
    description: The token with which ci-bench reads the repository, comments and saves the history.
    default: ${{ github.token }}
  accept-label:
    description: The pull-request label that accepts an intended increase.
    default: ci-bench-accept
  fail-on-outlier:
    description: Whether the step fails when the status is `fail`.
    default: "true"
  on-error:
    description: "`fail` or `warn`. With `warn`, an error such as an outage does not fail the step. One caused by the pull request, an input or a damaged session still does."
    default: fail
  model:
    description: The model whose prices apply, if the session names none.
  suite:
    description: Whether to judge the runs together, so that one expensive run only warns.
    default: "false"
  task:
    description: A name for what the agent was asked to do. Suites and comparisons pair runs of the same task. In a suite, the default is the file's name without its suffix.
  passed:
    description: "Whether the agent's work passed your own test: `true`, `false` or that test's `steps.ID.outcome`. Empty, `skipped` and `cancelled` mean unknown."
  monitor-url:
    description: An Agent Monitor server to read past runs from. Nothing is saved then.
  monitor-token:
    description: The token for `monitor-url`.
  monitor-cwd:
    description: With `monitor-url`, read only sessions that ran in this folder.
  python:
    description: The path or command of Python 3.11 or later. By default, ci-bench finds one on the runner, or installs one with setup-python.

outputs:
  status:
    description: "`pass`, `warn`, `fail`, `learning` (too few past runs) or `error` (could not judge). Empty after a cancellation."
    value: ${{ steps.gate.outputs.status }}
  verdict:
    description: The verdict in one line.
    value: ${{ steps.gate.outputs.verdict }}
  cost-usd:
    description: The total cost of the runs. Empty if unknown.
    value: ${{ steps.gate.outputs.cost-usd }}
  total-tokens:
    description: The total tokens of the runs. Empty if unknown.
    value: ${{ steps.gate.outputs.total-tokens }}
  tool-calls:
    description: The total tool calls of the runs. Empty if unknown.
    value: ${{ steps.gate.outputs.tool-calls }}
  complexity:
    description: The highest complexity score among the runs. Empty if unknown.
    value: ${{ steps.gate.outputs.complexity }}
  run:
    description: The runs as JSON, one on each line.
    value: ${{ steps.gate.outputs.run }}
  packed-run:
    description: "`run`, compressed and in hexadecimal. Use this one between workflow jobs: GitHub drops an output that contains any line of a secret, even `{`."
    value: ${{ steps.gate.outputs.packed-run }}
  limit-usd:
    description: "With `mode: guard`, the stop limit in dollars, for an agent's option such as `--max-budget-usd`. Empty if there is none."
    value: ${{ steps.gate.outputs.limit-usd }}
  junit-path:
    description: The path of the JUnit XML file.
    value: ${{ steps.gate.outputs.junit-path }}
  report-path:
    description: The path of the JSON report.
    value: ${{ steps.gate.outputs.report-path }}

runs:
  using: composite
  # With `always()`, these steps also run in a cancelled job, where `job.status` is `cancelled`. GitHub's runner would
  # run them anyway, since in here `success()` looks only at this action's own steps. act would not.
  steps:
    - id: find
      name: Look for a Python on the runner
      if: always() && inputs.python == ''
      continue-on-error: true
      # Some containers have no bash, and GitHub offers no sh on Windows.
      shell: ${{ runner.os == 'Windows' && 'bash' || 'sh' }}
      run: . "$GITHUB_ACTION_PATH/action/find_python.sh"
    - id: python
      if: always() && inputs.python == '' && steps.find.outputs.python-path == ''
      continue-on-error: true # the next step reports it, as `on-error` asks
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: "3.11 - 3.13"
        update-environment: false
    - id: gate
      name: Judge the run
      if: always()
      shell: ${{ runner.os == 'Windows' && 'bash' || 'sh' }}
      run: . "$GITHUB_ACTION_PATH/action/start.sh"
      env:
        CI_BENCH_PYTHON: ${{ inputs.python }}
        CI_BENCH_RUNNER_PYTHON: ${{ steps.find.outputs.python-path }}
        CI_BENCH_PASSED_OVER: ${{ steps.find.outputs.passed-over }}
        CI_BENCH_SETUP_PYTHON: ${{ steps.python.outputs.python-path }}
        CI_BENCH_MATRIX: ${{ inputs.matrix }}
        CI_BENCH_JOB_STATUS: ${{ job.status }}
        CI_BENCH_JOB_TOKEN: ${{ github.token }}
        CI_BENCH_SESSION: ${{ inputs.session }}
        CI_BENCH_RUN: ${{ inputs.run }}
        CI_BENCH_BEFORE: ${{ inputs.before }}
        CI_BENCH_AFTER: ${{ inputs.after }}
        CI_BENCH_MODE: ${{ inputs.mode }}
        CI_BENCH_SERIES: ${{ inputs.series }}
        CI_BENCH_THRESHOLDS: ${{ inputs.thresholds }}
        CI_BENCH_BASELINE: ${{ inputs.baseline }}
        CI_BENCH_BASELINE_TOKEN: ${{ inputs.baseline-token }}
        CI_BENCH_SAVE: ${{ inputs.save }}
        CI_BENCH_JUNIT: ${{ inputs.junit }}
        CI_BENCH_COMMENT: ${{ inputs.comment }}
        CI_BENCH_ALERTS: ${{ inputs.alerts }}
        CI_BENCH_GITHUB_TOKEN: ${{ inputs.github-token }}
        CI_BENCH_ACCEPT_LABEL: ${{ inputs.accept-label }}
        CI_BENCH_FAIL_ON_OUTLIER: ${{ inputs.fail-on-outlier }}
        CI_BENCH_ON_ERROR: ${{ inputs.on-error }}
        CI_BENCH_MODEL: ${{ inputs.model }}
        CI_BENCH_SUITE: ${{ inputs.suite }}
        CI_BENCH_TASK: ${{ inputs.task }}
        CI_BENCH_PASSED: ${{ inputs.passed }}
        CI_BENCH_MONITOR_URL: ${{ inputs.monitor-url }}
        CI_BENCH_MONITOR_TOKEN: ${{ inputs.monitor-token }}
        CI_BENCH_MONITOR_CWD: ${{ inputs.monitor-cwd }}
