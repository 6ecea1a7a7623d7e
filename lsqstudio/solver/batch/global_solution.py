"""The result of a global fit, and the validation of its shared parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_exact, format_list
from lsqstudio.solver.batch.block_factorization import BlockFactorization
from lsqstudio.solver.batch.global_problem import GlobalIterate, GlobalProblem
from lsqstudio.solver.constraints import require_parameters
from lsqstudio.solver.options import FitOptions
from lsqstudio.solver.problem import Curve, Problem, Solution
from lsqstudio.typing import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedSolution(Solution):
    """One series' part of a global fit.

    The other series act on the shared parameters as a quadratic penalty, so the rank and the loss
    surface of this solution are those of the global fit.
    """

    shared: tuple[str, ...]
    other_series_factor: Floats
    """[L, z], where the other series' loss is |z - L (theta - solution)|^2 / 2 plus a constant."""

    @property
    def fixed_options(self) -> FitOptions:
        """The options that reproduce this curve in a single fit, by fixing the shared values."""
        options, model, curve = self.problem.options, self.problem.model, self.curve
        if model.is_polynomial and curve.center:
            options = options.replace_fields(model=str(model.with_center(curve.center)))
        return fix_shared_values(self.problem.replace_fields(options=options), curve, self.shared)

    @property
    def quadratic_penalty_matrix(self) -> Floats:
        return self.other_series_factor[:, :-1]

    def compute_penalty(self, theta: Floats) -> Any:
        change = (theta - self.curve.theta) @ self.quadratic_penalty_matrix.T
        return (change * (change / 2 - self.other_series_factor[:, -1])).sum(axis=-1)


def fix_shared_values(problem: Problem, curve: Curve, shared: Sequence[str]) -> FitOptions:
    """Return options that fix `shared` as in `curve`, and the threshold or correlation."""
    options, params = problem.options, curve.params
    return options.replace_fields(
        fix=options.fix | {name: params[name] for name in shared},
        loss=str(problem.loss) if problem.loss.has_threshold else options.loss,
        correlation=str(problem.correlation or options.correlation),
    )


@dataclass(frozen=True, eq=False)
class GlobalSolution:
    """The minimum of a global problem."""

    problem: GlobalProblem
    """With its threshold, correlation and variance weights filled in."""
    iterate: GlobalIterate
    shared: tuple[str, ...]
    series_indices: Sequence[int]
    """The index of each block among the series that were given, some of which may have failed."""

    @property
    def point_count(self) -> int:
        return int(self.problem.stack.row_counts.sum())

    @cached_property
    def factorization(self) -> BlockFactorization:
        """Of the Jacobian under the weights of the last step."""
        return self.problem.factorize(self.iterate.jacobians)

    @cached_property
    def solutions(self) -> list[SharedSolution]:
        problem, iterate, shared = self.problem, self.iterate, self.shared
        series_count, roles = len(problem.blocks), problem.parameter_map
        verb = "is" if len(shared) == 1 else "are"
        notes = [f"{format_list(shared)} {verb} shared by {series_count} series."] if shared else []
        subsets = np.arange(series_count)[:, None]
        solutions = []
        for block, values, is_at_bound, jacobian, factor in zip(
            problem.blocks,
            iterate.values,
            problem.find_active_bounds(iterate),
            roles.compute_jacobian(iterate.values),
            self.factorization.compute_complement_factors(iterate.residuals, subsets),
            strict=True,
        ):
            curve = block.build_curve(values)
            theta_columns = factor[:, :-1] @ curve.theta_to_values[roles.is_shared]
            theta_factor = np.column_stack([theta_columns, factor[:, -1]])
            solution = SharedSolution(
                problem=block.problem.replace_fields(loss=problem.loss),
                curve=curve,
                free_directions=block.values_to_theta @ jacobian[:, roles.is_free & ~is_at_bound],
                theta_to_penalized=np.zeros((0, len(values))),
                names_at_bound=tuple(np.array(curve.names)[is_at_bound].tolist()),
                is_converged=iterate.is_converged,
                notes=(*notes, *_describe_center(curve)),
                shared=shared,
                other_series_factor=theta_factor / np.sqrt(block.problem.data.total_weight),
            )
            solutions.append(solution)
        return solutions


def _describe_center(curve: Curve) -> list[str]:
    noun, center = "coefficients" if curve.is_linear else "parameters", format_exact(curve.center)
    note = f"The {noun} are for x measured from {center}, as the equation shows."
    return [note] if curve.center else []


def resolve_shared_names(problem: Problem, requested: Sequence[str]) -> tuple[str, ...]:
    """Return the `requested` parameters that are not fixed, in the model's order.

    Raise `FitError` if one is unknown, or if `problem` does not support a global fit.
    """
    if reason := _find_sharing_incompatibility(problem) or problem.find_incompatibility():
        raise FitError(reason)
    names = problem.model.get_parameter_names(problem.data.predictor_count)
    require_parameters(list(requested), names)
    return tuple(name for name in names if name in requested and name not in problem.options.fix)


def _find_sharing_incompatibility(problem: Problem) -> str | None:
    model, penalty = problem.model, problem.penalty
    reasons = {
        f"{model.title} has no parameters that mean the same in every series": (
            not model.supports_sharing
        ),
        "an automatic degree may differ between the series. Set one": (
            model.is_polynomial and model.polynomial_degree is None
        ),
        f"a global fit takes no penalty. Turn {penalty.name} off": (
            penalty.primary_hyperparameter != 0
        ),
    }
    reason = next((reason for reason, applies in reasons.items() if applies), None)
    return reason and f"Nothing can be shared: {reason}."
