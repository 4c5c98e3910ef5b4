#!/usr/bin/env bash
# Puts $LOCK on one branch, and opens or updates that branch's pull request with $BODY. update_prices.py makes both.
set -euo pipefail
cd "$(dirname "$0")/.."
branch=update-prices
file=requirements/action.txt

printf '%s\n' "$LOCK" >"$file"
title="Update the price table to genai-prices $(sed -n 's/^genai-prices==\([^ ]*\).*/\1/p' "$file")"

# Pushing the same pins again would dismiss reviews, and drop what a maintainer has added to the branch.
tip=$(git ls-remote origin "refs/heads/$branch" | cut -f1)
if [ -n "$tip" ]; then
  git fetch --quiet --depth=1 origin "$branch"
fi
if [ -z "$tip" ] || ! git diff --quiet FETCH_HEAD -- "$file"; then
  git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
    commit --quiet --message "$title" --message "A session that has no cost of its own is priced from this table." "$file"
  git push --quiet --force-with-lease="$branch:$tip" origin "HEAD:refs/heads/$branch"
fi

# --head also matches a fork's branch of that name.
number=$(gh pr list --head "$branch" --state open --json number,isCrossRepository \
  --jq 'map(select(.isCrossRepository | not))[0].number // empty')
if [ -n "$number" ]; then
  gh pr edit "$number" --title "$title" --body-file - <<<"$BODY"
else
  gh pr create --head "$branch" --title "$title" --body-file - <<<"$BODY"
fi
