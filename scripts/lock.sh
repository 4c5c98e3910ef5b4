#!/usr/bin/env bash
# Refreshes the hash-pinned requirements that the Action installs. Needs uv.
# `lock.sh PACKAGE` moves that pin in action.txt, and another only if the new release needs it.
set -euo pipefail
cd "$(dirname "$0")/.."
lock() {
  uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate "$@"
}
if (($#)); then
  lock pyproject.toml --extra otlp --upgrade-package "$1" --output-file requirements/action.txt
  exit
fi
echo pip | lock - >requirements/pip.txt
echo uv | lock - >requirements/uv.txt
lock pyproject.toml --extra otlp >requirements/action.txt
echo 'psycopg[binary]' | lock - --constraints requirements/action.txt --no-emit-package typing-extensions \
  --no-emit-package tzdata >requirements/postgres.txt
