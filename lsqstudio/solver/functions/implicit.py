"""An implicit equation as a `ModelFunction`: its root in y that is nearest to the data.

Newton's method starts from the data. Where that fails, a bracket grows around them, and Newton's
method is safeguarded by bisection. The Jacobian follows from the implicit function theorem.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formula import Evaluator, Name, Node, differentiate, get_evaluator, get_name_set
from lsqstudio.formula.systems import ImplicitEquation
from lsqstudio.progress import checkpoint
from lsqstudio.solver.data import Data, get_predictor_columns
from lsqstudio.solver.model_function import Predictors
from lsqstudio.solver.search.global_search import find_global_minimum
from lsqstudio.solver.search.magnitudes import MagnitudeModel, sample_by_magnitude
from lsqstudio.solver.search.multistart import NumericalFunction, StartSampler
from lsqstudio.solver.search.structure import ParametricFormula
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats, Indices

_MAX_REFERENCE_ROWS = 2000
_NEWTON_ITERATIONS = 8
_MAX_SAFEGUARDED_ITERATIONS = 80
_STEP_TOLERANCE = 1e-11
"""Relative to y. Convergence is quadratic, so the error after such a step is roundoff."""
_BRACKET_DISTANCES = 3.0 ** np.arange(-6, 14)
"""As multiples of the magnitude of y."""

_Residual = Callable[[Floats, Indices | slice], list[Floats]]
"""Maps y on some elements to left - right and its derivative by y."""


@dataclass(frozen=True, eq=False)
class ImplicitFunction(NumericalFunction):
    equation: ImplicitEquation
    reference: SearchSample
    """Rows of the data, sorted by the first predictor, which select the branch."""

    @classmethod
    def from_data(cls, equation: ImplicitEquation, names: tuple[str, ...], data: Data) -> Self:
        rows = data.subsample(_MAX_REFERENCE_ROWS)
        sample = SearchSample(get_predictor_columns(rows.x), rows.y)
        sample = sample.select_rows(np.argsort(sample.abscissa, kind="stable"))
        unbounded = np.full(len(names), np.inf)
        return cls(names, -unbounded, unbounded, None, equation, sample)

    @property
    def relative_error(self) -> float:
        return 1e-14

    def evaluate(self, values: Floats, x: Predictors) -> Floats:
        variables = {**x, **self.bind_parameters(values)}
        guess = self._guess_response(x) + np.zeros((*values.shape[:-1], 1))
        guess, *columns = np.broadcast_arrays(guess, *variables.values())
        flat = {name: column.ravel() for name, column in zip(variables, columns, strict=True)}

        def compute_residual(y: Floats, elements: Indices | slice) -> list[Floats]:
            selected = {name: column[elements] for name, column in flat.items()}
            return list(np.broadcast_arrays(*self._residual_evaluator(selected | {"y": y})))

        with np.errstate(all="ignore"):
            scale = float(np.abs(self.reference.y).max()) or 1.0
            return _find_nearest_roots(compute_residual, guess.ravel(), scale).reshape(guess.shape)

    def fill_jacobian(self, out: Floats, values: Floats, x: Predictors) -> None:
        out[-1] = self.evaluate(values, x)
        variables = {**x, **self.bind_parameters(values), "y": out[-1]}
        slope, *partials = self._partials_evaluator(variables)
        with np.errstate(all="ignore"):
            for row, partial in zip(out, partials, strict=False):
                row[:] = -partial / slope
        np.nan_to_num(out[:-1], copy=False, posinf=0, neginf=0)

    def substitute(
        self,
        substitutions: Mapping[str, Node],
        names: tuple[str, ...],
        bounds: tuple[Floats, Floats],
    ) -> Self:
        equation = self.equation.substitute(substitutions)
        return replace(self, names=names, lower=bounds[0], upper=bounds[1], equation=equation)

    def create_start_sampler(self, sample: SearchSample, rng: np.random.Generator) -> StartSampler:
        return _ImplicitStartSampler(self, sample, rng)

    def describe_failure(self, values: Floats, x: Predictors) -> str:
        return f"{self.equation.statement} has no root in y"

    @cached_property
    def _residual_evaluator(self) -> Evaluator:
        residual = self.equation.left - self.equation.right
        return get_evaluator(residual, differentiate(residual, "y"))

    @cached_property
    def _partials_evaluator(self) -> Evaluator:
        residual = self.equation.left - self.equation.right
        return get_evaluator(*(differentiate(residual, name) for name in ("y", *self.names)))

    def _guess_response(self, x: Predictors) -> Floats:
        """Interpolate the data, or with several predictors take the nearest row."""
        reference = self.reference
        if len(x) == 1:
            return np.interp(next(iter(x.values())), reference.abscissa, reference.y)
        from scipy.spatial import KDTree

        known, points = (np.stack([*columns.values()], axis=-1) for columns in (reference.x, x))
        scales = np.where(np.ptp(known, axis=0) > 0, np.ptp(known, axis=0), 1)
        return reference.y[KDTree(known / scales).query(np.nan_to_num(points / scales))[1]]


def _find_nearest_roots(compute_residual: _Residual, guess: Floats, scale: float) -> Floats:
    """Return a root near each element of `guess`, or NaN."""
    y, is_contracting, last_size = (
        guess,
        np.ones(len(guess), dtype=bool),
        np.full(len(guess), np.inf),
    )
    for _ in range(_NEWTON_ITERATIONS):
        residual, slope = compute_residual(y, slice(None))
        step = np.where(residual == 0, 0, residual / slope)
        y, size = y - step, np.abs(step)
        is_converged = size <= _STEP_TOLERANCE * np.abs(y) + 1e-16 * scale
        # Steps that halve stay near the start, so they cannot have passed over another root.
        is_contracting &= (is_converged | (size < last_size / 2)) & np.isfinite(slope)
        last_size = size
        if (is_converged | ~is_contracting).all():
            break
    if len(failed := np.flatnonzero(~(is_converged & is_contracting))):
        checkpoint()
        brackets = _bracket_roots(compute_residual, failed, guess[failed], scale)
        y[failed] = _refine_brackets(compute_residual, failed, brackets, scale)
    return y


def _bracket_roots(
    compute_residual: _Residual, elements: Indices, guess: Floats, scale: float
) -> Floats:
    """Return the nearest y with a negative and a positive residual, with shape (2, elements)."""
    brackets = np.full((2, len(elements)), np.nan)
    magnitudes = np.maximum(np.abs(guess), 1e-3 * scale)
    points = np.array([guess, guess])
    residuals = np.array([compute_residual(guess, elements)[0]] * 2)
    pending = np.arange(len(elements))
    for distance in _BRACKET_DISTANCES:
        for side, sign in enumerate((-1, 1)):
            last, last_residual = points[side, pending], residuals[side, pending]
            y = guess[pending] + sign * distance * magnitudes[pending]
            # A logarithm or a root of y may have its solution just short of zero.
            y = np.where((y * last < 0) & (np.abs(last) > 1e-9 * scale), 1e-15 * last, y)
            residual = compute_residual(y, elements[pending])[0]
            points[side, pending], residuals[side, pending] = y, residual
            is_found = np.sign(residual) * np.sign(last_residual) <= 0
            ends = np.where(residual > last_residual, [last, y], [y, last])
            brackets[:, pending[is_found]] = ends[:, is_found]
            pending = pending[~is_found]
        if not len(pending):
            break
    return brackets


def _refine_brackets(
    compute_residual: _Residual, elements: Indices, brackets: Floats, scale: float
) -> Floats:
    roots = np.full(len(elements), np.nan)
    pending = np.flatnonzero(np.isfinite(brackets[0]))
    negative, positive = brackets[:, pending]
    y, last_size = (negative + positive) / 2, np.abs(positive - negative)
    for _ in range(_MAX_SAFEGUARDED_ITERATIONS):
        if not len(pending):
            break
        residual, slope = compute_residual(y, elements[pending])
        negative, positive = (
            np.where(residual < 0, y, negative),
            np.where(residual < 0, positive, y),
        )
        newton = np.where(residual == 0, y, y - residual / slope)
        size = np.abs(newton - y)
        # Beside a pole the Newton step is small too, but it leaves the bracket.
        is_inside = ((newton - negative) * (newton - positive) <= 0) & np.isfinite(slope)
        is_done = is_inside & (size <= _STEP_TOLERANCE * np.abs(y) + 1e-16 * scale)
        roots[pending[is_done]] = newton[is_done]
        next_y = np.where(is_inside & (size < last_size / 2), newton, (negative + positive) / 2)
        is_open = ~is_done & (next_y != y)
        pending, negative, positive, last_size, y = (
            array[is_open] for array in (pending, negative, positive, np.abs(next_y - y), next_y)
        )
    return roots


class _ImplicitStartSampler(StartSampler):
    """Starts from explicit regressions with the measured y as a predictor, and from magnitudes."""

    def __init__(
        self, function: ImplicitFunction, sample: SearchSample, rng: np.random.Generator
    ) -> None:
        self._function, self._sample, self._rng = function, sample, rng
        self.is_signed = np.zeros(len(function.names), dtype=bool)
        self.row_groups = np.zeros(len(sample), dtype=np.intp)
        left, right = function.equation.left, function.equation.right
        known_sides = [side for side in (left, right) if not len(function.get_indices_in(side))]
        # A side without parameters is the regression's target. Otherwise the sides' ratio is 1.
        self._target, self._predictor = (
            (known_sides[0], right if known_sides[0] is left else left)
            if known_sides and get_name_set(known_sides[0])
            else (Name("y"), Name("y") + right - left)
        )
        self._y_factors = [1.0, 0.0, 0.5]
        """The regression also runs with less feedback from y, as it can collapse to y = y."""

    def sample_starts(self, count: int, negative_probability: float) -> Floats:
        values = sample_by_magnitude(
            self._function.names, self._add_magnitude_equations, count, self._rng
        )
        values[self._rng.random(values.shape) < max(negative_probability, 0.1)] *= -1
        if self._y_factors and (fit := self._fit_regression(self._y_factors.pop(0))) is not None:
            values[0] = np.where(fit != 0, fit, values[0])
            values[1:8] = np.where(
                self._rng.random(values[1:8].shape) < 0.7, values[0], values[1:8]
            )
        return values

    def _fit_regression(self, y_factor: float) -> Floats | None:
        function, sample = self._function, self._sample
        (target,) = get_evaluator(self._target)({**sample.x, "y": sample.y})
        if not np.isfinite(target).all():
            return None
        predictors = {**sample.x, "y": sample.y * max(y_factor, 1e-3)}
        bounds = function.lower, function.upper
        regression = ParametricFormula.from_tree(self._predictor, function.names, bounds)
        try:
            result = find_global_minimum(regression, SearchSample(predictors, target))
        except FitError:
            return None
        return result.minima[0].values

    def _add_magnitude_equations(self, model: MagnitudeModel) -> None:
        sample, equation = self._sample, self._function.equation
        for name, column in {**sample.x, "y": sample.y}.items():
            model.require(Name(name), np.log(np.abs(column).mean() or 1), 0.1)
        model.require(equation.left / equation.right, 0.0, 0.5)
