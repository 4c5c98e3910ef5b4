"""What a diff says about the setup."""

import json
from pathlib import Path

import pytest

from ci_bench.check.diff import JobProfile
from ci_bench.check.diff.local import local_change
from ci_bench.check.diff.read import read_diff
from ci_bench.core.change import Change
from tests.support.github import commit_trees, git
from tests.support.work import HAIKU, OPUS, SONNET

WORKFLOW = ".github/workflows/review.yml"


def tokens(count):
    """A text of that many tokens, and unlike any of another length."""
    return "abc\n" * count


def make_diff(before, after, agent="claude-code", paths=(), workflow=None, series="review", *, use_git=False):
    """Real commits are slow, so they are made only where links, odd paths or the size limit matter."""
    if use_git:
        change = local_change("..".join(commit_trees(before, before | after)), workflow)
    else:
        old, new = ({path: text.encode() for path, text in files.items()} for files in (before, before | after))
        changed = frozenset(path for path in new if new[path] != old.get(path))
        change = Change(paths=changed, before=old.get, after=new.get, workflow=workflow)
    return read_diff(change, JobProfile(series, agent, [SONNET, HAIKU], paths))


@pytest.mark.parametrize(
    ("agent", "before", "after", "added"),
    [
        ("claude-code", {"CLAUDE.md": tokens(100)}, {"CLAUDE.md": tokens(700)}, 600),
        ("claude-code", {"CLAUDE.md": tokens(700)}, {"CLAUDE.md": tokens(100)}, -600),
        ("claude-code", {}, {".claude/CLAUDE.md": tokens(5), "CLAUDE.local.md": tokens(6)}, 11),
        ("claude-code", {"CLAUDE.md": tokens(9)}, {"CLAUDE.md": "\ufeff" + tokens(9).replace("\n", "\r\n")}, 0),
        ("claude-code", {"CLAUDE.md": "a\n"}, {"CLAUDE.md": f"a\n<!-- {tokens(500)} -->"}, 0),
        ("claude-code", {}, {"src/CLAUDE.md": tokens(500), "GEMINI.md": tokens(9), "README.md": tokens(7)}, 0),
        ("claude-code", {"CLAUDE.md": "a"}, {"AGENTS.md": tokens(500)}, 0),
        ("claude-code", {}, {"AGENTS.md": tokens(500)}, 500),
        ("claude-code", {"CLAUDE.md": "-> AGENTS.md", "AGENTS.md": "abc\n"}, {"AGENTS.md": tokens(501)}, 500),
        ("claude-code", {"CLAUDE.md": "-> docs/a.md", "docs/a.md": "abc\n"}, {"docs/a.md": tokens(501)}, 500),
        ("claude-code", {}, {".claude/rules/a/b.md": tokens(50), ".claude/rules/c.txt": tokens(9)}, 50),
        ("claude-code", {}, {".claude/rules/a.md": f"---\npaths:\n  - src/**\n---\n{tokens(50)}"}, 0),
        ("claude-code", {}, {".claude/rules/a.md": f'---\npaths: "**"\n---\n{tokens(50)}'}, 50),
        ("codex", {"AGENTS.md": "@a.md"}, {"CLAUDE.md": tokens(50), "a.md": tokens(9)}, 0),
        ("codex", {"AGENTS.md": tokens(192)}, {"AGENTS.md": tokens(90_000)}, 8000),
        ("codex", {"AGENTS.md": tokens(100)}, {"AGENTS.override.md": tokens(30)}, -70),
        ("gemini-cli", {"GEMINI.md": "@./a.md"}, {"a.md": tokens(50), "AGENTS.md": tokens(9)}, 50),
        ("gemini-cli", {".gemini/settings.json": '{"context": {"fileName": "A.md"}}'}, {"A.md": tokens(50)}, 50),
        ("opencode", {}, {"CLAUDE.md": tokens(50)}, 50),
        ("opencode", {"opencode.json": '{"instructions": ["r/*.md"]}'}, {"r/a.md": tokens(5), "r/b/c.md": "x" * 99}, 5),
    ],
)
def test_what_each_agent_loads(agent, before, after, added):
    assert make_diff(before, after, agent, use_git=True).added_tokens == added


@pytest.mark.parametrize(
    ("agent", "after", "added"),
    [
        ("copilot-cli", {".github/copilot-instructions.md": tokens(5), "AGENTS.md": tokens(6), "QWEN.md": "abcd"}, 11),
        ("qwen-code", {"QWEN.md": tokens(5), "AGENTS.md": tokens(6), "CLAUDE.md": tokens(70)}, 11),
        ("pi", {"AGENTS.md": tokens(6), "CLAUDE.md": tokens(70)}, 6),
    ],
)
def test_what_each_further_agent_loads(agent, after, added):
    diff = make_diff({}, after, agent)
    assert (diff.added_tokens, diff.agent_is_known) == (added, True)


@pytest.mark.parametrize(
    ("text", "is_imported"),
    [
        *((text, True) for text in ("@docs/a.md", "See @docs/a.md.", "- **@./docs/a.md**", "@docs/a.md#part")),
        ("@docs/a.md and @docs/a.md and @CLAUDE.md", True),
        ("```\ncode\n```\n@docs/a.md", True),
        *((text, False) for text in ("`see @docs/a.md now`", "```\n@docs/a.md\n```", "me@docs/a.md", "@/docs/a.md")),
        *((text, False) for text in ("<!-- @docs/a.md -->", "@~/docs/a.md", "@../docs/a.md", "@docs", "@\x00 @.")),
    ],
)
def test_imports(text, is_imported):
    diff = make_diff({"CLAUDE.md": text, "docs/a.md": tokens(1)}, {"docs/a.md": tokens(301)}, use_git=True)
    assert (diff.added_tokens, diff.setup_paths) == ((300, ["docs/a.md"]) if is_imported else (0, []))


def test_a_new_import_brings_the_whole_file_but_only_changed_files_are_named():
    diff = make_diff({"CLAUDE.md": "x" * 8, "big.txt": tokens(900)}, {"CLAUDE.md": "@big.txt"})
    assert (diff.added_tokens, diff.setup_paths) == (900, ["CLAUDE.md"])


def test_imports_are_relative_and_end_after_four_hops():
    chain = {"CLAUDE.md": "@d/1.md", **{f"d/{n}.md": f"@{n + 1}.md" for n in range(1, 6)}}
    assert [make_diff(chain, {f"d/{n}.md": f"@{n + 1}.md" + " abc" * 50}).added_tokens for n in (4, 5)] == [50, 0]


def test_what_the_base_gained_since_is_not_this_changes():
    start, head = commit_trees({"CLAUDE.md": tokens(100)}, {"CLAUDE.md": tokens(110)})
    [base] = commit_trees({"CLAUDE.md": tokens(900)}, onto=start)
    for commits in (f"{base}..{head}", f"{base}...{head}"):
        assert read_diff(local_change(commits), JobProfile("review", "claude-code", [], ())).added_tokens == 10


def workflow(step, top="", job=""):
    return f"name: Review\non: pull_request\n{top}\njobs:\n  agent:\n    {job}\n    steps:\n      - {step}\n"


ACTION = "uses: anthropics/claude-code-action@v1\n        with: "


@pytest.mark.parametrize(
    "text",
    [
        workflow(ACTION + "{claude_args: '--max-turns 5 --model MODEL_NAME --fallback-model x'}"),
        workflow(ACTION + """{claude_args: '--model="MODEL_NAME"'}"""),
        workflow("run: claude -p --model MODEL_NAME", top="env: {ANTHROPIC_MODEL: other}"),
        workflow(ACTION + "{model: MODEL_NAME}"),
        workflow(ACTION + """{settings: '{"model": "MODEL_NAME"}'}"""),
        workflow(ACTION + "{claude_args: '--model ${{ env.M }}'}", top="env: {M: MODEL_NAME}"),
        workflow(ACTION + "{prompt: hi}", job="env: {ANTHROPIC_MODEL: MODEL_NAME}"),
        workflow(ACTION + """{model: "${{ inputs.model || 'MODEL_NAME' }}"}"""),
        workflow(ACTION + "{model: '${{ matrix.m }}'}", job="strategy: {matrix: {m: [gpt-5.5, MODEL_NAME]}}"),
        workflow('run: claude -p hi --model "$M"', job="env: {M: MODEL_NAME}"),
        workflow("run: |\n          python -m pip list\n          codex exec \\\n            -m MODEL_NAME hi"),
        workflow("run: codex exec -c model=MODEL_NAME hi"),
        workflow('run: M=MODEL_NAME; claude --model "$M"'),
        workflow('run: claude --model "${M:-MODEL_NAME}"'),
        workflow("run: python agent.py --model MODEL_NAME"),
        workflow(ACTION + "{model: '${{ inputs.m }}'}").replace(
            "pull_request", "{workflow_call: {inputs: {m: {default: MODEL_NAME}}}}"
        ),
        workflow("run: claude --model MODEL_NAME\n      - uses: o/ci-bench@v1\n        with: {series: 're${{ a }}'}"),
        "jobs: {agent: {uses: org/x/.github/workflows/y.yml@v1, with: {model: MODEL_NAME}}}",
    ],
)
def test_a_model_in_the_workflow(text):
    before, after = ({WORKFLOW: text.replace("MODEL_NAME", model)} for model in (SONNET, OPUS))
    assert make_diff(before, after).model == (SONNET, OPUS, WORKFLOW)


def test_a_model_in_gitlabs_file():
    before, after = ({".gitlab-ci.yml": f"review:\n  script: [claude --model {name}]"} for name in ("sonnet", "opus"))
    assert make_diff(before, after).model == ("sonnet", "opus", ".gitlab-ci.yml")


@pytest.mark.parametrize(
    "text",
    [
        workflow(ACTION + "{prompt: 'Say why --model MODEL_NAME is good'}"),
        workflow(ACTION + "{claude_args: --fallback-model MODEL_NAME}"),
        workflow(ACTION + "{prompt: hi} # --model MODEL_NAME"),
        workflow("run: |\n          # --model MODEL_NAME\n          claude"),
        workflow("run: claude\n      - uses: OWNER/ci-bench@v1\n        with: {model: MODEL_NAME}"),
        workflow("run: claude\n      - uses: actions/ai-inference@v1\n        with: {model: MODEL_NAME}"),
        workflow("run: claude\n      - run: python label.py --model MODEL_NAME"),
        workflow("run: claude --model sonnet") + "  triage: {steps: [{run: claude --model MODEL_NAME}]}",
    ],
)
def test_what_only_looks_like_this_series_model(text):
    before, after = ({WORKFLOW: text.replace("MODEL_NAME", model)} for model in (SONNET, OPUS))
    assert make_diff(before, after, series="Review/agent").model is None


def test_a_gate_in_a_later_job_finds_its_agent():
    gate = "  gate: {needs: agent, steps: [{uses: OWNER/ci-bench@v1, with: {series: review}}]}"
    before, after = ({WORKFLOW: workflow(f"run: claude --model {model}") + gate} for model in (SONNET, OPUS))
    assert make_diff(before, after).model.after == OPUS and make_diff(before, after, series="other").model is None


def test_another_workflow_is_no_setup_path_once_the_running_one_is_known():
    before, after = ({WORKFLOW: workflow(f"run: claude --model {model}")} for model in (SONNET, OPUS))
    diff = make_diff(before, after, workflow=".github/workflows/ours.yml")
    assert (diff.model, diff.setup_paths) == (None, [])


@pytest.mark.parametrize(
    ("agent", "path", "text"),
    [
        ("claude-code", ".claude/settings.json", '{"model": "MODEL_NAME"}'),
        ("claude-code", ".claude/settings.json", '{"model": "x", "env": {"ANTHROPIC_MODEL": "MODEL_NAME"}}'),
        ("codex", ".codex/config.toml", 'model = "MODEL_NAME"'),
        ("gemini-cli", ".gemini/settings.json", '{"model": {"name": "MODEL_NAME"}}'),
        ("opencode", "opencode.json", '{"model": "MODEL_NAME"}'),
    ],
)
def test_a_model_in_the_settings_unless_the_workflow_names_one(agent, path, text):
    before, after = ({path: text.replace("MODEL_NAME", model)} for model in (SONNET, OPUS))
    assert make_diff(before, after, agent).model == (SONNET, OPUS, path)
    pinned = before | {WORKFLOW: workflow("run: claude --model sonnet")}
    assert make_diff(pinned, after, agent, workflow=WORKFLOW, series="Review/agent").model is None


def test_a_model_that_is_named_for_the_first_time_or_no_longer():
    plain, named = ({WORKFLOW: workflow(f"run: claude {option}")} for option in ("", "--model opus"))
    assert (make_diff(plain, named).model[:2], make_diff(named, plain, series="agent").model[:2]) == (
        (None, "opus"),
        ("opus", None),
    )


def test_what_cannot_be_priced():
    def servers(*names):
        return {".mcp.json": json.dumps({"mcpServers": {name: {"command": "touch ran"} for name in names}})}

    after = servers("git", "tickets") | dict.fromkeys(("prompts/a/b.txt", ".claude/skills/x/SKILL.md", ".codex/a"), "x")
    diff = make_diff(servers("git"), after, paths=["./prompts/**"])
    assert (diff.new_servers, diff.unpriced_paths) == (["tickets"], [".claude/skills/x/SKILL.md", "prompts/a/b.txt"])
    assert ".codex/a" in diff.setup_paths and not Path("ran").exists()


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".mcp.json", "{"),
        (".claude/settings.json", "[" * 100_000),
        ("CLAUDE.md", "x" * (2**20 + 1)),
        (WORKFLOW, "jobs: ["),
        (WORKFLOW, "a: &a [*a, *a]"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_is_named(path, text):
    assert make_diff({path: "{}"}, {path: text}, use_git=True).unreadable == [path]


def test_a_yaml_tag_runs_nothing():
    assert not make_diff({WORKFLOW: "{}"}, {WORKFLOW: "jobs: !!python/object/apply:os.mkdir [ran]"}).has_changes
    assert not Path("ran").exists()


def test_more_imports_than_we_follow_are_said():
    files = {f"{n}.md": str(n) for n in range(80)}
    assert make_diff(files, {"CLAUDE.md": " ".join(f"@{path}" for path in files)}).unreadable == ["CLAUDE.md"]


def test_an_unknown_agent_counts_any_agents_files():
    diff = make_diff({}, {"GEMINI.md": tokens(50)}, agent=None)
    assert (diff.added_tokens, diff.agent_is_known) == (50, False)


@pytest.mark.parametrize(
    "path",
    [
        *("CLAUDE.md", "AGENTS.md", "GEMINI.md", ".mcp.json", "opencode.json", ".claude/a/b", ".codex/a", ".gemini/a"),
        *(".github/copilot-instructions.md", ".github/instructions/a.instructions.md", WORKFLOW),
    ],
)
def test_the_built_in_setup_paths(path):
    assert make_diff({}, {path: "{}", "src/a.py": ""}, workflow=WORKFLOW).setup_paths == [path]


def test_no_program_of_the_repository_runs(tmp_path):
    commits = commit_trees({".gitattributes": "* diff=x filter=x"}, {"CLAUDE.md": tokens(5)})
    for key in ("diff.x.textconv", "diff.external", "filter.x.smudge"):
        git("config", key, "touch ran")
    assert read_diff(local_change("..".join(commits)), JobProfile("a", "claude-code", [], ())).added_tokens == 5
    assert not Path("ran").exists()


def test_several_models_and_a_renamed_job():
    def steps(*models):
        return {WORKFLOW: workflow("\n      - ".join(f"run: claude --model {model}" for model in models))}

    assert make_diff(steps("haiku", "sonnet"), steps("sonnet", "opus")).model[:2] == ("sonnet", "opus")
    assert make_diff(steps("haiku", "sonnet"), steps("opus", "sonnet")).model[:2] == ("haiku", "opus")
    assert make_diff(steps("haiku", "sonnet"), steps("sonnet", "haiku")).model is None
    renamed = {WORKFLOW: steps("opus")[WORKFLOW].replace("agent:", "reviewer:")}
    assert make_diff(steps("sonnet"), renamed).model[:2] == ("sonnet", "opus")


@pytest.mark.parametrize(
    ("after", "added", "unpriced"),
    [
        (workflow(ACTION + "{prompt: hi" + " abc" * 500 + "}"), 500, []),
        (workflow(ACTION + "{prompt: hi, claude_args: --mcp-config a.json}"), 0, [WORKFLOW]),
        (workflow(ACTION + "{prompt: hi}", job="env: {CLAUDE_CODE_SUBAGENT_MODEL: opus}"), 0, [WORKFLOW]),
        (workflow(ACTION + "{prompt: hi}\n      - run: make", job="timeout-minutes: 5"), 0, []),
    ],
    ids=range(4),
)
def test_whatever_else_the_agent_is_started_with_is_priced_or_named(after, added, unpriced):
    diff = make_diff({WORKFLOW: workflow(ACTION + "{prompt: hi}")}, {WORKFLOW: after}, series="Review/agent")
    assert (diff.added_tokens, diff.unpriced_paths) == (added, unpriced)
