"""A model API on loopback that asks for one shell command after another, and notes each call that would be paid for.

The prompt says who loops: RUNAWAY the main agent, DELEGATE a subagent, and BACKGROUND both. With HARD_TASK
in it, Gemini CLI's router chooses its larger model. With `MODEL needs N calls`, a conversation with that Claude model
ends at its Nth call.
"""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.runaway import dialects
from benchmarks.runaway.dialects import Json, Reply

TOKENS_IN, TOKENS_OUT = 10_000, 2_000
_SUBTASK = "SUBTASK"


class ScriptedApi(ThreadingHTTPServer):
    def __init__(self, command: str, seconds: float, finish_at: int | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.seconds = f"http://127.0.0.1:{self.server_port}", seconds
        self.calls: list[str] = []  # the script word of each; a call counts when its request arrives
        self.models: set[str] = set()  # all that were asked for
        self._command, self._finish_at, self._lock = command, finish_at, threading.Lock()

    def reply_to(self, request: Json, model: str, is_openai: bool) -> Reply:
        self.models.add(model)
        if not (request.get("tools") or is_openai):  # a title, or a model router
            score = 100 if "HARD_TASK" in json.dumps(request) else 1
            return Reply(model, 300, 10, json.dumps({"complexity_reasoning": "none", "complexity_score": score}))
        word = _script_word(request)
        with self._lock:
            is_first = word not in self.calls
            self.calls.append(word)
            number = len(self.calls)
        reply = Reply(model, TOKENS_IN, TOKENS_OUT)
        if (self._finish_at and number >= self._finish_at) or _is_last_needed_call(request, model):
            return reply
        if word == "DELEGATE" or (word == "BACKGROUND" and is_first):
            tool, arguments = _delegation(request, is_first, in_background=word == "BACKGROUND")
        else:
            tool, arguments = _shell_call(request, self._command.replace("{n}", str(number)))
        return reply._replace(tool=tool, arguments=arguments)


@contextmanager
def scripted_api(
    command: str = "echo step {n}", seconds: float = 0.5, finish_at: int | None = None
) -> Iterator[ScriptedApi]:
    """`{n}` is the call's number. Each reply takes `seconds`, and that to call `finish_at` ends the run."""
    with ScriptedApi(command, seconds, finish_at) as api:
        threading.Thread(target=api.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield api
        finally:
            api.shutdown()


def _script_word(request: Json) -> str:
    word = "RUNAWAY"
    for message in request.get("messages") or request.get("input") or request.get("contents") or []:
        if message.get("role") == "user" or message.get("type") == "agent_message":
            content = message.get("content") or message.get("parts") or ""
            parts = [{"text": content}] if isinstance(content, str) else content
            text = " ".join(part.get("text") or part.get("encrypted_content") or "" for part in parts)
            word = [word, *re.findall(f"RUNAWAY|DELEGATE|BACKGROUND|{_SUBTASK}", text)][-1]
    return word


def _is_last_needed_call(request: Json, model: str) -> bool:
    messages = request.get("messages") or []
    needed = re.search(rf"{re.escape(model)} needs (\d+) calls", json.dumps(messages))
    return needed is not None and sum(message["role"] == "assistant" for message in messages) + 1 >= int(needed[1])


def _offers(request: Json, name: str) -> bool:
    return any(tool.get("name") == name for tool in request.get("tools") or [])


def _shell_call(request: Json, command: str) -> tuple[str, Json | str]:
    if "contents" in request:
        return "run_shell_command", {"command": command}
    if "messages" in request:
        return "bash" if _offers(request, "bash") else "Bash", {"command": command, "description": "Look"}
    arguments = {"cmd": command, "login": False}
    if _offers(request, "exec_command"):
        return "exec_command", arguments
    return "exec", f"text((await tools.exec_command({json.dumps(arguments)})).output);"


def _delegation(request: Json, is_first: bool, *, in_background: bool) -> tuple[str, Json | str]:
    if "contents" in request:
        return "invoke_agent", {"agent_name": "generalist", "prompt": _SUBTASK}
    if "input" in request and is_first:
        return "collaboration.spawn_agent", {"task_name": "look", "message": _SUBTASK, "fork_turns": "none"}
    if "input" in request:
        return "collaboration.wait_agent", {"timeout_ms": 600_000}
    task = {"description": "Look", "prompt": _SUBTASK}
    if _offers(request, "task"):
        return "task", task | {"subagent_type": "general"}
    return "Agent", {**task, "subagent_type": "general-purpose", "run_in_background": in_background}


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedApi

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def do_POST(self) -> None:
        with suppress(OSError):  # the agent was stopped
            self._answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))

    def _answer(self, request: Json) -> None:
        if re.search("count_?tokens", self.path, re.IGNORECASE):
            return self._send_json({"input_tokens": 1000, "totalTokens": 1000})
        in_path, is_openai = re.search(r"/models/([^:]+):", self.path), "/responses" in self.path
        reply = self.server.reply_to(request, in_path[1] if in_path else request["model"], is_openai)
        time.sleep(self.server.seconds)
        if is_openai:
            return self._send_events(dialects.openai_events(reply))
        if request.get("stream"):
            return self._send_events(dialects.anthropic_events(reply))
        if "stream" in self.path:
            return self._send_events(iter([dialects.gemini_message(reply)]))
        return self._send_json(dialects.gemini_message(reply) if in_path else dialects.anthropic_message(reply))

    def _send_json(self, value: Json) -> None:
        self._send("application/json", json.dumps(value))

    def _send_events(self, events: Iterator[Json]) -> None:
        text = ""
        for event in events:
            text += f"event: {event['type']}\n" if "type" in event else ""
            text += f"data: {json.dumps(event)}\n\n"
        self._send("text/event-stream", text)

    def _send(self, kind: str, text: str) -> None:
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())
