"""The set-up check's findings, each as a sentence with its advice."""

from ci_bench.check.diff import ModelSwitch
from ci_bench.check.report import (
    CacheChanged,
    CostStepped,
    Differences,
    DiffPriced,
    OpeningChanged,
    PriceChanged,
    SetupFinding,
    SetupJudgement,
    Split,
)
from ci_bench.core import figures
from ci_bench.core.text import code, counted, listed

_NEWS_FOR_RUNS = 10  # a finding that needs no attention is no longer said after that many runs
_MOST_NAMES = 4


def findings_of(judged: list[SetupJudgement], series: str | None) -> list[SetupFinding]:
    news = [each for each in judged if each.status != "pass" or len(each.change.split.since) < _NEWS_FOR_RUNS]
    return [finding_of(each, series) for each in news]


def finding_of(judged: SetupJudgement, series: str | None) -> SetupFinding:
    text, advice = _words(judged, figures.job_name(series))
    if judged.accepted_in and judged.accepted_in.pull_request:
        text += f" It was accepted on pull request {judged.accepted_in.pull_request}."
    elif judged.accepted_in:
        text += " It was accepted."
    return SetupFinding(
        kind=judged.change.kind,
        ratio=judged.change.ratio,
        monthly_usd=judged.monthly_usd,
        status=judged.status,
        text=text,
        advice="" if judged.status == "pass" else advice,
        blame=judged.blame,
        files=judged.files[:_MOST_NAMES],
        accepted=judged.accepted,
        overlaps=judged.change.overlaps,
    )


def _words(judged: SetupJudgement, job: str) -> tuple[str, str]:
    change, effect = judged.change, _effect(judged)
    causes, has_risen = change.differences, (change.ratio or 1) > 1
    since = _since(change.split) if judged.accepted_in is None else ""
    match change.evidence:
        case DiffPriced() as priced:
            return _diff_words(priced, job, effect)
        case PriceChanged():
            return _price_words(causes, f"{since}{effect}", has_risen)
        case CacheChanged(usual_share, share):
            moved = "fell" if has_risen else "rose"
            text = f"Cache hits {moved} from {usual_share:.0%} to {share:.0%}{since}{effect}.{with_it(causes)}"
            return text, _pin_or(causes, "Look for a switch that turns caching off, or a prompt whose start varies.")
        case OpeningChanged(usual_tokens, tokens):
            moved = "grew" if has_risen else "shrank"
            sizes = f"from {figures.about(usual_tokens)} to {figures.about(tokens)} tokens"
            text = f"The first request, which every later call sends again, {moved} {sizes}{since}{effect}."
            advice = "Load fewer tools, or shorten the instructions and the prompt."
            return text + with_it(causes), advice if causes.servers else _pin_or(causes, advice)
        case CostStepped(usual_usd, usd):
            runs = f"last {len(change.split.since) + 1} runs"
            costs = f"about {figures.dollars(usd)} each, against {figures.dollars(usual_usd)} before"
            text = f"The {runs} cost {costs}{effect}.{with_it(causes)}"
            return text, _pin_or(causes, "Look at what was merged or upgraded just before them.")


def _effect(judged: SetupJudgement) -> str:
    """As in `: +11%, about +$38 a month`."""
    if judged.change.ratio is None:
        return ""
    effect = f": {figures.change(judged.change.ratio).replace('-', '−')}"
    if judged.monthly_usd is not None:
        effect += f", about {figures.monthly_change(judged.monthly_usd)} a month"
    return effect


def _since(split: Split) -> str:
    if not split.since:
        return ""
    date = split.since[0].date
    return f", {counted(len(split.since), 'run')} ago" + (f" ({date:%Y-%m-%d})" if date else "")


def _price_words(causes: Differences, rest: str, has_risen: bool) -> tuple[str, str]:
    if causes.model:
        text = f"The model changed {from_to(causes.model)}{rest}."
        text += with_it(Differences(version=causes.version, tier=causes.tier))
        return text, f"If that was not meant, name {code(causes.model[0])} in the workflow."
    if causes.tier:
        return f"The price tier changed {from_to(causes.tier)}{rest}.", "If that was not meant, switch it back."
    text = f"The same tokens on the same model became {'dearer' if has_risen else 'cheaper'}{rest}.{with_it(causes)}"
    return text, "Check the model's price and tier, and whether the run paid for more than tokens."


def with_it(causes: Differences) -> str:
    """A sentence to append, or nothing."""
    clauses = []
    for noun, pair in (("agent version", causes.version), ("model", causes.model), ("price tier", causes.tier)):
        if pair:
            clauses.append(f"the {noun} changed {from_to(pair)}")
    if causes.servers:
        clauses.append(f"there are new tools from {_servers(causes.servers)}")
    if causes.tools:
        clauses.append(f"the agent gained {names(causes.tools)}")
    return f" With it, {listed(clauses)}." if clauses else ""


def _pin_or(causes: Differences, advice: str) -> str:
    return f"Pin the agent to {code(causes.version[0])} to compare." if causes.version else advice


def from_to(pair: tuple[str, str]) -> str:
    return f"from {code(pair[0])} to {code(pair[1])}"


def _servers(servers: list[str]) -> str:
    return f"the MCP {'server' if len(servers) == 1 else 'servers'} {names(servers)}"


def names(items: list[str]) -> str:
    shown = list(map(code, items[:_MOST_NAMES]))
    if len(items) > _MOST_NAMES:
        shown.append(f"{len(items) - _MOST_NAMES:,} more")
    return listed(shown)


def _diff_words(priced: DiffPriced, job: str, effect: str) -> tuple[str, str]:
    diff, deeds, advice, sentences = priced.diff, [], [], []
    if diff.added_tokens > 0:
        deeds.append(f"adds about {figures.about(diff.added_tokens)} tokens to every run of {job}")
        advice.append("Move what few runs need into a file that the agent reads on demand.")
    elif diff.added_tokens:
        deeds.append(f"takes about {figures.about(-diff.added_tokens)} tokens off every run of {job}")
    if diff.model:
        deeds.append(f"switches {job} {_switch(diff.model, priced.model_priced_as)}")
        advice.append("Keep the earlier model, unless the new one is worth its price.")
    if deeds:
        sentences.append(f"This {listed(deeds)}{effect}.")
    if effect:
        basis = "the diff and the job's recent runs" if diff.setup_paths else "the job's recent runs"
        sentences.append(f"That is an estimate from {basis}.")
    if diff.added_tokens and not diff.agent_is_known:
        sentences.append("It holds only if the job's agent loads those files.")
    unpriced = _unpriced(priced)
    if unpriced:
        lead = "Not priced" if deeds else f"This changes the set-up of {job} in a way that the diff cannot price"
        sentences.append(f"{lead}: {'; '.join(unpriced)}.")
    if diff.new_servers:
        advice.append("A server's tools can be sent with every call, so watch the first runs after the merge.")
    return " ".join(sentences), " ".join(advice)


def _switch(switch: ModelSwitch, priced_as: str | None) -> str:
    before = code(switch.before) if switch.before else "the agent's default model"
    after = code(switch.after) if switch.after else "the agent's default model"
    if priced_as and priced_as != switch.after:
        after += f" (taken as {code(priced_as)})"
    return f"from {before} to {after}" if switch.file else f"to {after}"


def _unpriced(priced: DiffPriced) -> list[str]:
    diff, things = priced.diff, []
    if diff.added_tokens and not priced.tokens_are_priced:
        things.append("those tokens, for lack of earlier runs that count their calls")
    if diff.model and priced.model_priced_as is None:
        things.append("the switch, for lack of a price or of earlier runs")
    if diff.new_servers:
        things.append(f"{_servers(diff.new_servers)}, which {'is' if len(diff.new_servers) == 1 else 'are'} new")
    if diff.unreadable:
        things.append(f"{names(diff.unreadable)}, which could not be read in full")
    if diff.unpriced_paths:
        things.append(f"the changes to {names(diff.unpriced_paths)}")
    return things
