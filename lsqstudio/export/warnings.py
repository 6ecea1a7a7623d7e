"""The serious findings of a fit, in the forms in which exports carry them."""

from collections import defaultdict
from collections.abc import Iterable

from lsqstudio.analysis.global_fit import GlobalFitResult
from lsqstudio.analysis.result import FitResult
from lsqstudio.formatting import format_list, sanitize_line
from lsqstudio.tables.writer import Sheet

WARNING_COLUMN = "warning"


def list_warnings(result: FitResult) -> list[str]:
    """Return the full text of each serious finding, and of a rejected sharing test."""
    findings = [str(finding) for finding in result.serious_findings]
    return [*findings, *list_sharing_warnings(result)]


def list_sharing_warnings(result: FitResult | None) -> list[str]:
    if isinstance(result, GlobalFitResult) and result.sharing.supported is False:
        return [result.sharing.conclusion]
    return []


def list_labeled_warnings(result: FitResult) -> list[str]:
    """Return one line for each warning. Each ends in a period, as a comment line must."""
    return [f"Warning: {sanitize_line(text).removesuffix('.')}." for text in list_warnings(result)]


def list_batch_warnings(results: Iterable[tuple[str, FitResult]]) -> list[str]:
    """Return each distinct serious headline once, after the names of the series that have it."""
    names_by_headline: defaultdict[str, list[str]] = defaultdict(list)
    sharing_warnings: list[str] = []
    for name, result in results:
        sharing_warnings = sharing_warnings or list_sharing_warnings(result)
        for finding in result.serious_findings:
            names_by_headline[finding.headline].append(name)
    lines = [f"{format_list(names)}: {text}" for text, names in names_by_headline.items()]
    return [*lines, *sharing_warnings]


def append_warning_column(sheet: Sheet, warnings: list[str]) -> Sheet:
    """Add a last column with all `warnings` in its first row. Without any, return `sheet`."""
    if not (warnings and len(sheet)):
        return sheet
    cells = [sanitize_line(" ".join(warnings)), *[""] * (len(sheet) - 1)]
    return Sheet([*sheet.columns, (WARNING_COLUMN, cells)])
