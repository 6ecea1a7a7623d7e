"""Export of a Python script that reproduces a fit."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from lsqstudio.analysis.global_comparison import list_series_problems
from lsqstudio.analysis.global_fit import GlobalFitResult
from lsqstudio.document import Series
from lsqstudio.document.document import FileOrigin
from lsqstudio.document.paths import format_relative_path
from lsqstudio.errors import FitError
from lsqstudio.export.context import ExportContext
from lsqstudio.export.descriptions import describe_fit, find_consecutive_runs, format_comment
from lsqstudio.export.options import ExportOptions
from lsqstudio.solver import Data, FitOptions
from lsqstudio.solver.data import WEIGHTING_FIELDS, get_predictor_columns
from lsqstudio.solver.models import FormulaModel
from lsqstudio.solver.models.python_model import FunctionReference
from lsqstudio.tables.writer import Sheet

MAX_EMBEDDED_ROWS = 5000
"""For more rows than this, the script reads the source file, if that still has the fitted data."""


class _DataLoader(NamedTuple):
    statements: list[str]
    arguments: dict[str, str]
    """The data arguments of `lsqstudio.fit`, in terms of the names that `statements` define."""
    imports: tuple[str, ...] = ()


def render_script(context: ExportContext, options: ExportOptions) -> str:
    result = context.result
    keywords = _build_keywords(result.solution.problem.options)
    imports: tuple[str, ...] = ()
    if isinstance(result, GlobalFitResult):
        statements = _build_global_statements(result, keywords)
    else:
        loader = _build_loader(context)
        x, y, *weighting = loader.arguments.items()
        arguments = [x[1], y[1], *map("=".join, weighting)]
        imports = loader.imports
        statements = [*loader.statements, _format_call("fit", "fit", arguments, keywords)]
    if bootstrap := result.bootstrap_uncertainty:
        statements.append(f"fit = fit.bootstrap({bootstrap.sample_count}, seed={bootstrap.seed})")
    header = [*imports, "import numpy as np\n", "import lsqstudio\n"]
    comment = format_comment("#", describe_fit(context)) + "\n"
    return "\n".join([*header, comment, *statements, 'print(fit.export("text"))', ""])


def _build_global_statements(result: GlobalFitResult, keywords: dict[str, Any]) -> list[str]:
    """Embed every series, repeat the global fit, and select the exported series as `fit`."""
    solutions, statements = result.global_solution.solutions, ["series = []"]
    names: dict[str, str] = {}
    for problem in list_series_problems(result):
        loader = _build_embedded_loader(problem.data)
        items = ", ".join(map("=".join, loader.arguments.items()))
        statements += ["", *loader.statements, f"series.append(dict({items}))"]
        names |= loader.arguments
    arguments = [
        f'{name}={{number: each.get("{name}") for number, each in enumerate(series, 1)}}'
        for name in names
    ]
    keywords = keywords | {"share": list(result.global_solution.shared)}
    fixed = [solution.problem.options.fix for solution in solutions]
    for name in [name for name in fixed[0] if any(each[name] != fixed[0][name] for each in fixed)]:
        keywords["fix"] = {key: value for key, value in fixed[0].items() if key != name}
        keywords |= {"constant": name, "values": [each[name] for each in fixed]}
    call = _format_call("batch", "fit_many", arguments, keywords)
    return [*statements, call, f"fit = batch[{result.position}]"]


def _format_call(target: str, function: str, arguments: list[str], keywords: dict[str, Any]) -> str:
    arguments = [*arguments, *(f"{name}={value!r}" for name, value in keywords.items())]
    lines = "".join(f"    {argument},\n" for argument in arguments)
    return f"\n{target} = lsqstudio.{function}(\n{lines})"


def _build_keywords(options: FitOptions) -> dict[str, Any]:
    """Return the model, loss and penalty, and every other option that is not at its default."""
    if isinstance(options.model, FunctionReference):
        raise FitError(
            f"A script can't hold the Python function {options.model}. Export its curve."
        )

    # Infinity has no Python literal.
    def replace_infinities(limits: tuple[float | None, ...]) -> tuple[float | None, ...]:
        return tuple(None if limit is None or math.isinf(limit) else limit for limit in limits)

    bounds = {name: replace_infinities(limits) for name, limits in options.bounds.items()}
    if replace_infinities(options.x_range) != options.x_range:
        options = options.replace_fields(x_range=replace_infinities(options.x_range))
    components = {"model": options.model, "loss": options.loss, "penalty": options.penalty}
    return components | msgspec.to_builtins(options.replace_fields(bounds=bounds))


def _build_loader(context: ExportContext) -> _DataLoader:
    data = context.result.data
    if data.response_names:
        return _build_response_loader(data)
    loader = _build_column_loader(context)
    # The model may use the names of the columns.
    model = context.result.solution.problem.model
    if not isinstance(model, FormulaModel) or not model.uses_column_names:
        return loader
    x, y = loader.arguments["x"], loader.arguments["y"]
    columns = f"[{x}]" if data.predictor_count == 1 else f"{x}.T"
    named = {"x": f"dict(zip({list(data.x_names)!r}, {columns}))", "y": f"{{{data.y_name!r}: {y}}}"}
    return loader._replace(arguments=loader.arguments | named)


def _build_response_loader(data: Data) -> _DataLoader:
    """Embed the stacked rows. Each response's column is NaN on the rows of the others."""
    loader = _build_embedded_loader(data)
    *predictors, selector = get_predictor_columns(data.x)
    x = ", ".join(
        f"{name!r}: {column}" for name, column in zip(data.x_names, predictors, strict=False)
    )
    y = ", ".join(
        f"{name!r}: np.where({selector} == {index}, y, np.nan)"
        for index, name in enumerate(data.response_names)
    )
    return loader._replace(arguments=loader.arguments | {"x": f"{{{x}}}", "y": f"{{{y}}}"})


def _build_column_loader(context: ExportContext) -> _DataLoader:
    data, series = context.result.data, context.series
    matches_file = series and series.x and not data.categories and not series.is_modified
    if series and series.origin and matches_file and len(data) > MAX_EMBEDDED_ROWS:
        return _build_file_loader(series, series.origin, data, context.output_path)
    return _build_embedded_loader(data)


def _build_embedded_loader(data: Data) -> _DataLoader:
    predictors = get_predictor_columns(data.x)
    formulas = {name: repr(text) for name, text in data.fitted_weighting}
    weighting = {
        name: values
        for name in WEIGHTING_FIELDS
        if (values := getattr(data, name)) is not None and name not in formulas
    }
    sheet = Sheet([*predictors.items(), ("y", data.counts), *weighting.items()])
    statements = [
        f'rows = """\\\n{sheet.to_text()}"""',
        'columns = np.loadtxt(rows.splitlines(), delimiter=",", skiprows=1, ndmin=2).T',
        f"{', '.join(sheet.names)} = columns",
    ]
    x = _format_column_stack(list(predictors))
    if data.categories:
        sources = list(predictors)
        for index, category in data.categories.items():
            sources[index] = f"np.array({list(category.labels)!r})[{sources[index]}.astype(int)]"
        items = (f"{name!r}: {source}" for name, source in zip(data.x_names, sources, strict=True))
        x = f"{{{', '.join(items)}}}"
    arguments = {"x": x, "y": "y", **{name: name for name in weighting}, **formulas}
    if data.covariance is not None:
        statements.append(f"covariance = np.array({data.covariance.tolist()!r})")
        arguments["covariance"] = "covariance"
    return _DataLoader(statements, arguments)


def _build_file_loader(
    series: Series, origin: FileOrigin, data: Data, script_path: Path | None
) -> _DataLoader:
    """Find the file relative to the script or, if that has no path, to the working directory."""
    directory = script_path.absolute().parent if script_path else Path.cwd()
    path = repr(format_relative_path(origin.path, directory))
    if script_path:
        path = f"Path(__file__).parent / {path}"
    table, read_options = series.table, msgspec.to_builtins(origin.options)
    read_keywords = "".join(f", {name}={value!r}" for name, value in read_options.items())
    statements = [
        f"table = lsqstudio.read_table({path}{read_keywords})",
        f"lines_fitted = {find_consecutive_runs(table.lines[data.row_indices])!r}",
        "lines = np.concatenate([np.arange(first, last + 1) for first, last in lines_fitted])",
        "rows = np.isin(table.lines, lines)",
    ]

    def format_source(source: int | str) -> str:
        """Write a column index as a table lookup, and a formula as a string literal."""
        return f"table[{table.names[source]!r}][rows]" if isinstance(source, int) else repr(source)

    weighting = {
        name: format_source(source)
        for name in WEIGHTING_FIELDS
        if (source := getattr(series, name)) is not None
    }
    x = _format_column_stack([format_source(column) for column in series.x])
    imports = ("from pathlib import Path\n",) if script_path else ()
    return _DataLoader(statements, {"x": x, "y": format_source(series.y), **weighting}, imports)


def _format_column_stack(columns: list[str]) -> str:
    return columns[0] if len(columns) == 1 else f"np.column_stack([{', '.join(columns)}])"
