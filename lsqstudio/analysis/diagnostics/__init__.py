"""Diagnostic checks of a fit. Each reports a `Finding`, with remedies that can be applied."""

from collections.abc import Sequence

from lsqstudio.analysis.diagnostics.counts import check_valid_range
from lsqstudio.analysis.diagnostics.equivalent_answers import check_equivalent_answers
from lsqstudio.analysis.diagnostics.finding import Finding, Remedy
from lsqstudio.analysis.diagnostics.loss import check_loss
from lsqstudio.analysis.diagnostics.parameters import check_parameters
from lsqstudio.analysis.diagnostics.poles import check_poles
from lsqstudio.analysis.diagnostics.residuals import check_residuals
from lsqstudio.analysis.diagnostics.weighting import check_weighting
from lsqstudio.analysis.diagnostics.x_scale import check_x_scale
from lsqstudio.analysis.uncertainty import Uncertainty
from lsqstudio.solver import Solution

__all__ = ["Finding", "Remedy", "collect_findings"]


def collect_findings(
    uncertainty: Uncertainty, r2: float | None, global_solutions: Sequence[Solution] = ()
) -> list[Finding]:
    """Run every check, and return the findings with the most severe first."""
    findings = [
        *check_x_scale(uncertainty.solution),
        *check_loss(uncertainty.solution),
        *check_poles(uncertainty.solution),
        *check_parameters(uncertainty, r2),
        *check_valid_range(uncertainty.solution),
        *check_weighting(uncertainty),
        *check_residuals(uncertainty),
    ]
    if any(finding.kind == "separation" for finding in findings):
        return [finding for finding in findings if finding.kind == "separation"]
    if not any(finding.kind in ("undetermined", "not_converged") for finding in findings):
        findings += check_equivalent_answers(uncertainty.solution, global_solutions)
    # A misspecified model often has several minima, and a better model removes both findings.
    # Likewise, most of the bias from weights in y goes with the outliers.
    consequences = {"pattern": "not_unique", "outliers": "bias"}
    secondary_kinds = {consequences.get(finding.kind) for finding in findings}
    return sorted(findings, key=lambda each: (not each.serious, each.kind in secondary_kinds))
