"""What the verdict says about a change in the set-up."""

from ci_bench.model.setup import SetupJudgement

NO_AGENT = "No agent ran"
_ROUNDS_TO_NOTHING = 0.005


def diff_verdict(findings: list[SetupJudgement], *, no_agent_ran: bool) -> str:
    """For a job that has no run."""
    failed = [each for each in findings if each.status == "fail"]
    accepted = [each for each in findings if each.accepted]
    if failed:
        return f"Outlier — {setup_clause(failed)}"
    if accepted:
        return f"Increase accepted — {setup_clause(accepted)}"
    if no_agent_ran and not findings:
        return NO_AGENT
    clause = setup_clause(findings) if findings else "no change to the set-up was found"
    return f"{NO_AGENT if no_agent_ran else 'Estimate'} — {clause}"


def setup_clause(findings: list[SetupJudgement]) -> str:
    """About the largest of the findings."""
    largest = max(findings, key=lambda each: each.change.ratio or 1)
    ratio = largest.change.ratio
    if ratio is None or abs(ratio - 1) < _ROUNDS_TO_NOTHING:
        if ratio is None or largest.status == "warn":
            return "this change alters the set-up, at an unknown cost"
        return "this change alters the set-up"
    if largest.blame != "this change":
        return f"the job's runs have become {ratio - 1:,.0%} dearer"
    return f"this change makes every run {abs(ratio - 1):,.0%} {'dearer' if ratio > 1 else 'cheaper'}"
