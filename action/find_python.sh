# shellcheck shell=sh
# Looks on PATH for a Python that can run ci-bench. It outputs `python-path`, or else `passed-over`, the reasons.

# shellcheck source=action/check_python.sh
. "$GITHUB_ACTION_PATH/action/check_python.sh"

workspace=$(cd "$GITHUB_WORKSPACE" && pwd -P)
cd / # in the checkout, a .python-version would choose what a shim runs
passed_over=""
without_pip=""

# Ends the step if $1 is usable. Further arguments go to probe.py.
try_python() {
  python=$1
  shift
  if check_python "$python"; then
    status=0
    reason=$("$python" -I -B "$GITHUB_ACTION_PATH/action/probe.py" "$@" </dev/null) || status=$?
    if [ "$status" = 0 ]; then
      printf 'python-path=%s\n' "$reason" >>"$GITHUB_OUTPUT"
      exit 0
    elif [ "$status" = 3 ]; then
      without_pip=${without_pip:-$python}
      return 0
    fi
  fi
  # One interpreter has many names. Each reason is given once.
  case $passed_over in
    *"$reason"*) ;;
    *) passed_over="${passed_over:+$passed_over; }$python $reason" ;;
  esac
}

for name in python3 python3.13 python3.12 python3.11 python3.14 python3.15 python; do
  rest=$PATH:
  while [ -n "$rest" ]; do
    folder=${rest%%:*}
    rest=${rest#*:}
    # A relative folder means one in the checkout, which the pull request controls.
    case $folder in /*) ;; *) continue ;; esac
    [ -x "$folder/$name" ] || continue
    case $(cd "$folder" && pwd -P)/ in "$workspace"/*) continue ;; esac
    try_python "$folder/$name"
  done
done
if [ -n "$without_pip" ]; then
  try_python "$without_pip" --fetch-pip
fi
printf 'passed-over=%s\n' "$passed_over" >>"$GITHUB_OUTPUT"
printf 'The runner has no Python for ci-bench, so setup-python will install one. %s\n' "$passed_over"
