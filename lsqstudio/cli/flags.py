"""Parsers of flag values, and the groups of flags that several commands share.

Each group is a decorator, and reaches the command as one argument.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin, get_type_hints

import click

from lsqstudio.cli.loading import ColumnSelection, Template
from lsqstudio.export import ExportOptions
from lsqstudio.formatting import use_ascii_minus
from lsqstudio.solver import LOSSES, PENALTIES
from lsqstudio.solver.derived import split_definition
from lsqstudio.solver.options import FitOptionSpec, list_fit_options
from lsqstudio.tables import ReadOptions

CommandFunction = Callable[..., Any]


def parse_float(text: str) -> float:
    try:
        return float(use_ascii_minus(text))
    except ValueError:
        raise ValueError(f"{text!r} is not a number.") from None


def parse_floats(text: str) -> tuple[float, ...]:
    """Parse "1,2,3"."""
    return tuple(parse_float(part) for part in text.split(","))


def _parse_point(text: str) -> tuple[float | str, ...]:
    """Parse "1,2,north". Whatever is not a number is the label of a level."""

    def parse_cell(cell: str) -> float | str:
        try:
            return parse_float(cell)
        except ValueError:
            return cell.strip()

    return tuple(map(parse_cell, text.split(",")))


def _parse_assignment(text: str) -> tuple[str, float]:
    """Parse "a=1"."""
    name, value = _split_assignment(text, example="a=1")
    return name, parse_float(value)


def _parse_renaming(text: str) -> tuple[str, str]:
    old, new = _split_assignment(text, example="old=new")
    return old, new.strip()


def _parse_level(text: str) -> tuple[str, str]:
    """Parse "site=north"."""
    name, level = _split_assignment(text, example="site=north")
    return name, level.strip()


def _parse_bounds(text: str) -> tuple[str, tuple[float | None, float | None]]:
    """Parse "a=0:1". An omitted bound is None."""
    name, bounds = _split_assignment(text, example="a=0:1")
    return name, _parse_limits(bounds, prefix=f"{name}=")


def _parse_limits(text: str, prefix: str = "") -> tuple[float | None, float | None]:
    """Parse "0:1". An omitted limit is None. `prefix` precedes `text` in the flag's value."""
    if text.count(":") != 1:
        examples = f"{prefix}0:1, {prefix}0: or {prefix}:1"
        raise ValueError(f"{prefix + text!r} needs one colon, as in {examples}.")
    lower, upper = (parse_float(limit) if limit.strip() else None for limit in text.split(":"))
    return lower, upper


def _split_assignment(text: str, example: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator or not name.strip():
        raise ValueError(f"{text!r} must have the form {example}.")
    return name.strip(), value


def _group_flags(
    parameter_name: str, build_argument: Callable[..., Any], *flags: click.Option
) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that adds `flags` to a command.

    The flags that the user gave are passed as keywords to `build_argument`, and the command
    receives its result as `parameter_name`.
    """

    def add_flags(command: CommandFunction) -> CommandFunction:
        @functools.wraps(command)
        def run_command(*args: Any, **kwargs: Any) -> Any:
            values = {flag.name or "": kwargs.pop(flag.name or "") for flag in flags}
            given = {name: value for name, value in values.items() if value not in (None, ())}
            return command(*args, **{parameter_name: build_argument(**given)}, **kwargs)

        existing = getattr(command, "__click_params__", [])
        run_command.__click_params__ = [*existing, *reversed(flags)]  # type: ignore[attr-defined]
        return run_command

    return add_flags


def _make_flag(*names: str, help: str, **settings: Any) -> click.Option:
    return click.Option(names, help=help, **settings)


def _make_choice_flag(flag: str, options_type: type, help: str) -> click.Option:
    """Offer the values of the `Literal` field that `flag` names. "guess" is only the default."""
    annotation = get_type_hints(options_type)[flag.removeprefix("--").replace("-", "_")]
    choices = [value for value in get_args(annotation) if value != "guess"]
    return _make_flag(flag, type=click.Choice(choices), help=help)


def _make_line_flag(flag: str, minimum: int, help: str) -> click.Option:
    return _make_flag(flag, type=click.IntRange(minimum), metavar="N", help=help)


_FIT_OPTION_SPECS = {spec.name: spec for spec in list_fit_options()}
_PARSERS_BY_TYPE: dict[Any, Callable[[str], Any]] = {
    str: str,
    int: int,
    float: float,
    tuple[str, ...]: str,
    tuple[tuple[float, ...], ...]: parse_floats,
    tuple[float | None, float | None]: _parse_limits,
    dict[str, str]: split_definition,
    dict[str, float]: _parse_assignment,
    dict[str, tuple[float | None, float | None]]: _parse_bounds,
}
"""By the type of a `FitOptions` field, the parser of one occurrence of its flag."""


def _make_fit_flag(spec: FitOptionSpec) -> click.Option:
    """Generate the flag of a `FitOptions` field. It has no default, so that a saved value stays."""
    settings: dict[str, Any]
    if spec.value_type is bool:
        settings = {"is_flag": True, "default": None}
    elif get_origin(spec.value_type) is Literal:
        settings = {"type": click.Choice(get_args(spec.value_type))}
    elif spec.name == "reference_levels":
        settings = {"type": _parse_level, "multiple": True}
    else:
        settings = {"type": _PARSERS_BY_TYPE[spec.value_type], "multiple": spec.is_repeatable}
    help = spec.help.format(
        default=spec.default, losses=", ".join(LOSSES), penalties=", ".join(PENALTIES)
    )
    return _make_flag(spec.flag, spec.name, metavar=spec.metavar, help=help, **settings)


def _build_fit_keywords(**given: Any) -> dict[str, Any]:
    """Convert flag values to keywords of `fit`, by collecting (name, value) pairs into dicts."""
    return {
        name: dict(value) if get_origin(_FIT_OPTION_SPECS[name].value_type) is dict else value
        for name, value in given.items()
    }


def _build_export_keywords(decimal_out: str = "point", **given: Any) -> dict[str, Any]:
    """Validate the flags before the fit. They later override a document's figure style."""
    keywords = {"decimal": {"point": ".", "comma": ","}[decimal_out], **given}
    ExportOptions.from_keywords(**keywords)
    return keywords


def _make_switch(flag: str, help: str) -> click.Option:
    """Without the flag or its negation, a saved value stays."""
    return _make_flag(f"--{flag}/--no-{flag}", default=None, help=help)


fit_flags = _group_flags(
    "fit_keywords", _build_fit_keywords, *map(_make_fit_flag, _FIT_OPTION_SPECS.values())
)

column_flags = _group_flags(
    "columns",
    ColumnSelection,
    _make_flag(
        "--x", multiple=True, metavar="COL", help="A predictor: a name, or a number from 1."
    ),
    _make_flag("--y", multiple=True, metavar="COL", help="The column to fit. Repeat for several."),
    _make_flag(
        "--sigma",
        metavar="COL",
        help="The standard deviation of y: a column, a constant such as 2.0, "
        "or a formula such as 0.05*f, where f is the fitted value.",
    ),
    _make_flag("--sigma-x", metavar="COL", help="The standard deviation of x, as for --sigma."),
    _make_flag("--weight", metavar="COL", help="The weight of each row, as for --sigma."),
    _make_flag("--trials", metavar="COL", help="The trials in which y counts the successes."),
    _make_flag(
        "--histogram", metavar="BINS", help="Fit the counts of y in this many bins, or auto."
    ),
    _make_flag(
        "--zero",
        metavar="CONTROL",
        help="Normalize y, with this as 0%: a number, a series or column, or rows such as x=0.",
    ),
    _make_flag("--full", metavar="CONTROL", help="The control that is 100%, as for --zero."),
)

template_flags = _group_flags(
    "template",
    Template.from_flags,
    _make_flag(
        "--template", "template_path", metavar="DOC.lsq", help="Repeat its analysis on FILE."
    ),
    _make_flag(
        "--map",
        "mapping",
        multiple=True,
        type=_parse_renaming,
        metavar="OLD=NEW",
        help="The name in FILE of a column or series of the template.",
    ),
)

export_flags = _group_flags(
    "export_keywords",
    _build_export_keywords,
    _make_flag(
        "--decimal-out", type=click.Choice(["point", "comma"]), help="The decimal mark to write."
    ),
    _make_flag("--single", is_flag=True, help="Write C in float rather than double."),
    _make_flag("--function-name", metavar="NAME", help="The name of the function in code."),
    _make_flag("--inverse", is_flag=True, help="In code, also define x as a function of y."),
    _make_flag(
        "--lookup-error",
        type=parse_float,
        metavar="E",
        help="In code, interpolate in the shortest table that is within this error.",
    ),
    _make_flag("--grid-points", type=int, metavar="N", help="The rows in a table of the curve."),
    _make_flag("--grid-from", type=float, metavar="X", help="The first x of that grid."),
    _make_flag("--grid-to", type=float, metavar="X", help="The last x of that grid."),
    _make_flag("--grid-log", is_flag=True, help="Space that grid logarithmically."),
    _make_choice_flag("--plot", ExportOptions, "The content of a figure."),
    _make_choice_flag("--band", ExportOptions, "The bands around the curve."),
    _make_choice_flag("--preset", ExportOptions, "The size and font of a figure."),
    _make_switch("black-white", "Draw without color."),
    _make_choice_flag("--replicate-style", ExportOptions, "Points, or their mean ± SD or SEM."),
    _make_switch("hide-excluded", "Leave out the points that were not fitted."),
    _make_switch("clip-curve", "Draw the curve over the fitted range only."),
    _make_switch("fill-peaks", "Fill each peak down to the baseline."),
    _make_switch("label-peaks", "Write each peak's position above it."),
    _make_switch("legend", "Draw a legend."),
    _make_choice_flag("--legend-position", ExportOptions, "Where the legend is."),
    _make_switch("box-equation", "Give the equation in a box on the figure."),
    _make_flag("--box-parameters", metavar="NAMES", help="Give these in the box: a,b or all."),
    _make_switch("box-r2", "Give R² in the box."),
    _make_switch("column-names", "Write that equation, or a quoted one, in the columns' names."),
    *(
        _make_flag(f"--{axis}-{end}", type=float, help=f"The {axis} at the {side} of a figure.")
        for axis, sides in (("x", ("left", "right")), ("y", ("bottom", "top")))
        for end, side in zip(("min", "max"), sides, strict=True)
    ),
    _make_flag("--font", help="The name of an installed TrueType font."),
    _make_flag("--font-size", type=float, metavar="POINTS", help="The size of a figure's text."),
    _make_flag("--title", help="The title of a figure or report."),
    _make_flag("--x-label", help="The label of the x axis."),
    _make_flag("--y-label", help="The label of the y axis."),
    _make_flag("--width", type=float, help="The width of a figure."),
    _make_flag("--height", type=float, help="The height of a figure."),
    _make_choice_flag("--unit", ExportOptions, "The unit of --width and --height."),
    _make_flag("--dpi", type=int, help="The resolution of a figure, in dots per inch."),
)

read_flags = _group_flags(
    "read_options",
    ReadOptions().replace_fields,
    _make_choice_flag("--separator", ReadOptions, "The delimiter between cells."),
    _make_choice_flag("--decimal", ReadOptions, "The decimal mark."),
    _make_choice_flag("--date-order", ReadOptions, "The order of day, month and year."),
    _make_choice_flag(
        "--clock", ReadOptions, "Whether 12:30 is hours and minutes, or minutes and seconds."
    ),
    _make_line_flag("--header-line", 0, "The line that names the columns; 0 for none."),
    _make_line_flag("--first-line", 1, "The first line of data."),
    _make_line_flag("--last-line", 1, "The last line of data."),
    _make_choice_flag("--series", ReadOptions, "Whether a series is a column, a row or wrapped."),
    _make_flag("--sheet", metavar="NAME", help="A sheet or group of arrays, by name or number."),
    _make_flag("--block", metavar="TITLE", help="One titled block, by title or number; or all."),
    _make_flag("--encoding", metavar="CODEC", help="The text encoding, such as shift_jis."),
    _make_flag("--missing", multiple=True, metavar="CELL", help="Means missing; or none."),
)

prediction_flag = click.option(
    "--at", multiple=True, type=_parse_point, metavar="X", help="Predict y at this point."
)
prediction_file_flag = click.option(
    "--at-file", metavar="PATH", help="Predict y for the rows of a table, matched by column name."
)
output_flag = click.option(
    "--output", metavar="PATH", help="Write to a file, in the format of its extension."
)
text_or_json_flag = click.option(
    "--format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="A summary to read, or every value.",
)
