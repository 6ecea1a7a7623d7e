"""Model selection: fit polynomials and the library models, and rank them by a penalized BIC."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import JacobianSVD
from lsqstudio.analysis.uncertainty import Uncertainty
from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Data, FitOptions, Solution, build_problem, parse_loss, solve
from lsqstudio.solver.count_fitting import build_search_targets
from lsqstudio.solver.models.formula import FormulaModel
from lsqstudio.solver.models.library import INHIBITION, LIBRARY, PHARMACOKINETICS, PHYSICS
from lsqstudio.solver.solve import solve_problem
from lsqstudio.typing import Floats

if TYPE_CHECKING:
    from lsqstudio.solver.search.binned_data import BinnedData

_BIN_COUNT = 400
"""With more rows, candidates are screened on the means of bins, and the best then fit all rows."""
_SHORTLIST_FACTOR = 3
"""Leaves replacements for the candidates that all rows reject."""
_EXTRA_CONFIRMED_COUNT = 3
"""The screening is by least squares, and another loss may rank the candidates differently."""
_PERIODIC_MODELS = {str(LIBRARY[name]) for name in ("sine", "damped_sine", "fourier")}
_ESTIMATE_MARGIN = 3
"""The further rounds of a search may lower an estimated score by this much."""
_MAX_DEGREE = 6
_MAX_SIMPLE_PEAK_PARAMETERS = 3
_LIBRARY_MODEL_PENALTY = 2
"""Added to BIC, since a line or a parabola assumes less than a library model."""
_HIGH_DEGREE_PENALTY = 3
"""Added to BIC for each degree above 2, since higher powers can approximate any shape."""
_MAX_RANGE_RATIO = 1.5
"""A curve whose range exceeds that of y by this factor oscillates between the points."""
_COMPLEX_PEAKS = {
    str(model)
    for model in LIBRARY.values()
    if model.is_peak and len(model.example_values) > _MAX_SIMPLE_PEAK_PARAMETERS
}
"""These are slow to fit, so they are tried only if a simpler peak does well."""


class ModelSuggestion(NamedTuple):
    """A candidate model, with its score.

    Attributes
    ----------
    model : str
        The value to pass as `model` to `fit`.
    title : str
        The name to display.
    score : float
        BIC plus a complexity penalty. Lower is better, and a difference under 2 is inconclusive.
    solution : Solution
        The fit to all the rows.
    """

    model: str
    title: str
    score: float
    solution: Solution


def iter_model_rankings(
    data: Data, options: FitOptions, count: int = 5
) -> Iterator[list[ModelSuggestion]]:
    """Yield the best `count` candidates so far, each time that the ranking changes."""
    if data.predictor_count > 1 or data.categories:
        raise FitError("Suggest needs a single predictor.")
    if len(data) < 4:
        raise FitError("Suggest needs at least 4 points.")
    data = replace(data.freeze_weighting(), sigma_x=None)  # Scores need the same weights.
    options = FitOptions(
        loss=options.loss, seed=options.seed, relative_sigma=options.relative_sigma
    )
    loss = parse_loss(options.loss).prepare_for_data(data)
    if len(data) <= _BIN_COUNT:
        yield from _iter_rankings(_RowScorer(data, options), count)
        return
    # Imported lazily: it loads the search package, which a polynomial fit does not need.
    from lsqstudio.solver.search.binned_data import bin_data

    binned = bin_data(data, _BIN_COUNT, remove_outliers=not loss.has_likelihood)
    shortlist: list[ModelSuggestion] = []
    for shortlist in _iter_rankings(
        _BinScorer(data, binned, options.seed), _SHORTLIST_FACTOR * count
    ):
        yield shortlist[:count]
    confirmed_count = count if loss.is_quadratic else count + _EXTRA_CONFIRMED_COUNT
    yield _confirm_shortlist(data, options, shortlist, confirmed_count)[:count]


class _Scorer(ABC):
    """Scores a model from one round of the search on `_search_data`, and then from a full fit."""

    def __init__(self, search_data: Data, seed: int) -> None:
        self._search_data, self._search_options = search_data, FitOptions(seed=seed)
        self._rough_fits: dict[str, Solution] = {}

    def estimate_score(self, model: str) -> float:
        """Return about the score of a library model, or -inf if only a full fit can tell."""
        problem = build_problem(self._search_data, self._search_options.replace_fields(model=model))
        assert isinstance(problem.model, FormulaModel)
        fitter = problem.model.create_fitter(problem)
        if len(fitter.function.names) > len(problem.data) - 2:
            return np.inf
        if (rough_fit := fitter.solve_roughly()) is None:
            return -np.inf
        self._rough_fits[model] = rough_fit
        with np.errstate(all="ignore"):
            score = self._score_rough_fit(rough_fit)
        return -np.inf if np.isnan(score) else score

    def is_undetermined(self, model: str) -> bool:
        """Return whether the rough fit leads to parameters that the data can't determine.

        A full search would spend most of its time following them to infinity.
        """
        if (rough_fit := self._rough_fits.get(model)) is None:
            return False
        try:
            refined = solve_problem(rough_fit.problem, rough_fit)
            return not _is_identifiable(refined, allow_weak=False)
        except FitError:
            return False

    @abstractmethod
    def try_candidate(self, model: str, title: str) -> ModelSuggestion | None: ...

    @abstractmethod
    def _score_rough_fit(self, rough_fit: Solution) -> float: ...


class _RowScorer(_Scorer):
    """Scores under the user's loss, which starts from a search by weighted least squares."""

    def __init__(self, data: Data, options: FitOptions) -> None:
        self._data, self._options, problem = data, options, build_problem(data, options)
        self._is_plain, search_data = problem.is_plain_least_squares, replace(data, covariance=None)
        if problem.loss.is_count:
            loss = problem.loss.prepare_for_data(data)
            y, root_weight = build_search_targets(problem.replace_fields(loss=loss))
            search_data = replace(data, y=y, weight=root_weight**2, trials=None)
        super().__init__(data if self._is_plain else search_data, options.seed)

    def try_candidate(self, model: str, title: str) -> ModelSuggestion | None:
        start = None
        # A global search under another loss is several times slower than a local refit.
        if not (self._is_plain or model.startswith("poly")):
            try:
                start = solve(self._search_data, self._search_options.replace_fields(model=model))
            except FitError:
                return None
        return _try_candidate(self._data, self._options, model, title, start)

    def _score_rough_fit(self, rough_fit: Solution) -> float:
        if self._is_plain:
            return _compute_score(rough_fit)
        try:
            refined = solve_problem(rough_fit.problem, rough_fit)
            if not _is_identifiable(refined, allow_weak=True):
                return np.inf
            model = rough_fit.problem.options.model
            solution = solve(self._data, self._options.replace_fields(model=model), refined)
        except FitError:
            return np.inf
        self._rough_fits[model] = solution
        return _compute_score(solution)


class _BinScorer(_Scorer):
    """Fits the bins by least squares, and scores that curve on all the rows."""

    def __init__(self, data: Data, binned: "BinnedData", seed: int) -> None:
        super().__init__(binned.bins, seed)
        self._data, self._binned = data, binned

    def estimate_score(self, model: str) -> float:
        return -np.inf if self._needs_rows(model) else super().estimate_score(model)

    def try_candidate(self, model: str, title: str) -> ModelSuggestion | None:
        data = self._data if self._needs_rows(model) else self._search_data
        if (suggestion := _try_candidate(data, self._search_options, model, title)) is None:
            return None
        with np.errstate(all="ignore"):
            score = self._score_rough_fit(suggestion.solution)
        return suggestion._replace(score=score) if np.isfinite(score) else None

    def _score_rough_fit(self, rough_fit: Solution) -> float:
        curve, rows = rough_fit.curve, self._binned.rows
        r = rows.apply_weights(_floor_residuals(rows.y - curve.predict(rows.abscissa), rows.y))
        penalty = _compute_complexity_penalty(len(curve.names), len(r), curve.is_linear)
        return float(len(r) * np.log(r @ r) + penalty)

    def _needs_rows(self, model: str) -> bool:
        return (
            self._binned.has_hidden_sinusoid and model.removesuffix(" + line") in _PERIODIC_MODELS
        )


def _iter_rankings(scorer: _Scorer, count: int) -> Iterator[list[ModelSuggestion]]:
    """Try the polynomials, and then the other models that promise to rank, the best first."""
    titles, ranking = dict(_iter_candidates()), list[ModelSuggestion]()
    queue = [(-np.inf, model) for model in titles if model.startswith("poly")]
    named_models = [model for model in titles if not model.startswith("poly")]
    stages = [[model for model in named_models if model not in _COMPLEX_PEAKS]]
    stages.append([model for model in named_models if model in _COMPLEX_PEAKS])
    for stage, models in enumerate([[], *stages]):
        if stage == len(stages) and not _may_need_complex_peak(ranking):
            break
        for index, model in enumerate(models):
            checkpoint(0.8 * index / len(models) if stage == 1 else 0.9)
            queue.append((scorer.estimate_score(model), model))
        for score, model in sorted(queue, key=lambda entry: entry[0]):
            if score >= (ranking[-1].score + _ESTIMATE_MARGIN if len(ranking) >= count else np.inf):
                break
            may_lead = not ranking or score < ranking[0].score
            if not may_lead and scorer.is_undetermined(model):
                continue
            suggestion = scorer.try_candidate(model, titles[model])
            updated = _insert_suggestion(ranking, suggestion)[:count] if suggestion else ranking
            if any(entry is suggestion for entry in updated):
                ranking = updated
                yield ranking
        queue.clear()


def _confirm_shortlist(
    data: Data, options: FitOptions, shortlist: list[ModelSuggestion], count: int
) -> list[ModelSuggestion]:
    """Refit on all rows under the user's loss, until `count` candidates have passed."""
    ranking: list[ModelSuggestion] = []
    for model, title, _, solution in shortlist:
        if len(ranking) < count and (
            suggestion := _try_candidate(data, options, model, title, solution)
        ):
            ranking = _insert_suggestion(ranking, suggestion)
    return ranking


def _may_need_complex_peak(ranking: list[ModelSuggestion]) -> bool:
    """Return whether a peak leads, or is ranked behind a model that leaves a pattern."""
    from lsqstudio.solver.search.population import is_white_noise

    if not any(_is_peak(entry.model) for entry in ranking):
        return False
    data, residuals = ranking[0].solution.problem.data, ranking[0].solution.scaled_residuals
    return _is_peak(ranking[0].model) or not is_white_noise(residuals[np.argsort(data.x)])


def _is_peak(model: str) -> bool:
    library_model = LIBRARY.get(model.removesuffix(" + line"))
    return bool(library_model and library_model.is_peak)


def _insert_suggestion(
    ranking: list[ModelSuggestion], suggestion: ModelSuggestion
) -> list[ModelSuggestion]:
    """Of equivalent models, such as growth and decay, keep that with fewest negative values."""
    equivalents: list[ModelSuggestion] = []
    others: list[ModelSuggestion] = []
    for entry in ranking:
        is_tied = abs(entry.score - suggestion.score) < 1e-6
        (equivalents if is_tied and not entry.solution.curve.is_linear else others).append(entry)
    preferred = min(
        [*equivalents, suggestion], key=lambda entry: (entry.solution.curve.values < 0).sum()
    )
    return sorted([*others, preferred], key=lambda entry: entry.score)


def _iter_candidates() -> Iterator[tuple[str, str]]:
    """Yield (model, title), simplest first."""
    titles = {0: "Constant", 1: "Straight line"}
    for degree in range(_MAX_DEGREE + 1):
        yield f"poly({degree})", titles.get(degree, f"Polynomial, degree {degree}")
    # A physical law is chosen for its meaning, and most have the curves of a general model.
    models = (
        each
        for each in LIBRARY.values()
        if each.group not in (INHIBITION, PHYSICS, PHARMACOKINETICS)
        and each.name != "log_dose_response"  # It has the curves of boltzmann.
    )
    for model in sorted(models, key=lambda model: len(model.example_values)):
        yield str(model), model.title
        is_simple_peak = model.is_peak and len(model.example_values) <= _MAX_SIMPLE_PEAK_PARAMETERS
        if is_simple_peak or model.name == "sine":
            yield f"{model} + line", f"{model.title} on a line"


def _try_candidate(
    data: Data, options: FitOptions, model: str, title: str, start: Solution | None = None
) -> ModelSuggestion | None:
    """Return None if the fit fails, or the data do not determine its parameters."""
    try:
        solution = solve(data, options.replace_fields(model=model), previous=start)
    except FitError:
        return None
    is_determined = solution.is_converged and _is_identifiable(solution, allow_weak=False)
    if not is_determined or _is_oscillating(solution):
        return None
    return ModelSuggestion(model, title, _compute_score(solution), solution)


def _compute_score(solution: Solution) -> float:
    curve, row_count = solution.curve, len(solution.problem.data)
    penalty = _compute_complexity_penalty(len(curve.names), row_count, curve.is_linear)
    return float(_compute_deviance(solution) + penalty)


def _is_identifiable(solution: Solution, allow_weak: bool) -> bool:
    svd, parameter_count = JacobianSVD.from_solution(solution), len(solution.curve.names)
    if not (svd and len(solution.problem.data) > parameter_count + 1):
        return False
    identifiability = Uncertainty.from_solution(solution, svd).identifiability
    if identifiability is None:
        return svd.rank == parameter_count
    rejected = identifiability.divergent_mask if allow_weak else identifiability.weak_mask
    return not (identifiability.redundant_mask | rejected).any()


def _is_oscillating(solution: Solution) -> bool:
    data = solution.problem.data
    with np.errstate(all="ignore"):
        y = solution.curve.predict(np.linspace(*data.x_range, 997))
    return bool(np.ptp(y) > _MAX_RANGE_RATIO * np.ptp(data.y) > 0)


def _compute_complexity_penalty(parameter_count: int, row_count: int, is_linear: bool) -> float:
    k, n = parameter_count, row_count
    # BIC's penalty plus AICc's correction, without which small samples favor many parameters.
    penalty = k * np.log(n) + 2 * k * (k + 1) / (n - k - 1)
    if is_linear:
        return penalty + _HIGH_DEGREE_PENALTY * max(k - 3, 0)
    return penalty + _LIBRARY_MODEL_PENALTY


def _floor_residuals(residuals: Floats, y: Floats) -> Floats:
    """Raise residuals that are only roundoff to a common value, so that exact fits tie."""
    floor = 1e-9 * np.ptp(y) + 1e-14 * np.abs(y).max() + 1e-150
    return np.where(np.abs(residuals) < floor, floor, residuals)


def _compute_deviance(solution: Solution) -> float:
    """Return -2 log likelihood up to a constant, with a free scale unless y are counts."""
    problem, point_count = solution.problem, len(solution.problem.data)
    if problem.loss.is_count and problem.noise.has_known_scale:
        return solution.deviance
    r = _floor_residuals(solution.residuals, problem.data.y)
    if problem.loss.is_quadratic:
        return point_count * np.log(np.square(problem.noise.whiten(r)).sum())
    if problem.loss.has_threshold:  # Thresholds differ between fits, so assume Laplace errors.
        return 2 * point_count * np.log(np.abs(problem.noise.whiten(r)).sum())
    loss = problem.compute_loss(r)
    exponent = np.log2(max(loss / max(problem.compute_loss(r / 2), 1e-300), 2))
    return 2 * point_count / min(round(exponent), 2) * np.log(max(loss, 1e-300))
