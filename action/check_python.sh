# shellcheck shell=sh
# Shared by find_python.sh and start.sh. All three use only what the shell has built in, so any container will do.

newline='
'

# Succeeds if $1 is a complete Python, 3.11 or later. Otherwise it sets $reason, on one line.
# shellcheck disable=SC2034 # the callers read $reason
check_python() {
  if ! output=$("$1" -V 2>&1 </dev/null); then
    reason="does not run: ${output%%"$newline"*}"
    return 1
  fi
  output=${output##*"$newline"} # a shim may warn first
  case $output in
    "Python 2."* | "Python 3."[0-9].* | "Python 3.10."*) reason="is $output, older than 3.11" ;;
    "Python "*)
      output=$("$1" -I -c 'import netrc, ssl, venv, zlib' 2>&1 </dev/null) && return 0
      reason="is incomplete: ${output##*"$newline"}"
      ;;
    *) reason="does not run as Python" ;;
  esac
  return 1
}
