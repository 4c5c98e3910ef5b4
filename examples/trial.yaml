# Does the latest commit change what the agent costs, or how often it succeeds? Replace the tasks with your own.
# About twenty are needed to tell a real change from chance.
run: claude -p "$PROMPT" --permission-mode acceptEdits --allowedTools "Bash(python -m unittest:*)"

# Each side has its own CLAUDE.md and .claude/. In a pull request's workflow, HEAD is its merge commit and HEAD^ the base.
# To compare two models instead, give each side an `env`, such as {ANTHROPIC_MODEL: claude-opus-4-6}.
before: {ref: HEAD^}
after: {ref: HEAD}

tasks:
  - name: fix-add
    prompt: add() in calc.py gives wrong results. Fix it.
    check: python -c "import calc; assert calc.add(2, 3) == 5"
  - name: add-mean
    prompt: Add mean(numbers) to calc.py.
    check: python -c "import calc; assert calc.mean([1, 2, 6]) == 3"
