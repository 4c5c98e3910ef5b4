"""Signs of waste in a session, kept in its Run so that a rise can be explained without the session."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable

from ci_bench.model.run import CallStreak, ToolOutput
from ci_bench.model.session import Message, ToolCall
from ci_bench.text.escape import clean

_A_STREAK = 3
CALLS_IN_A_WINDOW = 20


def most_repeated(calls: list[ToolCall]) -> CallStreak | None:
    """The call that was made most often with the same arguments."""
    comparable = [call for call in calls if call.arguments is not None]
    return _streak(comparable, comparable, lambda call: (call.name, call.arguments))


def most_with_same_result(calls: list[ToolCall]) -> CallStreak | None:
    """The call that most often gave the same result, within any 20 calls of one agent. None if no result is known."""
    windows: dict[str, deque[Hashable]] = defaultdict(lambda: deque(maxlen=CALLS_IN_A_WINDOW))
    leader, most = None, 0
    for call in calls:
        window, exchange = windows[call.lane], (call.arguments, call.result, call.name)
        window.append(exchange)
        if call.arguments is None or call.result is None:
            continue
        count = window.count(exchange)
        if count > most:
            leader, most = call, count
    if leader is None:
        return None
    return CallStreak(clean(leader.name), most, most if leader.failed else 0)


def most_failing(calls: list[ToolCall]) -> CallStreak | None:
    """The tool that failed most often, whatever its arguments."""
    return _streak(calls, [call for call in calls if call.failed], lambda call: call.name)


def _streak(calls: list[ToolCall], counted: list[ToolCall], key: Callable[[ToolCall], Hashable]) -> CallStreak | None:
    """Finds the commonest key among `counted`, and describes all of the `calls` that have it."""
    for leader, count in Counter(map(key, counted)).most_common(1):
        if count >= _A_STREAK:
            streak = [call for call in calls if key(call) == leader]
            return CallStreak(clean(streak[0].name), len(streak), sum(call.failed for call in streak))
    return None


def largest_output(conversations: list[list[Message]]) -> ToolOutput | None:
    """The tool whose results weigh most, each counted once for every reply that had it in its context."""
    returned, replayed = Counter[str](), Counter[str]()
    for conversation in conversations:
        later_replies = 0
        for message in reversed(conversation):
            if message.role == "assistant":
                later_replies += 1
            elif message.role == "tool" and message.tool:
                returned[message.tool] += message.length
                replayed[message.tool] += message.length * later_replies
    for tool, length in replayed.most_common(1):
        if length:
            return ToolOutput(clean(tool), returned[tool] // 4, length // 4)
    return None
