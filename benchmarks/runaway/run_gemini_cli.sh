# shellcheck shell=bash
# Starts Gemini CLI as google-github-actions/run-gemini-cli does. Read from its action.yml at 8625910.
output=$(mktemp -d -p "${RUNNER_TEMP:-$HOME}")
SURFACE=GitHub GEMINI_MODEL='' gemini --yolo --prompt "$PROMPT" --output-format json \
  >"$output/stdout.log" 2>"$output/stderr.log"
status=$?
mkdir -p gemini-artifacts
cp "$output"/*.log gemini-artifacts
exit "$status"
