"""The five kinds of avoidable spend. Each is a function that claims part of the cost of a job's recent runs.

They are applied in the order of `KINDS`, and each can claim only what the earlier ones left. So no dollar counts twice.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import Struct

from ci_bench.check.baseline import JudgingContext
from ci_bench.check.estimator import estimate_ratio
from ci_bench.check.prices import PriceList, Tokens, cache_hit_rate, read_tokens, sum_tokens
from ci_bench.check.setup.checks import MIN_STEP_RATIO
from ci_bench.check.setup.repricing import count_model_calls
from ci_bench.core.figures import format_cost, format_total, format_usd
from ci_bench.core.run import UNIX_EPOCH, Run, metric_values
from ci_bench.core.text import code, counted, listed
from ci_bench.history.sums import Period, total_of
from ci_bench.spend.change_wording import describe_cause, describe_mean
from ci_bench.spend.changes import CostChange, find_cost_changes
from ci_bench.spend.falls import MIN_LEVEL_TIME
from ci_bench.spend.jobs import ExaminedJob
from ci_bench.spend.repeats import find_overtaken, find_repeats

Kind = Literal["runaways", "unfinished_runs", "repeat_runs", "low_cache", "lasting_rise"]

_TARGET_HIT_RATE, _LOW_HIT_RATE = 0.9, 0.5
_MIN_SHARE_MISSING = 0.9  # of a job's long runs, for it to miss the cache always
_MIN_CALLS_TO_CACHE = 10  # the first call always misses, so fewer cannot reach the target
_MIN_CACHED_PROMPT = 1024  # tokens; providers do not cache a shorter prompt
_STUCK_RATIO = 2  # times the calls of the longest successful run
_MIN_OVERTAKEN_SHARE = 0.01  # of the job's spend, for `concurrency` to be worth adding

_GUARD_LINES = """\
- uses: OWNER/ci-bench@v1
  with:
    mode: guard"""
_TRIGGER_LINES = """\
on:
  pull_request:
    types: [opened, ready_for_review]"""
_CONCURRENCY_LINES = """\
concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number }}
  cancel-in-progress: true"""


class Claim(NamedTuple):
    run: Run
    usd: float


class Waste(Struct):
    claims: list[Claim]
    evidence: str
    action: str  # after an empty line, it may have lines to paste
    scale: float = 1  # from the claims to a month, if they cover only a part of it

    @property
    def monthly_usd(self) -> float:
        return self.scale * sum(claim.usd for claim in self.claims)


class JobMonth:
    """A job's runs of the last 30 days, and what is still unclaimed of each one's cost."""

    def __init__(self, job: ExaminedJob, days: Period) -> None:
        self.job, self.days = job, days
        self.runs = job.runs[bisect_left(job.runs, days.start, key=attrgetter("date")) :]
        self._left = {id(run): _cost_on(days, run) for run in self.runs}
        self.usd = sum(self._left.values())

    def left(self, run: Run) -> float:
        return self._left.get(id(run), 0)

    def claim_whole(self, runs: Iterable[Run]) -> list[Claim]:
        return [Claim(run, usd) for run in runs if (usd := self.left(run))]

    def take(self, waste: Waste) -> None:
        for run, usd in waste.claims:
            self._left[id(run)] -= usd

    def describe_share(self, claims: list[Claim]) -> str:
        share = sum(claim.usd for claim in claims) / self.usd
        return f"That is {share:.0%} of the job's spend."


def _cost_on(days: Period, run: Run) -> float:
    return (total_of([run], days).usd if run.cost_by_day else run.known_part("cost_usd")) or 0


def _find_runaways(month: JobMonth) -> Waste | None:
    """A run that the guard stopped is left out, since the guard has already saved what it can."""
    over = [
        each
        for each in month.job.runaways
        if month.left(each.run) > each.stop_limit_usd and not each.run.was_stopped_by_guard
    ]
    if not over:
        return None
    worst = max(over, key=lambda each: month.left(each.run))
    cost, limit = format_cost(month.left(worst.run)), format_cost(worst.stop_limit_usd)
    evidence = f"One run cost {cost}. The guard would have stopped it at the stop limit of {limit}."
    if len(over) > 1:
        evidence = (
            f"The guard would have stopped {len(over):,} runs. The worst cost {cost}, with a stop limit of {limit}."
        )
    action = "Add the guard before the agent's step, with the same job name and history as the gate."
    lines = f"\n\n{_GUARD_LINES}"
    if any(each.run.guard_series or each.run.has_guard_gap for each in over):
        action, lines = "The guard did not stop these runs. To see why, read the log of its step in one of them.", ""
    elif any(run.was_stopped_by_guard for run in month.job.runs):
        action = (
            "The guard has stopped other runs of this job. Check that it comes before every step that runs the agent."
        )
    if any(each.looks_recurring for each in over):
        action += (
            f" The guard learns to allow such runs if they recur, so also set {describe_cap(worst.stop_limit_usd)}."
        )
    claims = [Claim(each.run, month.left(each.run) - each.stop_limit_usd) for each in over]
    return Waste(claims, evidence, action + lines)


def describe_cap(usd: float) -> str:
    return f"`guard: {{max_usd: {float(f'{usd:.3g}'):g}}}` for the job in `thresholds.yaml`"


def _find_unfinished_runs(month: JobMonth) -> Waste | None:
    """A cancelled run is left out, since cancelling is how a team saves the rest of it."""
    claims = month.claim_whole(run for run in month.runs if not run.succeeded and run.stopped_by != "cancelled")
    if not claims:
        return None
    endings = Counter(_describe_ending(claim.run) for claim in claims)
    parts = listed([f"{count:,} {ending}" for ending, count in endings.most_common()])
    evidence = f"Of {counted(len(month.runs), 'run')}, {parts}. {month.describe_share(claims)}"
    main_ending = max(endings, key=lambda ending: sum(usd for run, usd in claims if _describe_ending(run) == ending))
    example = next(run for run, _ in reversed(claims) if _describe_ending(run) == main_ending)
    return Waste(claims, evidence, _advise_on_ending(example, month))


def _describe_ending(run: Run) -> str:
    if run.outcome == "max_turns":
        return "hit the turn limit"
    return "ended early" if run.ended_early else "did not pass"


def _advise_on_ending(example: Run, month: JobMonth) -> str:
    if example.outcome == "max_turns":
        calls = metric_values((run for run in month.runs if run.succeeded), "model_calls")
        if calls and (example.model_calls or 0) > _STUCK_RATIO * max(calls):
            return (
                f"Successful runs need up to {max(calls):,.0f} model calls, so these were probably stuck. "
                "Lower the turn limit (`--max-turns` in Claude Code) to a little above that."
            )
        needed = f", which is up to {max(calls):,.0f} model calls" if calls else ""
        return f"Raise the turn limit (`--max-turns` in Claude Code) above what successful runs need{needed}."
    latest = code(example.web_url or example.id, 300)
    if example.ended_early:
        return f"Find out why they end early, and fix that. Start with the log of the latest, {latest}."
    return (
        f"Read why the latest one failed, in {latest}. Then test a better prompt on such tasks with `ci-bench trial`."
    )


def _find_repeat_runs(month: JobMonth) -> Waste | None:
    claims = month.claim_whole(find_repeats(month.job.runs))
    if not claims:
        return None
    evidence = (
        f"{len(claims):,} of {len(month.runs):,} runs repeated the job on the same pull request. "
        f"{month.describe_share(claims)}"
    )
    action = f"Run the job when a pull request is opened or marked ready, not on every push.\n\n{_TRIGGER_LINES}"
    if _mostly_repeat_a_commit(month.runs, len(claims)):
        action = (
            "Most repeats are on a commit that had been run already, so they come from comments, labels or re-runs. "
            f"Run the job only when a pull request is opened or marked ready.\n\n{_TRIGGER_LINES}"
        )
    overtaken = list(find_overtaken(month.runs))
    if overtaken_usd := total_of(overtaken).usd or 0:
        runs = counted(len(overtaken), "run")
        evidence += f" {runs} ({format_total(overtaken_usd)}) had not finished when a newer one began."
    if overtaken_usd >= _MIN_OVERTAKEN_SHARE * month.usd:
        action += (
            f"\n\n# Or save less: run on every push, but cancel a run when a newer one begins.\n{_CONCURRENCY_LINES}"
        )
    return Waste(claims, evidence, action)


def _mostly_repeat_a_commit(runs: list[Run], repeats: int) -> bool:
    pushes = Counter((run.pull_request, run.task, run.commit) for run in runs if run.pull_request and run.commit)
    return 2 * (pushes.total() - len(pushes)) > repeats


def _find_low_cache(month: JobMonth) -> Waste | None:
    latest = next(filter(is_long_enough_to_cache, reversed(month.runs)), None)
    if latest is None or not misses_cache(latest):
        return None
    long_runs = list(filter(is_long_enough_to_cache, month.runs))
    missing = list(filter(misses_cache, long_runs))
    if len(missing) < _MIN_SHARE_MISSING * len(long_runs):
        return None
    claims = [
        Claim(run, left * share)
        for run, left in month.claim_whole(missing)
        if (share := _share_saved_by_cache(run, month.job.context.prices))
    ]
    all_tokens = sum_tokens(missing)
    if not (claims and all_tokens):
        return None
    evidence = (
        f"{counted(len(missing), 'run')} read only {all_tokens.cache_read / all_tokens.prompt:.0%} of their prompts "
        f"from the cache. The saving assumes {_TARGET_HIT_RATE:.0%}."
    )
    action = (
        "Turn prompt caching on: unset `DISABLE_PROMPT_CACHING`, or send `cache_control` from your own agent. "
        "Check that no proxy drops it. Keep text that changes, such as the time, out of the start of the prompt."
    )
    return Waste(claims, evidence, action)


def misses_cache(run: Run) -> bool:
    return (cache_hit_rate(run) or 0) < _LOW_HIT_RATE


def is_long_enough_to_cache(run: Run) -> bool:
    calls, tokens = count_model_calls(run) or 0, read_tokens(run)
    if tokens is None or run.cache_read_tokens is None:
        return False
    return calls >= _MIN_CALLS_TO_CACHE and tokens.prompt / calls >= _MIN_CACHED_PROMPT


def _share_saved_by_cache(run: Run, prices: PriceList) -> float:
    """Returns 0 if that cannot be priced. What is not read from the cache is written to it."""
    tokens = read_tokens(run)
    if tokens is None:
        return 0
    hits = _TARGET_HIT_RATE * tokens.prompt
    cached = Tokens(input=0, output=tokens.output, cache_read=hits, cache_write=tokens.prompt - hits)
    rates = prices.rates(run.model, cached)
    if rates is None or not 0 < rates.cost(cached) < rates.cost(tokens):
        return 0
    return 1 - rates.cost(cached) / rates.cost(tokens)


def _find_lasting_rise(month: JobMonth) -> Waste | None:
    job, runaways = month.job, {id(each.run) for each in month.job.runaways}
    runs = [run for run in job.runs if id(run) not in runaways]
    changes = find_cost_changes(runs, job.context) if runaways else job.changes  # a runaway distorts a mean
    rise = max(_list_rises(changes, runs, job.context), key=attrgetter("ratio"), default=None)
    if rise is None or (rise.lost_the_cache and _find_low_cache(month)):
        return None
    latest = changes[-1]
    since = [run for run in month.runs if run.date and run.date >= latest.date and id(run) not in runaways]
    claims = [Claim(run, left * (1 - 1 / rise.ratio)) for run, left in month.claim_whole(since)]
    spent = total_of(since).usd
    if not (claims and spent):
        return None
    # The runs of a job that has gone quiet lie in the past, so its earlier pace would overstate the saving.
    is_quiet = month.days.end - (runs[-1].date or UNIX_EPOCH) > MIN_LEVEL_TIME
    monthly_usd = latest.size.after * (len(month.runs) if is_quiet else latest.runs_per_month)
    evidence = f"{rise.describe()} At today's pace, the job costs {format_usd(monthly_usd)} a month."
    if runaways or sum(map(month.left, since)) < spent - 0.01:
        evidence += " The saving is less than the whole rise, because other kinds of waste are counted separately."
    return Waste(claims, evidence, _advise_on_rise(rise.largest_step), scale=monthly_usd / spent)


class _Rise(NamedTuple):
    steps: list[CostChange]  # the change that began it, and all later ones
    ratio: float  # a run's cost now, over its cost before the first step

    @property
    def largest_step(self) -> CostChange:
        return max(self.steps, key=lambda step: step.size.after - step.size.before)

    @property
    def lost_the_cache(self) -> bool:
        return any(finding.kind == "cache" for step in self.steps if step.size.ratio > 1 for finding in step.findings)

    def describe(self) -> str:
        sentences = []
        for step in self.steps:
            sentences.append(describe_mean(step.date, step.size))
            if step is self.largest_step:
                sentences.append(describe_cause(step))
        return " ".join(sentences)


def _list_rises(changes: list[CostChange], runs: list[Run], context: JudgingContext) -> Iterator[_Rise]:
    """Yields each lasting rise that the job's cost has not come back from.

    It must show in the ordinary runs too. Otherwise it comes from failures or repeats, which other kinds count.
    """
    if not changes:
        return
    repeats = set(map(id, find_repeats(runs)))
    ordinary = [run for run in runs if run.succeeded and id(run) not in repeats]
    now = [run for run in ordinary if run.date and run.date >= changes[-1].date]
    end = runs[-1].date or UNIX_EPOCH
    for index, change in enumerate(changes):
        steps, start = changes[index:], changes[index - 1].date if index else UNIX_EPOCH
        has_enough_runs = sum(step.runs for step in steps) >= context.rules.baseline.min_runs
        is_lasting = not change.ended_at and (has_enough_runs or end - change.date >= MIN_LEVEL_TIME)
        ends_a_dip = change.failures == "ended" or (change.is_reversal and change.date - start < MIN_LEVEL_TIME)
        if ends_a_dip or not (is_lasting and change.is_clear and change.size.ratio > 1):
            continue
        size = estimate_ratio([run for run in ordinary if run.date and start <= run.date < change.date], now)
        if size and size.is_clear:
            ratio = min(size.ratio, changes[-1].size.after / change.size.before)
            if ratio >= MIN_STEP_RATIO:
                yield _Rise(steps, ratio)


def _advise_on_rise(rise: CostChange) -> str:
    if rise.differences.model:
        old, new = map(code, rise.differences.model)
        return f"Check with `ci-bench trial` that {new} is worth its cost. If it is not, go back to {old}."
    day = rise.date.date()
    history = code(f"git log --since {day - MIN_LEVEL_TIME} --until {day}T23:59Z")
    return f"Find the change to the prompt, tools or workflow with {history}. Test undoing it with `ci-bench trial`."


class KindOfWaste(NamedTuple):
    title: str
    find: Callable[[JobMonth], Waste | None]
    may_be_wanted: bool  # the team may want these runs, so the amount is "up to"


KINDS: dict[Kind, KindOfWaste] = {
    "runaways": KindOfWaste("runaways", _find_runaways, may_be_wanted=False),
    "unfinished_runs": KindOfWaste("unfinished runs", _find_unfinished_runs, may_be_wanted=True),
    "repeat_runs": KindOfWaste("repeat runs", _find_repeat_runs, may_be_wanted=True),
    "low_cache": KindOfWaste("low cache use", _find_low_cache, may_be_wanted=False),
    "lasting_rise": KindOfWaste("a lasting rise", _find_lasting_rise, may_be_wanted=True),
}
