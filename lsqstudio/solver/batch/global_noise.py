"""Minimization of a global problem while the parameters of its noise are estimated.

An automatic threshold, weights in the fitted value, the variance of each series and an AR(1)
coefficient are each iterated to a fixed point: estimated, and then held constant in a minimization.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lsqstudio.solver.batch.block_stack import SeriesBlock
from lsqstudio.solver.batch.global_problem import GlobalIterate, GlobalProblem
from lsqstudio.solver.losses import ThresholdedLoss, parse_loss
from lsqstudio.solver.noise import AR1Correlation
from lsqstudio.solver.problem import Problem
from lsqstudio.solver.reweighting import Reweighting
from lsqstudio.solver.sampling import compute_median_absolute, estimate_robust_scale
from lsqstudio.typing import Floats

_MAX_ROUNDS = 100
_TOLERANCE = 1e-6
"""The relative change of a threshold or a weight at which it has converged."""
_CORRELATION_TOLERANCE = 1e-3
_MAX_CORRELATION = 0.99
_MAX_WEIGHT_RATIO = 1e12
"""A series that lies exactly on its curve would otherwise get an infinite weight."""


def uses_variance_weights(problem: Problem) -> bool:
    """Return whether the option applies: under least squares, with an estimated scale."""
    is_estimated = problem.loss.is_quadratic and not problem.noise.has_known_scale
    return problem.options.variance_weights and is_estimated


def minimize_with_estimated_noise(
    problem: GlobalProblem, values: Floats
) -> tuple[GlobalProblem, GlobalIterate]:
    """Return `problem` with its noise parameters filled in, and its minimum near `values`."""
    problem, iterate = _minimize_with_fixed_weighting(problem, values)
    if not any(block.problem.data.fitted_weighting for block in problem.blocks):
        return problem, iterate
    reweightings = [Reweighting(block.problem.data) for block in problem.blocks]
    for _ in range(_MAX_ROUNDS if np.isfinite(iterate.total_cost) else 0):
        triples = list(zip(problem.blocks, reweightings, iterate.values, strict=True))
        is_settled = [
            each.update(block.build_curve(row).predict(each.data.x)) for block, each, row in triples
        ]
        if all(is_settled):
            return problem, iterate
        blocks = [block.replace_problem(data=each.data) for block, each, _ in triples]
        problem, iterate = _minimize_with_fixed_weighting(
            problem.with_blocks(blocks), iterate.values
        )
    return problem, iterate._replace(is_converged=False)


def _minimize_with_fixed_weighting(
    problem: GlobalProblem, values: Floats
) -> tuple[GlobalProblem, GlobalIterate]:
    first = problem.blocks[0].problem
    if (loss := _get_automatic_loss(first)) is not None:
        return _minimize_with_automatic_threshold(problem, loss, values)
    iterate, unweighted = problem.minimize_in_stages(values), problem.blocks
    weights = np.ones(len(unweighted))
    for _ in range(_MAX_ROUNDS):
        blocks, is_changed = problem.blocks, False
        if uses_variance_weights(first) and np.isfinite(iterate.total_cost):
            previous, weights = weights, _update_variance_weights(problem, iterate, weights)
            is_changed = not np.allclose(weights, previous, rtol=_TOLERANCE, atol=0)
            blocks = list(map(_apply_weight, blocks, unweighted, weights))
        if first.noise.has_estimated_correlation and 0 < iterate.total_cost < np.inf:
            rho = _estimate_correlation(problem, blocks, iterate.values)
            is_changed |= abs(rho - _get_correlation(blocks[0])) > _CORRELATION_TOLERANCE
            blocks = _apply_correlation(blocks, rho)
        if not is_changed:
            return problem, iterate
        problem = problem.with_blocks(blocks)
        iterate = problem.minimize_in_stages(iterate.values)
    return problem, iterate._replace(is_converged=False)


def pool_noise_parameters(problem: GlobalProblem, values: Floats) -> GlobalProblem:
    """Replace the thresholds or correlations of the separate fits by one common value."""
    first = problem.blocks[0].problem
    if (loss := _get_automatic_loss(first)) is not None:
        threshold = _estimate_threshold(problem, loss.get_pilot_loss(), values)
        return problem.with_loss(loss.with_primary_hyperparameter(threshold))
    if first.noise.has_estimated_correlation:
        rho = float(np.median([_get_correlation(block) for block in problem.blocks]))
        return problem.with_blocks(_apply_correlation(problem.blocks, rho))
    return problem


def _get_automatic_loss(problem: Problem) -> ThresholdedLoss | None:
    loss = parse_loss(problem.options.loss)
    if isinstance(loss, ThresholdedLoss) and loss.primary_hyperparameter is None:
        return loss
    return None


def _estimate_threshold(problem: GlobalProblem, loss: ThresholdedLoss, values: Floats) -> float:
    stack, roles = problem.stack, problem.parameter_map
    y = stack.observations.y / stack.observations.sigma
    floor = 1e-9 * estimate_robust_scale(y) + 1e-13 * compute_median_absolute(y)
    parameter_count = int(roles.is_shared.sum() + len(values) * roles.is_local.sum())
    weight = stack.weight if np.ndim(stack.weight) else None
    r = np.nan_to_num(problem.compute_residuals(values))
    return max(loss.estimate_threshold(r, weight, parameter_count), floor)


def _minimize_with_automatic_threshold(
    problem: GlobalProblem, loss: ThresholdedLoss, values: Floats
) -> tuple[GlobalProblem, GlobalIterate]:
    pilot = loss.get_pilot_loss()
    threshold = _estimate_threshold(problem, pilot, values)
    step_length, last_error = 1.0, 0.0
    for _ in range(_MAX_ROUNDS):
        pilot_problem = problem.with_loss(pilot.with_primary_hyperparameter(threshold))
        values = pilot_problem.minimize_in_stages(values).values
        error = _estimate_threshold(problem, pilot, values) - threshold
        if is_converged := abs(step_length * error) <= _TOLERANCE * threshold:
            break
        step_length *= 0.5 if error * last_error < 0 else 1.0  # A median can make it cycle.
        threshold, last_error = threshold + step_length * error, error
    threshold *= loss.tuning_constant / pilot.tuning_constant
    problem = problem.with_loss(loss.with_primary_hyperparameter(threshold))
    iterate = problem.minimize_in_stages(values)
    return problem, iterate._replace(is_converged=iterate.is_converged and is_converged)


def _update_variance_weights(
    problem: GlobalProblem, iterate: GlobalIterate, weights: Floats
) -> Floats:
    """Return each series' inverse variance, relative to the pooled one."""
    dofs = problem.stack.row_counts - problem.factorize(iterate.jacobians).leverages
    sums = iterate.costs / weights
    if not (sums.sum() > 0 and dofs.sum() >= 1):
        return weights
    has_own_variance = problem.stack.row_counts - problem.parameter_map.is_free.sum() >= 1
    ratios = np.where(has_own_variance, sums / dofs / (sums.sum() / dofs.sum()), 1.0)
    return 1 / np.maximum(ratios, 1 / _MAX_WEIGHT_RATIO)


def _apply_weight(block: SeriesBlock, unweighted: SeriesBlock, weight: float) -> SeriesBlock:
    data = unweighted.problem.data
    row_weights = np.full(len(data), weight) if data.weight is None else weight * data.weight
    return block.replace_problem(data=replace(data, weight=row_weights))


def _get_correlation(block: SeriesBlock) -> float:
    correlation = block.problem.correlation
    return (correlation and correlation.rho) or 0.0


def _apply_correlation(blocks: Sequence[SeriesBlock], rho: float) -> list[SeriesBlock]:
    return [block.replace_problem(correlation=AR1Correlation(rho)) for block in blocks]


def _estimate_correlation(
    problem: GlobalProblem, blocks: Sequence[SeriesBlock], values: Floats
) -> float:
    """Maximize the restricted likelihood of one rho, in the linearization at `values`.

    The residuals' own autocorrelation is biased by each series' local parameters, however many
    series there are.
    """
    from scipy.optimize import minimize_scalar

    def compute_restricted_deviance(rho: float) -> float:
        trial = problem.with_blocks(_apply_correlation(blocks, rho))
        iterate = trial.evaluate(values)
        factorization = trial.factorize(iterate.jacobians)
        step = factorization.solve(iterate.residuals)
        rss = iterate.total_cost - iterate.predict_reductions(step).sum()
        noises = [block.problem.noise for block in trial.blocks]
        dof = trial.stack.row_counts.sum() - factorization.rank
        fit_term = rss if noises[0].has_known_scale else dof * np.log(max(rss, 1e-300))
        log_determinant = sum(noise.log_determinant for noise in noises)
        return float(fit_term + log_determinant + factorization.log_determinant)

    bounds, options = (-_MAX_CORRELATION, _MAX_CORRELATION), {"xatol": _CORRELATION_TOLERANCE / 10}
    return float(minimize_scalar(compute_restricted_deviance, bounds=bounds, options=options).x)
