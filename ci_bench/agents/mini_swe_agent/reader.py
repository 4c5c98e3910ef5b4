"""Reads the trajectory that mini-swe-agent's `-o FILE` writes. Each reply includes the API's response."""

from ci_bench.agents.mini_swe_agent import AGENT
from ci_bench.core.parse import lookup
from ci_bench.core.run import Outcome
from ci_bench.core.session import Session, Spend
from ci_bench.parsing import values
from ci_bench.parsing.builder import DocumentReader, SessionBuilder
from ci_bench.parsing.totals import reconcile_cost
from ci_bench.parsing.usage import anthropic_tiers, litellm_usage, parse_cost
from ci_bench.parsing.values import Digest, Record, count

_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_OUTCOMES: dict[str | None, Outcome] = {
    "Submitted": "ok",
    "LimitsExceeded": "max_turns",
    "TimeExceeded": "incomplete",
    None: "incomplete",  # the file is saved after each step
}


class MiniSweAgentReader(DocumentReader):
    def parse_document(self, record: Record, line: int) -> Session:
        info = values.record(record.get("info"))
        builder = SessionBuilder(str(Digest().add(record)), AGENT.name)
        builder.agent_version = values.name(info.get("mini_version"))
        builder.model = values.name(lookup(info, "config.model.model_name"))
        builder.outcome = _OUTCOMES.get(values.name(info.get("exit_status")), "error")
        for message in values.records(record.get("messages")):
            _add_message(builder, message)

        session, totals = builder.build(), values.record(info.get("model_stats"))
        cost, api_calls = parse_cost(totals.get("instance_cost")), count(totals.get("api_calls"))
        # The agent counts a request before making it, so a failed run has one more request than replies.
        if api_calls > len(builder.requests) + (session.outcome != "ok"):
            session.model_calls = api_calls
            session.notes.add("missing_usage")
        session.spend, notes = reconcile_cost(
            session.spend or [], cost, may_lack_requests="missing_usage" in session.notes
        )
        session.notes |= notes
        cost_limit = parse_cost(lookup(info, "config.agent.cost_limit"))
        if session.outcome == "max_turns" and cost and cost_limit and cost >= cost_limit:
            session.outcome, session.stopped_by = "error", "budget"
        if record.get("trajectory_format") == "mini-swe-agent-1":  # its commands are only in the replies' text
            session.tools = None
        return session


def _add_message(builder: SessionBuilder, message: Record) -> None:
    role, extra = message.get("role"), values.record(message.get("extra"))
    builder.add_time(extra.get("timestamp"))
    if role == "assistant" or "response" in extra or "actions" in extra:
        # A reply that the agent could not parse is attached to the user message that reports the error.
        _add_reply(builder, message, extra)
    elif "returncode" in extra:
        call_id = message.get("tool_call_id") or message.get("call_id")
        failed = extra["returncode"] != 0 and extra.get("exception_info") != "action was not executed"
        builder.add_result(call_id, extra.get("raw_output"), failed=failed)
    elif role == "system":
        builder.add_message("system", message.get("content"))
    elif role == "user":
        builder.add_message("user", message.get("content"))


def _add_reply(builder: SessionBuilder, message: Record, extra: Record) -> None:
    response = extra.get("response")
    if not isinstance(response, dict):
        response = message  # with the Responses API, the message is the response itself
    usage = values.record(response.get("usage"))
    tiers = anthropic_tiers(usage) or anthropic_tiers(response)
    model, cost = values.name(response.get("model")), parse_cost(extra.get("cost"))
    builder.add_request(Spend(model, litellm_usage(usage), cost=cost, tiers=tiers))
    builder.add_message("assistant", message.get("content") or message.get("output"))
    for action in values.records(extra.get("actions")):
        command = values.name(action.get("command")) or ""
        call = builder.add_call(action.get("tool_call_id"), "bash", {"command": command})
        call.is_final_answer = _SUBMIT in command
