"""Made-up stories of what a team paid, and of the files that it recorded: in part, twice, repriced and in any order."""

import json
import random
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta

from tests.support.data import final, reply, usage, write_lines

MODEL, REPOSITORY = "claude-sonnet-4-6", "acme/shop"
USD_A_TOKEN = 1e-5
STEADY_RUNS = 12
RIGHT_PRICES, WRONG_PRICES = (f"prices: {{{MODEL}: {{input: {rate}, output: {rate}}}}}" for rate in (10, 10_000))


class Story:
    """Its runs fall around the start of this month. A file without dates counts today, when it is recorded."""

    def __init__(self, seed, folder):
        self.chance, self.folder = random.Random(seed), folder
        self.now = datetime.now(UTC)
        self.month_start = self.now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        self.paid = Counter()  # by day and job
        self.inputs = []  # a file with its options
        self._unused_tokens = self.chance.sample(range(1000, 90_000, 100), 200)

        self._steady_job()
        for tell in (self._resumed_session, self._running_totals, self._matrix, self._reused_id, self._table):
            for _ in range(self.chance.randint(1, 2)):
                tell(self.chance.choice(["review", "fix"]))
        old = [(job, self.month_start - timedelta(days=40)) for job in sorted({job for _, job in self.paid})]
        self._add_table("old", old)  # so that no job's pace is scaled up

    def commands(self):
        """The arguments of `record`. A file that is recorded at the wrong price is recorded again later."""
        right, wrong = self.folder / "right.yaml", self.folder / "wrong.yaml"
        right.write_text(RIGHT_PRICES, encoding="utf-8")
        wrong.write_text(WRONG_PRICES, encoding="utf-8")
        timed = []
        for arguments in self.inputs:
            thresholds = self.chance.choice([[right], [right], [right, right], [wrong, right]])
            times = sorted(self.chance.random() for _ in thresholds)
            timed += [(time, [*arguments, "--thresholds", each]) for time, each in zip(times, thresholds, strict=True)]
        return [[*arguments, "--repository", REPOSITORY] for _, arguments in sorted(timed, key=lambda pair: pair[0])]

    def total(self, first_day, last_day, job=None):
        return sum(usd for (day, its), usd in self.paid.items() if first_day <= day <= last_day and job in (None, its))

    def by_month_and_job(self):
        totals = Counter()
        for (day, job), usd in self.paid.items():
            totals[f"{day:%Y-%m}", job] += usd
        return dict(totals)

    def _pay(self, job, time):
        tokens = self._unused_tokens.pop()
        self.paid[(time or self.now).date(), job] += tokens * USD_A_TOKEN
        return tokens

    def _times(self, count):
        hours = sorted(self.chance.sample(range(-30, 12, 3), count))
        return [self.month_start + timedelta(hours=each, seconds=self.chance.randint(1, 999)) for each in hours]

    def _id(self):
        return str(uuid.UUID(int=self.chance.getrandbits(128)))

    def _add(self, records, job, *, ci_run=None):
        path = write_lines(self.folder / f"{len(self.inputs)}.jsonl", records)
        self.inputs.append([path, "--series", job, "--run-url", f"https://ci.example/{ci_run or len(self.inputs)}"])

    def _resumed_session(self, job):
        """Claude Code's stream of each invocation, and its transcript as it was after each."""
        id, transcript, streams, snapshots = self._id(), [], [], []
        for time in self._times(self.chance.randint(2, 3)):
            tokens = self._pay(job, time)
            message = reply(self._id(), usage(tokens), sessionId=id, timestamp=time.isoformat())
            transcript.append(message)
            snapshots.append(list(transcript))
            start = {"type": "system", "subtype": "init", "session_id": id, "claude_code_version": "2.1.100"}
            in_stream = {name: value for name, value in message.items() if name != "sessionId"} | {"session_id": id}
            streams.append([start, in_stream, final(tokens * USD_A_TOKEN, tokens, id)])
        forms = streams + snapshots
        complete = self.chance.choice([streams, snapshots[-1:], [snapshots[-2], streams[-1]]])
        for records in forms:
            if records in complete or self.chance.random() < 0.5:
                self._add(records, job)

    def _running_totals(self, job):
        """`codex exec` gives no dates, and after a resume it reports the session's total so far."""
        id, tokens = self._id(), 0
        for _ in range(self.chance.randint(2, 3)):
            tokens += self._pay(job, None)
            completed = {"type": "turn.completed", "usage": {"input_tokens": tokens, "output_tokens": 0}}
            self._add([{"type": "thread.started", "thread_id": id}, {"type": "turn.started"}, completed], job)
            self.inputs[-1] += ["--model", MODEL]

    def _matrix(self, job):
        ci_run, [time] = self._id(), self._times(1)
        is_dated = self.chance.random() < 0.5
        for leg in range(3):
            self._step_log(ci_run, f"{job}/{leg}" if is_dated else job, time if is_dated else None, ci_run)

    def _reused_id(self, job):
        for time in [None, None, *self._times(2)]:
            self._step_log("nightly", job, time, "the same")

    def _step_log(self, id, job, time, ci_run=None):
        step = {"session_id": id, "model": MODEL, "tokens_in": self._pay(job, time), "tokens_out": 0}
        self._add([step | ({"timestamp": time.isoformat()} if time else {})], job, ci_run=ci_run)

    def _table(self, job):
        """Its id is a pull request's number. It is recorded as it grows."""
        number, times = len(self.inputs), self._times(4)
        rows = self._add_table(number, [(job, time) for time in times[:3]])
        self._add_table(number, [(job, times[3])], rows)

    def _steady_job(self):
        """It has enough runs for a baseline, all in the days before this month."""
        days = [self.chance.randint(1, 9) for _ in range(STEADY_RUNS)]
        self._add_table("steady", [("steady", self.month_start - timedelta(days=each)) for each in days])

    def _add_table(self, id, jobs_and_times, earlier_rows=("id,date,series,model,input_tokens,output_tokens",)):
        new_rows = (f"{id},{time:%Y-%m-%d},{job},{MODEL},{self._pay(job, time)},0" for job, time in jobs_and_times)
        rows, path = [*earlier_rows, *new_rows], self.folder / f"{len(self.inputs)}.csv"
        path.write_text("\n".join(rows), encoding="utf-8")
        self.inputs.append([path])
        return rows


def budget_spent(cli, story, location):
    """What the check finds spent this month, without the run that it judges."""
    thresholds, judged = story.folder / "budget.yaml", story.folder / "judged.jsonl"
    thresholds.write_text("budget: {monthly_usd: 100000}", encoding="utf-8")
    judged.write_text(json.dumps({"id": "judged", "cost_usd": 0.001}), encoding="utf-8")
    options = ("--thresholds", thresholds, "--repository", REPOSITORY, "--baseline", location, "--json")
    return cli("check", judged, *options).json["budgets"][0]["spent_usd"] - 0.001
