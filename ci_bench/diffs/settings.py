"""An agent's settings files: the model, the MCP servers, and the instruction files that they name."""

import json
import tomllib
from typing import Any

from msgspec import Struct, field

from ci_bench.diffs.agents import AgentFiles
from ci_bench.diffs.change import FileAt, Unreadable, text_at
from ci_bench.text.parse import lookup


class Settings(Struct):
    model: str | None = None
    servers: set[str] = field(default_factory=set)
    more_instructions: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def read_settings(file_at: FileAt, agent: AgentFiles) -> Settings:
    settings, documents = Settings(), []
    for path in agent.settings:
        try:
            documents.append(_document(file_at, path))
        except Unreadable:
            settings.unreadable.append(path)
    for key in agent.model_keys:
        for document in documents:
            model = lookup(document, key)
            if isinstance(model, str) and model.strip():
                settings.model = model.strip()
    for document in documents:
        settings.servers |= _enabled_servers(document.get(agent.servers_key))
        settings.more_instructions += _names_at(document, agent.more_instructions_key)
    return settings


def _document(file_at: FileAt, path: str) -> dict[str, Any]:
    text = text_at(file_at, path)
    if not text or text.isspace():
        return {}
    try:
        document = tomllib.loads(text) if path.endswith(".toml") else json.loads(text)
    except (ValueError, RecursionError):
        raise Unreadable(path) from None
    if not isinstance(document, dict):
        raise Unreadable(path)
    return document


def _enabled_servers(servers: object) -> set[str]:
    if not isinstance(servers, dict):
        return set()
    return {name for name, server in servers.items() if isinstance(server, dict) and server.get("enabled") is not False}


def _names_at(document: dict[str, Any], key: str | None) -> list[str]:
    value = lookup(document, key) if key else None
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
