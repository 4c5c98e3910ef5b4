# shellcheck shell=sh
# Runs launch.py with the Python that was given, found or set up, or says why there is none.

# shellcheck source=action/check_python.sh
. "$GITHUB_ACTION_PATH/action/check_python.sh"

# Writes the same annotation, outputs and summary as give_up in launch.py.
give_up() {
  level=error status=2
  # shellcheck disable=SC2086 # splitting drops the space around the word
  set -- "$1" ${CI_BENCH_ON_ERROR:-}
  case $#:${2:-} in 2:[Ww][Aa][Rr][Nn]) level=warning status=0 ;; esac
  printf '::%s title=ci-bench::%s\n' "$level" "$1"
  printf 'status=error\nverdict=Could not judge\n' >>"${GITHUB_OUTPUT:-/dev/null}"
  printf '\n**ci-bench: Could not judge.** %s\n' "$1" >>"${GITHUB_STEP_SUMMARY:-/dev/null}"
  exit "$status"
}

# No error fails the step of a cancelled job.
[ "${CI_BENCH_JOB_STATUS:-}" != cancelled ] || export CI_BENCH_ON_ERROR=warn

# A guard that cannot start lets the agent run, and leaves an empty record, from which the check warns.
# shellcheck disable=SC2086 # splitting drops the space around the word
set -- ${CI_BENCH_MODE:-}
case $#:${1:-} in 1:[Gg][Uu][Aa][Rr][Dd])
  export CI_BENCH_ON_ERROR=warn
  records=${RUNNER_TEMP:-}/ci-bench-guard-${GITHUB_RUN_ID:-}-${GITHUB_RUN_ATTEMPT:-}-${GITHUB_JOB:-}
  [ -z "${RUNNER_TEMP:-}" ] || { mkdir -p "$records" && touch "$records/starting.json"; } || true
  ;;
esac

python=${CI_BENCH_PYTHON:-${CI_BENCH_RUNNER_PYTHON:-${CI_BENCH_SETUP_PYTHON:-}}}
python=${python%%"$newline"*}
none_found="The runner has no Python for ci-bench${CI_BENCH_PASSED_OVER:+ ($CI_BENCH_PASSED_OVER)}"
remedy="Install Python 3.11 or later in the image or an earlier step, or name one in the input \`python\`."
[ -n "$python" ] || give_up "$none_found, and setup-python failed; its lines above say why. $remedy"

# In a container or on a self-hosted runner, setup-python's build needs the path of its own library.
if ! "$python" -V >/dev/null 2>&1 </dev/null; then
  export LD_LIBRARY_PATH="${python%/*}/../lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi
if ! check_python "$python"; then
  if [ -n "${CI_BENCH_PYTHON:-}" ]; then
    give_up "$python $reason. Set the input \`python\` to Python 3.11 or later, or leave it out."
  fi
  give_up "$none_found, and setup-python's build $reason. $remedy"
fi
# -I keeps a venv.py or yaml.py in the checkout from being imported. -B, because the Action's folder may be the checkout.
"$python" -I -B "$GITHUB_ACTION_PATH/action/launch.py"
