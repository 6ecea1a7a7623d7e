"""`fit_many`, and the division of its arguments into series."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio.analysis.arguments import as_integer
from lsqstudio.api import build_fit_options, copy_numeric_argument
from lsqstudio.batch.items import BatchItem
from lsqstudio.batch.results import Batch
from lsqstudio.document.batch_design import BatchDesign
from lsqstudio.document.document import Normalization
from lsqstudio.document.replicates import group_by_count, name_replicates
from lsqstudio.document.series_list import extract_series_values
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.solver.batch.stacked_data import validate_stacked_arguments
from lsqstudio.solver.data import as_float_array


def fit_many(
    x: Any,
    y: Any,
    model: str = "poly(1)",
    loss: str = "squared",
    penalty: str = "none",
    sigma: Any = None,
    *,
    share: str | Iterable[str] = (),
    group: ArrayLike | None = None,
    replicates: int = 1,
    normalize: tuple[float | str, float | str] | None = None,
    constant: str = "",
    values: ArrayLike | None = None,
    test: str | Iterable[str] = (),
    reference: str = "",
    jobs: int | None = None,
    sigma_x: Any = None,
    weight: Any = None,
    trials: Any = None,
    **options: Any,
) -> Batch:
    """Fit one model to many series, independently or with shared parameters.

    Parameters
    ----------
    x : array_like or dict
        The predictors: one array for all series, or one for each, arranged like `y`.
    y : array_like of shape (n_series, n), list of array_like, or dict of array_like
        The responses, with a row or an entry for each series. The keys of a dict name the series.
    model : str, default "poly(1)"
        The model, as for `fit`.
    loss : str, default "squared"
        The loss, as for `fit`.
    penalty : str, default "none"
        The penalty, as for `fit`.
    sigma, sigma_x, weight, trials : array_like, dict, float or str, optional
        As for `fit`: one for all series, or one for each, arranged like `y`.
    share : str or iterable of str, default ()
        The parameters that take one value in all series, which makes this a global fit.
    group : array_like of shape (n,), optional
        A label for each row. With it, `x` and `y` are plain columns, and each label is a series.
    replicates : int, default 1
        Every this many consecutive entries of `y` are the replicates of one series.
    normalize : tuple of (float or str, float or str), optional
        The responses that become 0% and 100%: each a number, or the name of a control series,
        whose mean is used and which is not fitted.
    constant : str, optional
        A name in the model that takes each series' value, and is not fitted.
    values : array_like of shape (n_series,), optional
        Those values. By default they are the numbers in the keys of `y` or the labels of `group`.
    test : str or iterable of str, default ()
        Parameters to test for a difference between the series, or ``"parallelism"``. The results
        are in `Batch.tests`.
    reference : str, optional
        The name of a series. `Batch.ratios` has each tested parameter's ratio to its value there.
    jobs : int, optional
        joblib's ``n_jobs``. By default, only a slow batch runs in parallel.
    **options
        The other keywords of `fit`, except `covariance`.

    Returns
    -------
    Batch
        The fits in order. A series that fails is listed in `Batch.errors`. After a
        `KeyboardInterrupt`, it holds the fits that had finished.

    Raises
    ------
    FitError
        If an option is invalid, or the arguments do not describe a set of series.

    Examples
    --------
    >>> import lsqstudio
    >>> y = {"a": [1.1, 2.9, 5.1, 6.9], "b": [4.0, 6.1, 7.9, 10.0]}
    >>> batch = lsqstudio.fit_many([0, 1, 2, 3], y, "line", share="slope")
    >>> batch.params["slope"].round(2).tolist()
    [1.97, 1.97]
    """
    fit_options = build_fit_options(model=model, loss=loss, penalty=penalty, **options)
    if x is None:
        raise FitError("x must be an array, not None.")
    arguments = {
        "x": x,
        "y": y,
        "sigma": sigma,
        "sigma_x": sigma_x,
        "weight": weight,
        "trials": trials,
    }
    arguments = {name: values for name, values in arguments.items() if values is not None}
    series = _split_by_series(arguments) if group is None else _split_by_group(arguments, group)
    if (replicates := as_integer(replicates, "replicates")) != 1:
        series = _join_replicates(
            series, replicates, is_named=hasattr(y, "keys") or group is not None
        )
    if normalize is not None:
        series = _normalize_series(series, normalize)
    validated = zip(series.items(), validate_stacked_arguments([*series.values()]), strict=True)
    items = [
        BatchItem.from_arguments(str(key), each) if data is None else BatchItem(str(key), data)
        for (key, each), data in validated
    ]
    if values is not None or (constant and (group is not None or hasattr(y, "keys"))):
        for item, value in zip(items, _resolve_values(list(series), values), strict=True):
            item.value = value
    elif constant:
        raise FitError(f"The constant {constant} needs `values`, with a number for each series.")
    design = BatchDesign(_as_names(share), constant, _as_names(test), str(reference))
    design.require_reference([item.name for item in items])
    batch = Batch(items, fit_options, design)
    try:
        batch.solve(jobs)
    except KeyboardInterrupt:
        warnings.warn(f"Interrupted: {batch!r}", stacklevel=2)
    return batch


def _as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    if not isinstance(names, Iterable):
        raise FitError(f"share and test take names of parameters, not {names!r}.")
    return (names,) if isinstance(names, str) else tuple(names)


def _join_replicates(
    series: dict[Any, dict[str, Any]], count: int, is_named: bool
) -> dict[Any, dict[str, Any]]:
    keys, joined = list(series), dict[Any, dict[str, Any]]()
    for number, group in enumerate(group_by_count(range(len(keys)), count), 1):
        parts = [series[keys[index]] for index in group]
        name = name_replicates([str(keys[index]) for index in group]) if is_named else number
        joined[keys[group[0]] if name in joined else name] = {
            key: np.concatenate([part[key] for part in parts]) if np.ndim(value) else value
            for key, value in parts[0].items()
        }
    return joined


def _normalize_series(
    series: dict[Any, dict[str, Any]], controls: Any
) -> dict[Any, dict[str, Any]]:
    """Return the series that are no controls, with y and any array of sigma in percent."""
    if isinstance(controls, str) or not isinstance(controls, Sequence) or len(controls) != 2:
        raise FitError(f"normalize takes the 0% and the 100% control, not {controls!r}.")

    def compute_limit(control: Any) -> float:
        if isinstance(control, str) and control not in series:
            raise FitError(
                f"There is no control series {control!r}, only {format_list([*series])}."
            )
        values = as_float_array(series[control]["y"] if isinstance(control, str) else control, "y")
        if not np.isfinite(values).any():
            raise FitError(f"The control {control!r} has no rows with a value.")
        return float(values[np.isfinite(values)].mean())

    zero, full = map(compute_limit, controls)
    if zero == full:
        raise FitError(f"The 0% and 100% controls are both {zero:g}, so there is no range.")
    normalization = Normalization("", "", (zero, full))

    def rescale_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
        changes = {"y": normalization.to_percent(as_float_array(arguments["y"], "y"))}
        if np.ndim(sigma := arguments.get("sigma", 0.0)):
            changes["sigma"] = as_float_array(sigma, "sigma") * abs(normalization.scale)
        return arguments | changes

    names = [control for control in controls if isinstance(control, str)]
    return {key: rescale_arguments(each) for key, each in series.items() if key not in names}


def _resolve_values(keys: list[Any], values: ArrayLike | None) -> list[float | None]:
    """Return the given `values`, else the keys if they are numbers, else the number in each."""
    if values is not None:
        numbers = as_float_array(values, "values")
        if numbers.shape != (len(keys),):
            raise FitError(f"values needs one number for each of the {len(keys):,} series.")
    else:
        try:
            numbers = np.array(keys, float)
        except (TypeError, ValueError):
            return extract_series_values([str(key) for key in keys])
    return [number if np.isfinite(number) else None for number in numbers.tolist()]


def _split_by_series(arguments: dict[str, Any]) -> dict[Any, dict[str, Any]]:
    """Return the arguments of each series by its key, where `y` has an entry for each."""
    y = arguments.pop("y", None)
    if hasattr(y, "keys"):
        y_by_key = dict(y)
    elif _is_nested(y):
        y_by_key = dict(enumerate(y, 1))
    else:
        raise FitError("y needs a row for each series. For one long column, give `group` too.")
    columns = {name: _broadcast_argument(name, arg, y_by_key) for name, arg in arguments.items()}
    series = [{"y": values} for values in y_by_key.values()]
    for name, column in columns.items():
        for each, values in zip(series, column, strict=True):
            each[name] = values
    return dict(zip(y_by_key, series, strict=True))


def _broadcast_argument(name: str, values: Any, y_by_key: Mapping[Any, Any]) -> Sequence[Any]:
    """Return the argument `name` with one entry for each series."""
    if hasattr(values, "keys") and np.ndim(values) != 1:
        if missing_keys := [key for key in y_by_key if key not in values]:
            raise FitError(f"{name} has no entry for series {format_list(missing_keys)}.")
        return [values[key] for key in y_by_key]
    lengths = [y.size if isinstance(y, np.ndarray) else np.size(y) for y in y_by_key.values()]
    if _is_nested(values) and [len(row) for row in values] == lengths:
        return list(values)
    if np.isscalar(values) or len(values) in lengths:
        return [values] * len(lengths)
    if len(values) == len(lengths) and _is_nested(values):
        return list(values)
    raise FitError(
        f"{name} has {len(values):,} entries, which matches neither the {len(lengths):,} series "
        "nor their lengths. Each row of y is a series: transpose y if its columns are the series."
    )


def _is_nested(values: Any) -> bool:
    is_sized = hasattr(values, "__len__") and getattr(values, "ndim", not np.isscalar(values))
    return bool(is_sized and len(values) and np.ndim(next(iter(values))))


def _split_by_group(arguments: dict[str, Any], group: ArrayLike) -> dict[Any, dict[str, Any]]:
    """Return the arguments of each series by its label, in order of first appearance."""
    labels = np.asarray(group)
    arrays = {name: copy_numeric_argument(a, name) for name, a in arguments.items() if np.ndim(a)}
    if labels.ndim != 1 or any(len(values) != len(labels) for values in arrays.values()):
        raise FitError("`group` needs one label for each row of x and y.")
    rows_by_label: dict[str, list[int]] = {}
    for row, label in enumerate(labels.tolist()):
        rows_by_label.setdefault(str(label), []).append(row)
    return {
        label: arguments | {name: values[rows] for name, values in arrays.items()}
        for label, rows in rows_by_label.items()
    }
