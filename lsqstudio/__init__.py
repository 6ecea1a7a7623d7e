"""Live curve fitting: any model, any loss, any penalty, and no start values."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Literal, Never

from lsqstudio import blas_threads  # noqa: F401  # It must precede numpy.

# isort: split
from numpy.typing import ArrayLike

from lsqstudio.api import Fit, build_document, fit
from lsqstudio.errors import FitError
from lsqstudio.solver.data import WeightingSpec
from lsqstudio.tables import Table, read_table

if TYPE_CHECKING:
    from lsqstudio.analysis.comparison import compare
    from lsqstudio.batch import Batch, fit_many
    from lsqstudio.gui.window import Window
    from lsqstudio.histograms import fit_histogram
    from lsqstudio.pictures import digitize

__all__ = [
    "Batch",
    "Fit",
    "FitError",
    "Table",
    "compare",
    "digitize",
    "fit",
    "fit_histogram",
    "fit_many",
    "read_table",
    "show",
]

_MODULES_BY_LAZY_NAME = {
    "Batch": "batch",
    "compare": "analysis.comparison",
    "digitize": "pictures",
    "fit_histogram": "histograms",
    "fit_many": "batch",
}

if not TYPE_CHECKING:  # A type checker would accept every misspelled name.

    def __getattr__(name: str) -> object:
        """Import the module of a public name on first use."""
        if name not in _MODULES_BY_LAZY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES_BY_LAZY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES_BY_LAZY_NAME]


def show(
    x: ArrayLike | Mapping[str, ArrayLike] | None = None,
    y: ArrayLike | Mapping[str, ArrayLike] | None = None,
    model: str = "poly(1)",
    loss: str = "squared",
    penalty: str = "none",
    sigma: WeightingSpec = None,
    *,
    block: bool = True,
    sigma_x: WeightingSpec = None,
    weight: WeightingSpec = None,
    trials: WeightingSpec = None,
    penalised: str | Sequence[str] = (),
    start: Mapping[str, float] | None = None,
    refine: bool = False,
    fix: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    equalities: str | Sequence[str] = (),
    through: ArrayLike = (),
    derived: Mapping[str, str] | None = None,
    x_range: tuple[float | None, float | None] | None = None,
    reference_levels: Mapping[str, str] | None = None,
    correlation: str = "none",
    relative_sigma: bool = False,
    variance_weights: bool = False,
    level: float = 0.95,
    folds: int = 10,
    rule: Literal["min", "1se"] = "min",
    seed: int = 0,
    **unknown_options: Never,
) -> "Window":
    """Open the window on these points, with the options of `fit` except `covariance`.

    Parameters
    ----------
    x : array_like of shape (n,) or (n, k), optional
        The predictors. Without `x` and `y`, the window opens empty.
    y : array_like of shape (n,), optional
        The response. As in `fit`, `x` and `y` may be mappings of named columns.
    model : str, default "poly(1)"
        A built-in model, a sum of named models, or a formula.
    loss : str, default "squared"
        A named loss, or a formula in ``r``, ``y`` and ``f``.
    penalty : str, default "none"
        A penalty such as ``"ridge"`` or ``"lasso(0.1)"``.
    sigma : array_like of shape (n,), float or str, optional
        The standard deviation of y: per row, a constant, or a formula in x and y.
    block : bool, default True
        Whether to run the event loop, and return only when the window is closed.
    sigma_x, weight : array_like of shape (n,), float or str, optional
        The standard deviation of x, and the weight of each row, in the forms of `sigma`.
    trials : array_like of shape (n,), float or str, optional
        The number of trials in which `y` counts the successes.
    penalised : str or sequence of str, default ()
        The parameters of a formula to which `penalty` applies.
    start : mapping of str to float, optional
        Initial values, which the global search tries first.
    refine : bool, default False
        Whether to minimize locally from `start`, with no global search.
    fix : mapping of str to float, optional
        Parameters to hold at these values.
    bounds : mapping of str to (float or None, float or None), optional
        The lower and upper bounds of parameters. None is unbounded.
    equalities : str or sequence of str, default ()
        Equalities between parameters and derived quantities.
    through : array_like of shape (m, k + 1), default ()
        Points that the curve must pass through.
    derived : mapping of str to str, optional
        Quantities to report with an error and an interval, such as ``{"g": "4*pi^2/slope"}``.
        Each is an expression in the parameters and in other derived quantities.
    x_range : tuple of (float or None, float or None), optional
        Only the rows with x in this range are fitted, ends included. None leaves an end open.
    reference_levels : mapping of str to str, optional
        By categorical predictor, the level that the others are compared with.
    correlation : str, default "none"
        The autocorrelation of the errors: ``"ar1"`` or ``"ar1(0.6)"``.
    relative_sigma : bool, default False
        Whether `sigma` is known only up to a factor.
    variance_weights : bool, default False
        Whether to weight each series of a global fit, or each of several responses, by the inverse
        of its estimated variance.
    level : float, default 0.95
        The confidence level of intervals and bands.
    folds : int, default 10
        The number of cross-validation folds.
    rule : {"min", "1se"}, default "min"
        The selection rule of cross-validation.
    seed : int, default 0
        The seed of the folds and of the global search.
    **unknown_options
        None are accepted. A misspelled keyword raises `FitError`, like any other invalid option.

    Returns
    -------
    Window
        A ``QMainWindow``. Its attribute ``fit`` is the displayed `Fit`, and it emits ``fitShown``
        when the exact fit of the latest edit is displayed.

    Raises
    ------
    FitError
        If an array or the type of an option is invalid. A fit that fails is reported in the window.

    See Also
    --------
    fit : The same fit without a window, and more about each option.

    Examples
    --------
    >>> import lsqstudio
    >>> window = lsqstudio.show([0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9], loss="huber")  # doctest: +SKIP
    >>> params = window.fit.params  # doctest: +SKIP
    """
    from lsqstudio.gui import application

    document = build_document(
        x,
        y,
        model=model,
        loss=loss,
        penalty=penalty,
        sigma=sigma,
        sigma_x=sigma_x,
        weight=weight,
        trials=trials,
        penalised=penalised,
        start=start,
        refine=refine,
        fix=fix,
        bounds=bounds,
        equalities=equalities,
        through=through,
        derived=derived,
        x_range=x_range,
        reference_levels=reference_levels,
        correlation=correlation,
        relative_sigma=relative_sigma,
        variance_weights=variance_weights,
        level=level,
        folds=folds,
        rule=rule,
        seed=seed,
        **unknown_options,
    )
    return application.show_window(document, block)
