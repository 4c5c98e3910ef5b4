"""Renders a Report as JUnit XML: a suite for each run, and a case for each metric, setup finding and budget."""

from itertools import chain, count
from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite, to_xml_report_string

from ci_bench.check.output import tables, wording
from ci_bench.check.output.run_wording import describe_run, explain_cost
from ci_bench.check.output.verdict import suite_sentence
from ci_bench.check.report import BudgetFinding, MetricResult, Report, RunReport, SetupFinding, SuiteResult
from ci_bench.core import figures
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.text import clean

# Attributes that junit-xml writes and Jenkins' junit-10.xsd does not allow.
_FORBIDDEN_ATTRIBUTES = {"testsuites": ("disabled", "skipped"), "testsuite": ("disabled",)}


def junit(report: Report) -> bytes:
    suites = [_run_suite(run, name, report.notes) for run, name in zip(report.runs, _suite_names(report), strict=True)]
    if report.suite:
        suites.append(TestSuite("ci-bench suite", list(map(_suite_case, report.suite))))
    if report.budgets:
        suites.append(TestSuite("ci-bench budgets", list(map(_budget_case, report.budgets))))
    if report.setup or not report.runs:
        cases = [_setup_case(finding, "ci-bench", number) for number, finding in enumerate(report.setup, 1)]
        cases = cases or [TestCase("setup diff", "ci-bench", stdout=report.verdict)]
        suites.append(TestSuite("ci-bench", cases, stdout="\n".join(report.notes)))
    return to_xml(suites)


def error(message: str) -> bytes:
    case = TestCase("judge", "ci-bench")
    case.add_error_info(clean(message, 2000))
    return to_xml([TestSuite("ci-bench", [case])])


def to_xml(suites: list[TestSuite]) -> bytes:
    root = ElementTree.fromstring(to_xml_report_string(suites, False, "utf-8"))
    for element in root.iter():
        for name in _FORBIDDEN_ATTRIBUTES.get(element.tag, ()):
            element.attrib.pop(name, None)
        if "time" in element.attrib:
            element.set("time", f"{float(element.attrib['time']):.3f}")
    for skipped in root.iter("skipped"):  # some servers show only the text
        skipped.text = skipped.get("message")
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document


def _suite_names(report: Report) -> list[str]:
    """Names each run's suite, as in earlier builds where possible, so that a CI server can follow each case.

    The names are unique, because GitLab shows only one of several cases with the same name.
    """
    names: dict[str, None] = {}
    for each in report.runs:
        name = each.run.series or DEFAULT_SERIES
        if len(report.runs) > 1:
            name += f" {each.run.task or each.run.id}"
        name = clean(name, 300)
        candidates = chain([name], (f"{name} ({number})" for number in count(2)))
        names[next(candidate for candidate in candidates if candidate not in names)] = None
    return list(names)


def _run_suite(report: RunReport, name: str, shared_notes: list[str]) -> TestSuite:
    run, classname = report.run, f"ci-bench.{name}"
    cases = [_metric_case(report, metric, result, classname) for metric, result in report.metrics.items()]
    cases += [_setup_case(finding, classname) for finding in report.setup]
    if run.ended_early:
        cases.append(_agent_case(report, classname))
    message, drift = describe_run(report), wording.describe_drift(report)
    lines = [report.verdict, *message.paragraphs(), drift, *message.details, *shared_notes, tables.footer(report)]
    properties = {
        "id": clean(run.id, 300),
        "status": report.status,
        "verdict": report.verdict,
        "method": report.baseline.method,
    }
    return TestSuite(name, cases, properties=properties, stdout="\n".join(filter(None, lines)))


def _agent_case(report: RunReport, classname: str) -> TestCase:
    """Reports a run that ended early. It fails if the guard stopped it, or if no other case shows the failure."""
    case = TestCase("agent run", classname)
    statuses = [each.status for each in report.metrics.values()] + [each.status for each in report.setup]
    if report.run.was_stopped_by_guard or (report.status == "fail" and "fail" not in statuses):
        case.add_failure_info(report.verdict)
    else:
        case.add_skipped_info(report.verdict)
    return case


def _metric_case(report: RunReport, metric: str, result: MetricResult, classname: str) -> TestCase:
    min_runs = report.baseline.min_runs
    value = "unknown" if result.value is None else figures.format_in_prose(metric, result.value)
    message = f"{figures.title(metric)} {value}: {tables.metric_label(result, min_runs)}"
    cells = zip(tables.COLUMNS[1:], tables.metric_row(metric, result, min_runs)[1:], strict=True)
    details = [report.verdict, *(f"{column}: {cell}" for column, cell in cells)]
    if metric == "cost_usd":
        details += map(str, explain_cost(report.explanation, report.setup))

    case = TestCase(metric, classname)
    if result.status == "fail":
        if result.limit is not None:
            message += f" (limit {figures.format_in_prose(metric, result.limit)})"
        case.add_failure_info(message, "\n".join(details), result.reason)
        return case
    case.stdout = "\n".join(details)
    if result.label is None:
        case.add_skipped_info(message)
    return case


def _setup_case(finding: SetupFinding, classname: str, number: int = 1) -> TestCase:
    """`number` makes the names unique where several jobs have a finding of one kind."""
    case = TestCase(f"setup {finding.kind}" + (f" {number}" if number > 1 else ""), classname)
    if finding.status == "fail":
        case.add_failure_info(finding.text, finding.text_with_advice, "setup")
    else:
        case.stdout = finding.text_with_advice
    return case


def _budget_case(finding: BudgetFinding) -> TestCase:
    classname = f"ci-bench.{clean(finding.series, 300)}" if finding.series else "ci-bench"
    case = TestCase(f"budget {finding.kind}", classname, stdout=finding.text)
    if finding.status == "fail":
        case.add_failure_info(finding.text, failure_type="budget")
    return case


def _suite_case(result: SuiteResult) -> TestCase:
    sentence = suite_sentence(result)
    case = TestCase(result.metric, f"ci-bench.{clean(result.series or DEFAULT_SERIES, 300)} suite", stdout=sentence)
    if result.status == "fail":
        case.add_failure_info(sentence, "\n".join(map(str, explain_cost(result.explanation))), "suite")
    elif result.status == "learning":
        case.add_skipped_info(sentence)
    return case
