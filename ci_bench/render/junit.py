"""A Report as JUnit XML: a suite for each run and a case for each metric."""

from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite, to_xml_report_string

from ci_bench import units
from ci_bench.escape import clean
from ci_bench.judging.verdict import suite_sentence
from ci_bench.model.series import DEFAULT_SERIES
from ci_bench.render import wording
from ci_bench.report import MetricResult, Report, RunReport, SuiteResult

# What Jenkins' junit-10.xsd allows, of the attributes that junit-xml writes.
_NOT_ALLOWED = {"testsuites": ("disabled", "skipped"), "testsuite": ("disabled",)}


def junit(report: Report) -> bytes:
    suites = [_run_suite(run, len(report.runs) > 1) for run in report.runs]
    if report.suite:
        suites.append(TestSuite("ci-bench suite", list(map(_experiment_case, report.suite))))
    return _document(suites)


def error(message: str) -> bytes:
    case = TestCase("judge", "ci-bench")
    case.add_error_info(clean(message, 2000))
    return _document([TestSuite("ci-bench", [case])])


def _document(suites: list[TestSuite]) -> bytes:
    root = ElementTree.fromstring(to_xml_report_string(suites, False, "utf-8"))
    for element in root.iter():
        for name in _NOT_ALLOWED.get(element.tag, ()):
            element.attrib.pop(name, None)
        if "time" in element.attrib:
            element.set("time", f"{float(element.attrib['time']):.3f}")
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document


def _run_suite(report: RunReport, one_of_several: bool) -> TestSuite:
    """Names stay the same from build to build where they can, so that a CI server can follow each case."""
    run = report.run
    name = clean(" ".join([run.series or DEFAULT_SERIES, *([run.task or run.id] if one_of_several else [])]), 300)
    cases = [_metric_case(report, metric, result, f"ci-bench.{name}") for metric, result in report.metrics.items()]
    if run.broke_off:
        cases.append(TestCase("agent run", f"ci-bench.{name}"))
        only_failure = report.status == "fail" and not any(case.is_failure() for case in cases)
        (cases[-1].add_failure_info if only_failure else cases[-1].add_skipped_info)(report.verdict)
    lines = [
        report.verdict,
        wording.headline(report),
        *wording.why(report),
        *wording.context(report),
        wording.footer(report),
    ]
    properties = {
        "id": clean(run.id, 300),
        "status": report.status,
        "verdict": report.verdict,
        "method": report.baseline.method,
    }
    return TestSuite(name, cases, properties=properties, stdout="\n".join(map(str, lines)))


def _metric_case(report: RunReport, metric: str, result: MetricResult, classname: str) -> TestCase:
    label = wording.label(result, report.baseline.min_runs)
    said = f"{units.title(metric)} {units.figure(metric, result.value, 'unknown')}: {label}"
    cells = zip(wording.COLUMNS[1:], wording.row(metric, result, report.baseline.min_runs)[1:], strict=True)
    why = wording.why(report) if metric == "cost_usd" else []
    details = "\n".join([report.verdict, *(f"{column}: {cell}" for column, cell in cells), *map(str, why)])
    case = TestCase(metric, classname, stdout=None if result.status == "fail" else details)
    if result.status == "fail":
        limit = "" if result.limit is None else f" (limit {units.figure(metric, result.limit)})"
        case.add_failure_info(said + limit, details, result.reason)
    elif result.label is None:
        case.add_skipped_info(said)
    return case


def _experiment_case(result: SuiteResult) -> TestCase:
    sentence = suite_sentence(result)
    case = TestCase(result.metric, f"ci-bench.{clean(result.series or DEFAULT_SERIES, 300)} suite", stdout=sentence)
    if result.status == "fail":
        case.add_failure_info(sentence, "\n".join(map(str, wording.why(result))), "suite")
    elif result.status == "learning":
        case.add_skipped_info(sentence)
    return case
