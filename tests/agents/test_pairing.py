"""Which process wrote a session, for the agents whose files do not say."""

from typing import NamedTuple

from ci_bench.agents.live_sessions import Pairing, SessionTimes


class Agent(NamedTuple):
    start: int
    arguments: tuple[str, ...] = ()
    is_alive: bool = True
    parent: "Agent | None" = None

    @property
    def started_at(self):
        return self.start


def sessions(pairing, agent, written, *peers):
    return pairing.pair(agent, written, lambda: list(peers))


def test_a_session_that_began_after_a_lone_agent_is_its_own():
    written = [SessionTimes("old", began_at=1, written_at=20), SessionTimes("new", began_at=11, written_at=12)]
    assert sessions(Pairing(), Agent(10), written) == {"new": Agent(10)}


def test_two_that_start_together_are_both_ambiguous():
    ours, theirs, written = Agent(10), Agent(11), [SessionTimes("a", 12, 12), SessionTimes("b", 13, 13)]
    assert sessions(Pairing(), ours, written, theirs) == {"a": None, "b": None}


def test_a_launcher_leaves_the_session_to_its_child():
    launcher, written = Agent(10), [SessionTimes("a", 12, 12)]
    pairing, child = Pairing(), Agent(11, parent=launcher)
    assert sessions(pairing, launcher, written, child) == {}
    assert sessions(pairing, child, written, launcher) == {"a": child}


def test_a_later_neighbour_does_not_lend_its_session():
    pairing, ours, theirs = Pairing(), Agent(10), Agent(20)
    sessions(pairing, ours, [SessionTimes("a", 11, 11)])
    assert sessions(pairing, ours, [SessionTimes("a", 11, 22), SessionTimes("b", 21, 22)], theirs) == {"a": ours}


def test_a_neighbour_that_cannot_be_seen_makes_all_ambiguous():
    assert sessions(Pairing(), Agent(10), [SessionTimes("a", 11, 11), SessionTimes("b", 12, 12)]) == {
        "a": None,
        "b": None,
    }


def test_an_older_session_is_only_that_of_an_agent_that_resumes():
    resuming, written = Agent(10, ("gemini", "--resume=latest")), [SessionTimes("a", 1, 11), SessionTimes("idle", 2, 3)]
    assert sessions(Pairing("--resume"), resuming, written) == {"a": resuming}
