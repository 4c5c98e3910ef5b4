name: ci-bench
description: Prices a change to an AI agent's set-up before it is merged, stops a runaway, and fails a run that costs far too much.
branding:
  icon: dollar-sign
  color: green

inputs:
  session:
    description: "`auto` finds what agents wrote during this job. Or the agent's file, a folder or a glob, several on separate lines. With `monitor-url`, it can also be a session id or `latest N`."
  run:
    description: "Instead of `session`: the output `packed-run` or `run` of an earlier step with `mode: measure`."
  before:
    description: "With `mode: compare`, the runs before the change: a file, a folder or a glob, several on separate lines."
  after:
    description: The same for the runs after the change.
  mode:
    description: "`check` judges the run and the pull request's diff; `estimate` judges the diff alone; `measure` only outputs the figures; `guard`, before the agent's step, keeps the budgets and stops a runaway; `compare` judges `after` against `before`."
    default: check
  series:
    description: The name under which runs are compared. Unset, it is the workflow, the job and the matrix values.
  matrix:
    description: The matrix values that go into the default series' name. `{}` makes all jobs of a matrix share one series.
    default: ${{ toJSON(matrix) }}
  thresholds:
    description: The thresholds file. Unset, it is `thresholds.yaml` or `thresholds.yml` if there is one, else the built-in values.
  baseline:
    description: "`git+URL#BRANCH`, `postgresql://...` or a file. Unset, it is the branch `ci-bench-data` of this repository."
  baseline-token:
    description: The token for a git `baseline`, and for thresholds that `extends` names, in another repository on this server. Unset, it is `github-token`.
  save:
    description: Add the run, or a change that the label accepts, to the history. Nothing from a fork is added.
    default: "true"
  junit:
    description: Where to write JUnit XML. Unset, it goes to the runner's temporary folder.
  comment:
    description: "When to comment on the pull request: `always`, `on-problem` or `never`."
    default: always
  alerts:
    description: "`issue` keeps one issue open for as long as the series has a job-wide finding. That needs `issues: write`."
    default: "off"
  github-token:
    description: The token for the comment, the label, the pull request's files, the alerts, the thresholds and the history.
    default: ${{ github.token }}
  accept-label:
    description: The pull-request label that accepts an increase.
    default: ci-bench-accept
  fail-on-outlier:
    description: Fail the step when the status is `fail`.
    default: "true"
  on-error:
    description: "`fail` or `warn`. With `warn`, a step that cannot judge passes, unless the pull request, an input or a damaged session is the cause. Its status is `error` either way."
    default: fail
  model:
    description: The model to price, where the session names none.
  suite:
    description: Judge several runs as one experiment.
    default: "false"
  task:
    description: What the agent was asked; a suite and a comparison pair runs by it. In a suite, the default is the file's name without its suffix.
  passed:
    description: "Whether the agent's work passed your own test: `true` or `false`, or that test's `steps.ID.outcome`. Empty, `skipped` and `cancelled` mean unknown."
  monitor-url:
    description: An Agent Monitor server to take the baseline from. Nothing is saved then.
  monitor-token:
    description: That server's token.
  monitor-cwd:
    description: Only that server's sessions in this working directory.
  python:
    description: The Python to run on, 3.11 or later, as a path or a command. Unset, it is a working one on the runner, else setup-python's.

outputs:
  status:
    description: "`pass`, `warn`, `fail` or `learning`; `error` when it could not judge; empty after a cancellation."
    value: ${{ steps.gate.outputs.status }}
  verdict:
    description: The verdict in one line.
    value: ${{ steps.gate.outputs.verdict }}
  cost-usd:
    description: The cost, summed over the runs; empty if unknown.
    value: ${{ steps.gate.outputs.cost-usd }}
  total-tokens:
    description: The tokens, summed over the runs; empty if unknown.
    value: ${{ steps.gate.outputs.total-tokens }}
  tool-calls:
    description: The tool calls, summed over the runs; empty if unknown.
    value: ${{ steps.gate.outputs.tool-calls }}
  complexity:
    description: The highest complexity among the runs; empty if unknown.
    value: ${{ steps.gate.outputs.complexity }}
  run:
    description: The runs as JSON, one on each line.
    value: ${{ steps.gate.outputs.run }}
  packed-run:
    description: The same as hexadecimal gzip. Pass this one to another job, since the runner drops a job's output that holds part of a secret, such as `{`.
    value: ${{ steps.gate.outputs.packed-run }}
  limit-usd:
    description: "With `mode: guard`, the cost at which a run is stopped, for a switch such as `--max-budget-usd`; empty if there is none."
    value: ${{ steps.gate.outputs.limit-usd }}
  junit-path:
    description: The JUnit XML file.
    value: ${{ steps.gate.outputs.junit-path }}
  report-path:
    description: The report as JSON.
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
