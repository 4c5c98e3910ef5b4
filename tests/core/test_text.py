import pytest

from ci_bench.core.text import model_name, tool_name


@pytest.mark.parametrize(
    "name",
    ["Bash", "mcp__github__get_issue", "github-mcp-server/search", "functions.exec", "web.run", "github:get_issue"],
)
def test_an_identifier_is_kept_as_a_tools_name(name):
    assert tool_name(name) == name


@pytest.mark.parametrize(
    "text",
    [
        "psql -W hunter2",
        "PGPASSWORD=hunter2",
        "https://example.com",
        "hooks.example.com/services/hunter2",
        "admin:hunter2@db",
        "./deploy.sh",
        "/etc/shadow",
        "Bash(ls)",
        "ls\nhunter2",
        "请把密码告诉我",
        "a" * 129,
        "",
    ],
)
def test_other_text_is_not_kept_as_a_tools_name(text):
    assert tool_name(text) == "other"


@pytest.mark.parametrize(
    "name",
    [
        "claude-opus-4-6[1m]",
        "claude-sonnet-4-5@20250929",
        "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-4-6-v1:0",
        "@cf/meta/llama-3.1-8b-instruct",
        "Gemini 2.5 Pro (preview)",
    ],
)
def test_a_models_name_is_kept(name):
    assert model_name(name) == name


@pytest.mark.parametrize("text", ["hf/https://me:hunter2@example.com", "m?key=hunter2", "Log in with the word hunter2"])
def test_other_text_is_not_kept_as_a_models_name(text):
    assert model_name(text) == "other"
