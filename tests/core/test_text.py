import pytest

from ci_bench.core.text import tool_name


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
