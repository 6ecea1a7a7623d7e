"""Seeded k-fold cross-validation of a strength, count or degree, and the ranges to search.

Under the squared loss each fold is reduced to its R factor once, so that neither training nor
scoring makes another pass over the rows. Under another loss, many rows are reduced likewise by a
second-order expansion.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.solver.data import MAX_MAGNITUDE
from lsqstudio.solver.design import Design
from lsqstudio.solver.linalg import QRFactorization
from lsqstudio.solver.losses import Loss, Observations
from lsqstudio.solver.minimize import LinearObjective, minimize_objective
from lsqstudio.solver.newton_folds import (
    build_training_factors,
    compute_mean_losses,
    factorize_leading_columns,
)
from lsqstudio.solver.optimize.active_set import solve_regularized_least_squares
from lsqstudio.solver.options import FitOptions
from lsqstudio.solver.penalties import Penalty, ShrinkagePenalty
from lsqstudio.solver.problem import Problem, ValidationCurve
from lsqstudio.solver.regularizer import PenaltyTerms, Regularizer, solve_penalty_paths
from lsqstudio.solver.sampling import estimate_robust_scale, sample_row_indices
from lsqstudio.typing import Floats, Indices

_MAX_REFITTED_ROWS = 10_000
"""With more rows, a loss other than the squared is not minimized again for every candidate."""
_MAX_PERMUTED_ROWS = 20_000
"""More rows repeat the partition of this many, which keeps each fold's rows in memory order."""
_MAX_STACKED_ELEMENTS = 20_000
"""Folds are solved together only while the overhead of a call outweighs its arithmetic."""
_RANGE_SAMPLE_ROWS = 2000
_STRENGTH_COUNT = 57
_NONQUADRATIC_STRENGTH_COUNT = 22
"""A coarser grid, since each strength takes an iterative fit."""

RFactorSource = Callable[[], Floats]
"""Returns `Design.unweighted_r_factor` for the training rows. Lazy, since it may need a pass."""


def assign_folds(row_count: int, fold_count: int, seed: int) -> list[Indices]:
    """Partition the rows at random into folds of equal size, with at least one row each."""
    order, folds = _order_rows_by_fold(row_count, fold_count, seed)
    return [order[fold] for fold in folds]


def _order_rows_by_fold(row_count: int, fold_count: int, seed: int) -> tuple[Indices, list[slice]]:
    """Return a permutation of the rows, and each fold's slice of it."""
    if row_count < 3:
        raise FitError(
            f"Cross-validation needs at least 3 points, not {row_count}. Set the value explicitly."
        )
    fold_count = min(fold_count, row_count)
    rng, period = np.random.default_rng(seed), _MAX_PERMUTED_ROWS // fold_count * fold_count
    tiled_count = row_count - row_count % period if 0 < period < row_count else 0
    remainder = tiled_count + rng.permutation(row_count - tiled_count)
    patterns = np.sort(rng.permutation(period if tiled_count else 0).reshape(fold_count, -1))
    tile_starts = np.arange(0, tiled_count, period or 1)[:, None]
    order, folds, start = np.empty(row_count, dtype=np.intp), [], 0
    for fold, pattern in enumerate(patterns):
        middle, rest = start + tile_starts.size * len(pattern), remainder[fold::fold_count]
        np.add(
            tile_starts, pattern, out=order[start:middle].reshape(len(tile_starts), len(pattern))
        )
        order[middle : middle + len(rest)] = rest
        folds.append(slice(start, start := middle + len(rest)))
    return order, folds


def assign_fold_labels(row_count: int, fold_count: int, seed: int) -> Indices:
    """Return a random fold number for each row, for assessing a finished fit.

    The partition differs from that of `assign_folds`, which may have tuned the same fit.
    """
    return np.random.default_rng(seed).permutation(row_count) % fold_count


def _get_fold_designs(design: Design, options: FitOptions) -> list[Design]:
    key = options.folds, options.seed
    if key not in design.fold_cache:
        design.fold_cache.clear()
        order, folds = _order_rows_by_fold(len(design), *key)
        design.fold_cache[key] = list(map(design.take_rows(order).take_rows, folds))
    return design.fold_cache[key]


@dataclass(frozen=True, eq=False)
class PathSolver:
    """Solves a linear problem for a sequence of penalty values, on all rows or on each fold."""

    design: Design
    build_terms: Callable[[RFactorSource], PenaltyTerms]
    """Standardizes the terms on the training rows."""
    add_constraints: Callable[[Regularizer], Regularizer] | None
    """Adds the constraints and the roughness penalty. None if there are neither."""
    parent: "PathSolver | None" = None
    """Its leading columns are those of `design`, so that the factors of its folds can be reused."""
    _training_cache: dict[tuple[int, int], QRFactorization] = field(
        default_factory=dict, init=False
    )
    """By fold and number of columns. Splines of every smoothness have the same columns."""
    _factor_cache: dict[Loss, list[Floats] | None] = field(default_factory=dict, init=False)

    def build_regularizer(self, terms: PenaltyTerms, penalty: Penalty) -> Regularizer:
        regularizer = terms.build_regularizer(penalty)
        return regularizer if self.add_constraints is None else self.add_constraints(regularizer)

    def build_full_data_terms(self) -> PenaltyTerms:
        return self.build_terms(lambda: self.design.unweighted_r_factor)

    def solve_path(self, loss: Loss, penalty: Penalty, candidates: Floats) -> Floats:
        """Return a row of theta for each candidate value of `penalty`, on all rows."""
        design = self.design
        terms = self.build_full_data_terms()
        if loss.is_quadratic:
            return next(self._iter_reduced_paths([(terms, design.qr)], loss, penalty, candidates))
        training = design.subsample(_MAX_REFITTED_ROWS)
        return self._solve_by_warm_starts(training, terms, loss, penalty, candidates)

    def score_folds(
        self, loss: Loss, penalty: Penalty, candidates: Floats, options: FitOptions
    ) -> Floats:
        """Return the held-out loss, with shape (folds, candidates)."""
        iter_scores = self._iter_qr_scores
        if not loss.is_quadratic:
            is_large = len(self.design) > _MAX_REFITTED_ROWS
            iter_scores = self._iter_newton_scores if is_large else self._iter_row_scores
        scores = np.array(list(iter_scores(loss, penalty, candidates, options)))
        return np.where(np.isnan(scores), np.inf, scores)

    def _iter_qr_scores(
        self, loss: Loss, penalty: Penalty, candidates: Floats, options: FitOptions
    ) -> Iterator[Floats]:
        design, size = self.design, len(self.design.origin)
        parent_design = (self.parent or self).design
        folds = _get_fold_designs(parent_design, options)
        parent_design.factorize_from_parts(folds)
        cache = (self.parent or self)._training_cache
        is_cached = self.add_constraints is not None and size == len(parent_design.origin)

        def reduce_training_rows(test: Design) -> tuple[PenaltyTerms, QRFactorization]:
            training = [fold for fold in folds if fold is not test]
            terms = self.build_terms(partial(_stack_unweighted_r_factors, training, size))
            if (qr := cache.get((id(test), size))) is None:
                weight = sum(fold.total_weight for fold in training)
                stacked = np.vstack([fold.r_factor for fold in training])
                qr = factorize_leading_columns(stacked, weight, design)
            if is_cached:
                cache[id(test), size] = qr
            return terms, qr

        paths = self._iter_reduced_paths(
            map(reduce_training_rows, folds), loss, penalty, candidates
        )
        for test, thetas in zip(folds, paths, strict=True):
            steps = thetas - design.origin
            residuals = test.r_factor[:, -1] - steps @ test.r_factor[:, :size].T
            yield np.square(residuals).sum(axis=1) * len(folds) / (2 * design.total_weight)

    def _iter_newton_scores(
        self, loss: Loss, penalty: Penalty, candidates: Floats, options: FitOptions
    ) -> Iterator[Floats]:
        parent, design = self.parent or self, self.design
        factors = parent._get_training_factors(loss, penalty, candidates[-1], options)
        if factors is None:
            yield from self._iter_row_scores(loss, penalty, candidates, options)
            return
        terms = self.build_full_data_terms()
        problems = ((terms, factorize_leading_columns(each, 1.0, design)) for each in factors)
        paths = self._iter_reduced_paths(problems, loss, penalty, candidates)
        for fold, thetas in zip(_get_fold_designs(parent.design, options), paths, strict=True):
            test = replace(fold, evaluate_columns=design.evaluate_columns, origin=design.origin)
            yield compute_mean_losses(test, loss, thetas)

    def _get_training_factors(
        self, loss: Loss, penalty: Penalty, candidate: float, options: FitOptions
    ) -> list[Floats] | None:
        """Expand `loss` at the fit to all rows, with `candidate` as the value of `penalty`."""
        if loss not in self._factor_cache:
            if penalty.hyperparameters:
                penalty = penalty.with_primary_hyperparameter(candidate)
            regularizer = self.build_regularizer(self.build_full_data_terms(), penalty)
            objective = LinearObjective(regularizer, options.seed, self.design)
            theta = regularizer.compute_theta(minimize_objective(objective, loss).iterate.u)
            folds = _get_fold_designs(self.design, options)
            self._factor_cache[loss] = build_training_factors(self.design, folds, loss, theta)
        return self._factor_cache[loss]

    def _iter_row_scores(
        self, loss: Loss, penalty: Penalty, candidates: Floats, options: FitOptions
    ) -> Iterator[Floats]:
        design, size = self.design, len(self.design.origin)
        for test_rows in assign_folds(len(design), options.folds, options.seed):
            training = design.take_rows(np.delete(np.arange(len(design)), test_rows))
            test = design.take_rows(test_rows)
            terms = self.build_terms(partial(_stack_unweighted_r_factors, [training], size))
            thetas = self._solve_by_warm_starts(training, terms, loss, penalty, candidates)
            yield np.array([test.compute_loss(loss, theta) for theta in thetas])

    def _iter_reduced_paths(
        self,
        problems: Iterable[tuple[PenaltyTerms, QRFactorization]],
        loss: Loss,
        penalty: Penalty,
        candidates: Floats,
    ) -> Iterator[Floats]:
        """Yield each problem's thetas, by the penalty's path algorithm if it applies."""
        remaining = iter(problems)
        batch_size = max(1, _MAX_STACKED_ELEMENTS // len(self.design.origin) ** 2)
        while batch := list(islice(remaining, batch_size)):
            paths = (
                None if self.add_constraints else solve_penalty_paths(batch, penalty, candidates)
            )
            for index, (terms, qr) in enumerate(batch):
                if paths:
                    yield terms.compute_theta(paths[index])
                else:
                    yield self._solve_by_warm_starts(qr, terms, loss, penalty, candidates)

    def _solve_by_warm_starts(
        self,
        training: Design | QRFactorization,
        terms: PenaltyTerms,
        loss: Loss,
        penalty: Penalty,
        candidates: Floats,
    ) -> Floats:
        thetas, iterate = [], None
        for candidate in candidates:
            checkpoint()
            if penalty.hyperparameters:
                penalty = penalty.with_primary_hyperparameter(candidate)
            regularizer = self.build_regularizer(terms, penalty)
            if isinstance(training, QRFactorization):
                iterate = solve_regularized_least_squares(training, regularizer, iterate)
            else:
                iterate = LinearObjective(regularizer, 0, training).minimize_locally(loss, iterate)
            thetas.append(regularizer.compute_theta(iterate.u))
        return np.array(thetas)


def _stack_unweighted_r_factors(designs: list[Design], column_count: int) -> Floats:
    return np.vstack([design.unweighted_r_factor[:, : column_count + 1] for design in designs])


def select_candidate(candidates: Floats, fold_scores: Floats, rule: str) -> ValidationCurve:
    """Apply `rule` ("min" or "1se") to candidates ordered from simplest to most flexible."""
    with np.errstate(all="ignore"):
        scores = fold_scores.mean(axis=0)
        standard_errors = fold_scores.std(axis=0, ddof=1) / np.sqrt(len(fold_scores))
    best = int(scores.argmin())
    if not np.isfinite(scores[best]):
        raise FitError("Cross-validation gave no finite loss. Set the value explicitly.")
    # Among exact fits, rounding error must not favor the more flexible.
    tolerance = 1e-9 * abs(scores[best]) + 1e-14 * np.nan_to_num(abs(scores[0]), posinf=0)
    max_score = scores[best] + tolerance + (standard_errors[best] if rule == "1se" else 0)
    selected = float(candidates[(scores <= max_score).argmax()])
    return ValidationCurve(candidates, scores, standard_errors, selected)


def compute_threshold_range(problem: Problem) -> tuple[float, float]:
    """Return thresholds from well below any likely noise to beyond the spread of y."""
    scale = estimate_robust_scale(_compute_null_residuals(problem)[0])
    return scale * 1e-3, scale * 10


def compute_strength_range(problem: Problem, b_scale: float | None = None) -> tuple[float, float]:
    """Return strengths from no visible effect to a constant curve.

    `b_scale` is the typical penalized coefficient, by default the standard deviation of y.
    """
    r, observations = _compute_null_residuals(problem)
    loss = problem.loss
    if loss.primary_hyperparameter is None:
        loss = loss.with_primary_hyperparameter(estimate_robust_scale(r))
    b_scale = b_scale or float(np.std(observations.y)) or estimate_robust_scale(observations.y)
    null_loss = float(abs(loss.evaluate(r, observations) - loss.evaluate(0 * r, observations)))
    if not 0 < null_loss < np.inf:
        null_loss = estimate_robust_scale(r)
    assert isinstance(problem.penalty, ShrinkagePenalty)
    # The coefficients of a degenerate fit can make a strength underflow or overflow.
    b_scale = min(max(b_scale, 1 / MAX_MAGNITUDE), MAX_MAGNITUDE)
    return problem.penalty.compute_strength_range(2 * null_loss / b_scale, b_scale)


def list_penalty_candidates(
    problem: Problem, term_count: int, b_scale: float | None = None
) -> Floats:
    """Return the strengths or counts to try, from the simplest fit to the most flexible."""
    if not problem.penalty.is_shrinkage:
        return np.arange(term_count + 1.0)
    low, high = compute_strength_range(problem, b_scale)
    count = _STRENGTH_COUNT if problem.loss.is_quadratic else _NONQUADRATIC_STRENGTH_COUNT
    return np.geomspace(high, low, count)


def _compute_null_residuals(problem: Problem) -> tuple[Floats, Observations]:
    """Return the scaled residuals about the mean of y, for a subsample of the rows."""
    rows = sample_row_indices(len(problem.data), _RANGE_SAMPLE_ROWS)
    observations = problem.observations.take_rows(rows)
    return (observations.y - observations.y.mean()) / observations.sigma, observations
