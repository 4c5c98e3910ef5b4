"""Turns a Report into a Message: what happened, what it costs and what to do."""

from msgspec import structs

from ci_bench.check.output.message import (
    NOT_ENFORCED,
    ONLY_A_WARNING,
    WAIT_OR_RAISE_BUDGET,
    Message,
    Point,
    compose,
    remark,
    sentences,
)
from ci_bench.check.output.run_notes import (
    RAISE_CAP,
    stop_advice,
)
from ci_bench.check.output.run_wording import (
    READ_THE_LOG,
    explain_cost,
    of_job,
    run_cost,
    run_details,
    run_name,
    run_points,
    with_main_cause,
)
from ci_bench.check.output.verdict import title_of
from ci_bench.check.report import (
    MOST_SEVERE_FIRST,
    BudgetFinding,
    Report,
    RunReport,
    SetupFinding,
    SuiteResult,
    all_setup_findings,
    hardest_first,
    has_failed_rise,
    has_hard_failure,
    has_no_limit_yet,
    is_over_budget,
    without_overlaps,
)
from ci_bench.check.setup.comparison import list_names
from ci_bench.core import figures
from ci_bench.core.figures import format_usd
from ci_bench.core.text import counted, listed

DRIFT_ADVICE = "Look at what was merged or upgraded at that time."

_MAX_FINDINGS = 12
_NO_CAP = "Nothing limits a run's cost yet, so merge a `thresholds.yaml` with a cap: `metrics: {cost_usd: {max: 5}}`."
_NOT_THE_CAUSE = "This pull request is not the cause."
_STRICT = "Such a run fails only because `thresholds.yaml` sets `strict: true`."


def describe_report(report: Report, how_to_accept: str | None = None) -> Message:
    """With several runs, this covers the most severe one. `describe_run` has the details of each."""
    findings = findings_to_show(report)
    own = [_setup_point(each, report) for each in findings if _concerns_author(each, report)]
    others = [_setup_point(each, report) for each in findings if not _concerns_author(each, report)]
    others += list(dict.fromkeys(_drift_point(run) for run in report.runs if describe_drift(run)))[:_MAX_FINDINGS]
    others += [remark(each.text) for each in report.budgets if each.status == "pass"]

    # One setup finding leads, since each has figures of its own.
    points = own[:1] + [_suite_point(each) for each in report.suite if each.got_worse]
    points = _worst_run_points(report) + points if has_hard_failure(report) else points + _worst_run_points(report)
    points += [_budget_point(each) for each in report.budgets if each.status != "pass"]
    points += [point for point in others if point.status != "pass"]
    if report.status == "warn" and report.notes and not any(point.status == "warn" for point in points):
        points.append(Point(sentences(report.notes[-2:]), to_do="If you did not expect this, see the job's log."))
    if any(map(has_no_limit_yet, report.runs)):
        points.append(Point(to_do=_NO_CAP, status="pass"))

    details = (
        own + others + [point for each in report.suite[:_MAX_FINDINGS] for point in explain_cost(each.explanation)]
    )
    if len(report.runs) == 1:
        details += run_details(report.runs[0])
    return compose(
        report.status,
        title_of(report.verdict),
        points,
        cost=sentences([_describe_cost(report), _pull_request_total(report)]),
        last_step=_last_step(report, how_to_accept),
        details=details + list(map(remark, report.notes)),
    )


def _worst_run_points(report: Report) -> list[Point]:
    if len(report.runs) < 2:
        return [point for run in report.runs for point in run_points(run)]
    worst = min(report.runs, key=hardest_first)  # each run has a section of its own for the rest
    if worst.status != "fail" and (report.status == "fail" or any(each.got_worse for each in report.suite)):
        return []
    name = f"The worst run is {run_name(worst)}."
    return [point._replace(happened=f"{name} {point.happened}") for point in run_points(worst)[:1]]


# The setup, and other findings about the job


def findings_to_show(report: Report) -> list[SetupFinding]:
    """Returns the setup findings. A job's runs mostly share theirs, so only the most severe of a kind is kept."""
    most_severe: dict[tuple[str | None, str], SetupFinding] = {}
    for run in report.runs:
        for each in run.setup:
            key, finding = (run.run.series, each.kind), structs.replace(each, series=run.run.series)
            most_severe[key] = max(most_severe.get(key, finding), finding, key=_severity)
    found = without_overlaps([*report.setup, *most_severe.values()])
    return sorted(found, key=_severity, reverse=True)[:_MAX_FINDINGS]


def _severity(finding: SetupFinding) -> tuple[int, bool, float, float]:
    status = -MOST_SEVERE_FIRST.index(finding.status)
    return status, finding.kind != "step", finding.monthly_usd or 0, finding.ratio or 1


def _concerns_author(finding: SetupFinding, report: Report) -> bool:
    is_own = finding.is_from_this_change and (finding.is_worth_mentioning or not report.runs)
    return is_own or finding.status == "fail" or finding.accepted


def _setup_point(finding: SetupFinding, report: Report) -> Point:
    advice = "" if finding.accepted else finding.advice
    if finding.is_from_this_change:
        cause = f"It edits {list_names(finding.files)}." if finding.files else ""
        if finding.kind != "diff":
            cause = f"The likely cause is this change, which edits {list_names(finding.files) or 'the setup'}."
    elif finding.status == "pass":
        cause = ""
    elif finding.is_job_wide and any(run.run.pull_request for run in report.runs):
        cause, advice = _NOT_THE_CAUSE, _for_the_jobs_owner(advice)
    elif finding.is_job_wide:
        cause = "The cause lies in the job's setup."
    elif finding.is_lasting:
        cause = "The cause is unknown: it may be this change or an earlier one."
    else:
        cause = "The cause is unknown, and it may not happen again."
    acceptance = "The increase is accepted." if finding.accepted else ""
    if finding.status == "fail" and finding.is_from_this_change:
        increase = "An increase" if finding.price_ratio is None else "A price increase"
        acceptance = f"{increase} of this size fails the check until it is accepted."
    happened = sentences([finding.what_changed, cause, acceptance])
    if finding.kind != "diff" and len({run.run.series for run in report.runs}) > 1:  # a diff's text names its job
        happened = f"In {figures.job_name(finding.series)}: {happened}"
    return Point(happened, finding.what_it_costs, advice, finding.status if finding.is_new else "pass")


def _for_the_jobs_owner(advice: str) -> str:
    return f"Nothing in this pull request. For whoever owns the job: {advice[:1].lower()}{advice[1:]}"


def describe_drift(report: RunReport) -> str:
    """Gives nothing where a setup finding has the same rise, since its figure would differ."""
    drifts = [each for each in report.drift if each.ratio > 1] or report.drift
    if not drifts or any(each.needs_alert for each in report.setup):
        return ""
    first, job = drifts[0], figures.job_name(report.run.series)
    began = f"about {counted(first.runs_ago, 'run')} ago" + (f", on {first.since:%Y-%m-%d}" if first.since else "")
    sizes = listed([f"{figures.ratio_noun(each.metric)} {figures.format_change(each.ratio)}" for each in drifts])
    return f"Runs of {job} began to drift {'up' if first.ratio > 1 else 'down'} {began}: {sizes} on average."


def _drift_point(report: RunReport) -> Point:
    happened = describe_drift(report)
    if not any(each.is_new_rise for each in report.drift):
        return remark(happened)
    if report.run.pull_request:
        return Point(f"{happened} {_NOT_THE_CAUSE}", to_do=_for_the_jobs_owner(DRIFT_ADVICE))
    return Point(happened, to_do=DRIFT_ADVICE)


def _suite_point(result: SuiteResult) -> Point:
    runs, job = counted(result.runs, "run"), figures.job_name(result.series)
    if result.success:
        point = Point(f"Taken together, these {runs} passed less often than earlier runs of {job}.")
        point = point._replace(to_do="Look at the runs that did not pass.")
    else:
        point = Point(
            f"These {runs} are judged together, as a suite. They are clearly above earlier runs of {job}.",
            to_do=READ_THE_LOG,
        )
        point = with_main_cause(point, result.explanation)
    return point._replace(status=result.status, to_do="" if result.accepted else point.to_do)


def _budget_point(finding: BudgetFinding) -> Point:
    if finding.kind == "pull_request":
        if finding.status != "fail":
            return Point(cost=finding.text)
        to_do = "The money is spent, so this fails until it is accepted or the budget is raised."
        return Point("A guard starts no more agents on this pull request.", finding.text, to_do, "fail")
    if finding.is_spent:
        to_do = WAIT_OR_RAISE_BUDGET
    else:
        to_do = "Tell whoever owns the budget. `ci-bench savings` shows where to spend less."
    return Point(cost=finding.text, to_do=to_do, status=finding.status)


# What it costs


def _describe_cost(report: Report) -> str:
    if len(report.runs) < 2:
        return "".join(map(run_cost, report.runs))
    runs = [each.run for each in report.runs]
    usd = sum(run.known_part("cost_usd") or 0 for run in runs)
    is_lower_bound = any(run.is_lower_bound or run.value("cost_usd") is None for run in runs)
    subject = f"The {len(runs):,} runs{of_job(runs[0].series) if len({run.series for run in runs}) == 1 else ''}"
    if is_lower_bound and not usd:
        return f"{subject} have no known cost."
    return f"{subject} cost {'at least ' if is_lower_bound else ''}{format_usd(usd)} in all."


def _pull_request_total(report: Report) -> str:
    """States the pull request's spend, unless that would only repeat its runs' cost or its budget."""
    spend = report.runs[0].pull_request if report.runs else None
    if spend is None or spend.runs <= len(report.runs) or any(each.kind == "pull_request" for each in report.budgets):
        return ""
    amount = f"at least {format_usd(spend.usd)}" if spend.is_lower_bound else format_usd(spend.usd)
    return f"This pull request has cost {amount} in all, over {counted(spend.runs, 'run')}."


# What to do


def _last_step(report: Report, how_to_accept: str | None) -> str:
    """Says how to get past a failure. `how_to_accept` is None where there is no pull request to accept it on."""
    if report.status != "fail":
        return ONLY_A_WARNING if report.status == "warn" else ""
    steps = [_STRICT] if any(map(_fails_only_by_strict, report.runs)) else []
    if has_hard_failure(report):
        worst = min(report.runs, key=hardest_first)
        if worst.run.guard_stop:
            steps.append(stop_advice(worst.run.guard_stop, how_to_accept))
        elif worst.is_over_cap:
            steps.append(RAISE_CAP)
    elif has_failed_rise(report) or is_over_budget(report):
        steps.append(how_to_accept or _how_to_accept_without_pull_request(report))
    elif not steps:  # as when a suite has too few runs
        steps.append(_STRICT)
    return sentences([*steps, NOT_ENFORCED if how_to_accept == NOT_ENFORCED else ""])


def _fails_only_by_strict(run: RunReport) -> bool:
    is_over_limit = any(result.over_limit and result.status == "fail" for result in run.metrics.values())
    has_other_reason = is_over_limit or run.run.was_stopped_by_guard or any(each.status == "fail" for each in run.setup)
    return run.status == "fail" and not has_other_reason


def _how_to_accept_without_pull_request(report: Report) -> str:
    if any(each.status == "fail" and not each.is_from_this_change for each in all_setup_findings(report)):
        return "If this is intended, wait: it stops failing once three saved runs have the new setup."
    return "If this is the new normal, set `baseline.since` in `thresholds.yaml` to start a new baseline."
