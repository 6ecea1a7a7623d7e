"""The options of a fit, and the syntax of its model, loss and penalty: `huber(delta=0.4)`."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list, use_ascii_minus
from lsqstudio.typing import Floats

_CALL_PATTERN = re.compile(r"\s*([A-Za-z][\w\- ]*?)\s*(?:\(([^()]*)\))?\s*")
_KEYWORD_VALUES = {"auto": None, "true": True, "false": False}


class _Flag(NamedTuple):
    """The metadata of a `FitOptions` field. See `FitOptionSpec`."""

    flag: str
    help: str
    metavar: str | None = None


class FitOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Everything that determines a fit apart from the data, as serializable values.

    This is the only list of fit options: command-line flags are generated from its metadata.
    """

    model: Annotated[
        str, _Flag("--model", "poly(3), linear, gaussian + line, a*exp(-x/tau) + c, ...", "M")
    ] = "poly(1)"
    loss: Annotated[str, _Flag("--loss", "{losses}, or a formula in r, y and f.", "L")] = "squared"
    penalty: Annotated[
        str, _Flag("--penalty", "{penalties}: as in lasso(0.1), or automatic.", "P")
    ] = "none"
    penalised: Annotated[
        tuple[str, ...], _Flag("--penalise", "In a formula, penalize this parameter.", "NAME")
    ] = ()
    """The parameters of a formula that the penalty applies to."""

    start: Annotated[dict[str, float], _Flag("--start", "A value to try first.", "a=1")] = {}
    refine: Annotated[bool, _Flag("--refine", "Stay in the minimum nearest to --start.")] = False
    """Minimize locally from `start`, with no global search."""

    fix: Annotated[dict[str, float], _Flag("--fix", "Hold a parameter.", "a=1")] = {}
    bounds: Annotated[
        dict[str, tuple[float | None, float | None]], _Flag("--bound", "Limit a parameter.", "a=0:")
    ] = {}
    equalities: Annotated[
        tuple[str, ...], _Flag("--equality", "Such as 'a = b = c' or 'area_2 = 0.5*area_1'.", "EQ")
    ] = ()
    through: Annotated[
        tuple[tuple[float, ...], ...], _Flag("--through", "A point to pass through.", "X,Y")
    ] = ()
    """Points that the curve must interpolate, each as its predictors followed by y."""
    derived: Annotated[
        dict[str, str], _Flag("--derive", "A quantity to report: 'g = 4*pi^2/slope'.", "NAME=EXPR")
    ] = {}
    """Expressions in the parameters and in other derived quantities, by name."""
    x_range: Annotated[
        tuple[float | None, float | None],
        _Flag("--x-range", "Fit only the rows in this range. Either end may be empty.", "A:B"),
    ] = (None, None)

    reference_levels: Annotated[
        dict[str, str],
        _Flag("--reference-level", "The level that the others are compared with.", "COL=LEVEL"),
    ] = {}
    """By the name of a categorical predictor. The default is its first level."""

    correlation: Annotated[
        str, _Flag("--correlation", "Errors correlated from row to row: ar1 or ar1(0.6).", "C")
    ] = "none"
    relative_sigma: Annotated[
        bool, _Flag("--relative-sigma", "Scale sigma to suit the scatter.")
    ] = False
    variance_weights: Annotated[
        bool, _Flag("--variance-weights", "Weight each series or response by its own variance.")
    ] = False
    level: Annotated[
        float, _Flag("--level", "The confidence level of intervals. [default: {default}]")
    ] = 0.95

    folds: Annotated[
        int, _Flag("--folds", "The folds of cross-validation. [default: {default}]")
    ] = 10
    rule: Annotated[Literal["min", "1se"], _Flag("--rule", "How cross-validation picks.")] = "min"
    seed: Annotated[
        int, _Flag("--seed", "The seed of folds and searches. [default: {default}]")
    ] = 0

    def replace_fields(self, **changes: object) -> "FitOptions":
        return msgspec.structs.replace(self, **changes)

    def get_bounds(self, names: Sequence[str]) -> tuple[Floats, Floats]:
        """Return the lower and upper bounds of `names`, infinite where there is none."""
        pairs = np.array([self.bounds.get(name, (None, None)) for name in names], dtype=float)
        lower, upper = pairs.reshape(-1, 2).T
        return np.fmax(lower, -np.inf), np.fmin(upper, np.inf)


class FitOptionSpec(NamedTuple):
    """A `FitOptions` field with its command-line metadata."""

    name: str
    value_type: Any
    default: Any
    flag: str
    help: str
    """A `str.format` template that may use `default`, `losses` and `penalties`."""
    metavar: str | None

    @property
    def is_repeatable(self) -> bool:
        """Whether each occurrence of the flag adds one item to a collection."""
        return get_origin(self.value_type) is dict or ... in get_args(self.value_type)


def list_fit_options() -> tuple[FitOptionSpec, ...]:
    """Describe the fields of `FitOptions`, in order of declaration."""
    annotations, defaults = get_type_hints(FitOptions, include_extras=True), FitOptions()
    specs = []
    for name in FitOptions.__struct_fields__:
        value_type, metadata = get_args(annotations[name])
        specs.append(FitOptionSpec(name, value_type, getattr(defaults, name), *metadata))
    return tuple(specs)


@dataclass(frozen=True)
class Hyperparameter:
    """A setting of a model, loss or penalty: its valid values and its control in the window."""

    name: str
    label: str
    kind: Literal["linear", "log", "count", "switch", "typed"]
    """A linear, logarithmic or integer slider, a check box, or a text field."""
    is_allowed: Callable[[float], bool]
    requirement: str
    """`is_allowed` in words, to follow "must be" in an error message."""
    slider_range: tuple[float, float] | None = None
    """None if the range depends on the data: see `compute_slider_range`."""
    supports_auto: bool = False
    """Whether the value may be None, written `auto`, to estimate it from the data."""
    is_keyword_only: bool = False
    """Whether it is written as `name=value` even as the first argument."""

    def validate(self, value: Any, component_name: str) -> float | int | bool | None:
        """Return `value` converted to this hyperparameter's type, or raise `FitError`."""
        if value is None and self.supports_auto:
            return None
        has_valid_type = value is not None and isinstance(value, bool) == (self.kind == "switch")
        is_valid = has_valid_type and math.isfinite(value) and self.is_allowed(value)
        if not is_valid or (self.kind == "count" and value != int(value)):
            raise FitError(
                f"In {component_name}, {self.name} must be {self.requirement}, "
                f"not {_format_argument(value)}."
            )
        return {"count": int, "switch": bool}.get(self.kind, float)(value)


@dataclass(frozen=True)
class ComponentSpec:
    """A model, loss, penalty or correlation structure. `parse_component` inverts its `str()`.

    Only a subclass that adds a field needs to repeat `@dataclass(frozen=True)`.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    description: ClassVar[str]
    group: ClassVar[str] = ""
    hyperparameters: ClassVar[tuple[Hyperparameter, ...]] = ()

    def __post_init__(self) -> None:
        for hyperparameter in self.hyperparameters:
            value = hyperparameter.validate(getattr(self, hyperparameter.name), self.name)
            object.__setattr__(self, hyperparameter.name, value)

    def replace_fields(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @property
    def primary_hyperparameter(self) -> Any:
        """The degree, threshold, strength or count: None if automatic, 0 if there is none."""
        return getattr(self, self.hyperparameters[0].name) if self.hyperparameters else 0.0

    def is_hyperparameter_relevant(self, hyperparameter: Hyperparameter) -> bool:
        """Whether it has any effect on the columns that this was parsed for."""
        return True

    def with_primary_hyperparameter(self, value: float) -> Self:
        return self.replace_fields(**{self.hyperparameters[0].name: value})

    def __str__(self) -> str:
        defaults = {field.name: field.default for field in fields(self)}
        arguments = []
        for index, hyperparameter in enumerate(self.hyperparameters):
            value, default = getattr(self, hyperparameter.name), defaults[hyperparameter.name]
            if index == 0 and not hyperparameter.is_keyword_only:
                if value is not None or default is not None:
                    arguments.append(_format_argument(value))
            elif value != default:
                arguments.append(f"{hyperparameter.name}={_format_argument(value)}")
        return f"{self.name}({', '.join(arguments)})" if arguments else self.name


SpecT = TypeVar("SpecT", bound=ComponentSpec)


def make_registry_decorator(registry: dict[str, Any]) -> Callable[[type[SpecT]], type[SpecT]]:
    """Return a class decorator that adds to `registry`, which the parser and the panels read."""

    def register(component_class: type[SpecT]) -> type[SpecT]:
        registry[component_class.name] = component_class
        return component_class

    return register


def parse_component(text: str, registry: Mapping[str, type[SpecT]]) -> SpecT | None:
    """Parse `name(arguments)`. Return None if `text` names nothing in `registry`."""
    call = _CALL_PATTERN.fullmatch(text)
    component_class = registry.get(re.sub(r"[\- ]", "_", call[1].lower())) if call else None
    if call is None or component_class is None:
        return None
    names = [hyperparameter.name for hyperparameter in component_class.hyperparameters]
    arguments = call[2].split(",") if call[2] and call[2].strip() else []
    values: dict[str, float | bool | None] = {}
    for index, argument in enumerate(arguments):
        key, _, value = (part.strip() for part in argument.rpartition("="))
        key = key or "".join(names[index : index + 1])
        if key not in names or key in values:
            accepted = format_list(names) if names else "no settings"
            raise FitError(
                f"{component_class.name} takes {accepted}, so {text.strip()!r} can't be read."
            )
        values[key] = _parse_argument(value, component_class.name)
    return component_class(**values)


def _parse_argument(text: str, component_name: str) -> float | bool | None:
    if text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    try:
        return float(use_ascii_minus(text))
    except ValueError:
        raise FitError(f"In {component_name}, {text!r} is not a number.") from None


def _format_argument(value: float | bool | None) -> str:
    return "auto" if value is None else str(value).lower().removesuffix(".0")
