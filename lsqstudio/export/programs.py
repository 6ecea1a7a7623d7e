"""A whole exported program: the curve or its lookup table, its inverse, and their measured errors.

An error is measured by repeating the program's arithmetic in numpy, over the range of the data.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lsqstudio import formula
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.export import codegen, inverse
from lsqstudio.export.codegen import CurveRoutine, LookupTable
from lsqstudio.export.context import ExportContext
from lsqstudio.export.languages import (
    C_SINGLE,
    C,
    Language,
    list_called_functions,
    list_unsupported_functions,
)
from lsqstudio.export.lookup_table import find_fewest_knots, sample_curve
from lsqstudio.export.ode_code import format_ode_function
from lsqstudio.export.options import ExportOptions
from lsqstudio.formatting import format_count, round_significant
from lsqstudio.formula import FUNCTIONS, Name, Number
from lsqstudio.formula.inversion import list_solutions
from lsqstudio.solver.models import find_error_tolerance
from lsqstudio.typing import Floats

_TEST_POINT_COUNT = 20_001
_MAX_TEST_VALUES = 2_000_000
"""Limits the test points of a surface, times its number of terms."""
_ROUNDING_MARGIN = 1.5
"""Rounding errors are stated this much larger, for the points and compilers that were not tried."""
_MAX_CLOSED_FORM_LOSS = 100
"""A closed form is used unless its error exceeds that of the iteration by this factor."""
_TYPE_NAMES: dict[type, str] = {np.float64: "double", np.float32: "float"}
_USED_NAMES = (
    r"x\d*|y|t\d*|xs|ys|a|b|i|k|u|f[abxu]|step|low|high|middle|main|range|math|Math|[jy][01n]"
)


def render_program(language: Language, context: ExportContext, options: ExportOptions) -> str:
    return _Program(language, context, options).render()


def render_c(context: ExportContext, options: ExportOptions) -> str:
    return render_program(C_SINGLE if options.single else C, context, options)


@dataclass(frozen=True, eq=False)
class _Program:
    language: Language
    context: ExportContext
    options: ExportOptions

    def render(self) -> str:
        language, name = self.language, self.options.function_name
        _validate_function_name(language, name)
        is_plain = not self.options.inverse and self.options.lookup_error is None
        if is_plain and (ode_function := format_ode_function(language, self.context.result)):
            code, called = ode_function
            is_joint = bool(self.context.result.data.response_names)
            notes = ["The function takes x1, and returns every response by its name."] * is_joint
            code = re.sub(r"\bmodel\b", name, code)
            return codegen.assemble_program(language, self.context, code, called, notes)
        curve = self.curve
        remarks, functions = [], []
        if isinstance(curve, LookupTable):
            remarks += curve.remarks
            parts = [codegen.format_lookup_function(language, self.context, curve, name)]
        else:
            functions += list_called_functions(curve.value)
            parts = [codegen.format_function(language, curve, name)]
        remarks += [*self._describe_errors(), *self._describe_data_error()]
        if self.options.inverse:
            solver = self._choose_inverse()
            parts.append(self._format_inverse(solver))
            remarks += self._describe_inverse(solver)
            if isinstance(solver, CurveRoutine):
                functions += list_called_functions(solver.value)
            if language.has_trailing_dependencies:  # Only a file's first function can be called.
                parts.reverse()
        return codegen.assemble_program(
            language, self.context, "\n\n".join(parts), list(dict.fromkeys(functions)), remarks
        )

    @property
    def dtype(self) -> type:
        return np.float32 if self.language is C_SINGLE else np.float64

    @property
    def is_multivariate(self) -> bool:
        data = self.context.result.data
        return data.predictor_count > 1 or bool(data.categories)

    @cached_property
    def curve(self) -> CurveRoutine | LookupTable:
        options = self.options
        if self.is_multivariate and (options.inverse or options.lookup_error is not None):
            raise FitError("An inverse function or a lookup table needs one numeric predictor.")
        if options.lookup_error is not None:
            return self._build_shortest_table(options.lookup_error)
        routine = CurveRoutine.from_context(self.context, is_normalized=self.dtype is np.float32)
        dialect = self.language.dialect
        unsupported = list_unsupported_functions(dialect, routine.value) if routine else []
        if routine and not unsupported:
            return routine
        return codegen.build_lookup_table(self.context, self.language.title, unsupported)

    @cached_property
    def test_x(self) -> Floats:
        """The data and a grid or, with several predictors, random points and corners."""
        result, data = self.context.result, self.context.result.data
        if not self.is_multivariate:
            rows = codegen.subsample_rows(data.x, _TEST_POINT_COUNT)
            return np.union1d(rows, np.linspace(*data.x_range, _TEST_POINT_COUNT))
        count = min(_TEST_POINT_COUNT, _MAX_TEST_VALUES // (len(result.params) + 1))
        rng, (low, high) = np.random.default_rng(0), data.x_range
        points = low + (high - low) * rng.uniform(-0.1, 1.1, (count, data.predictor_count)).clip(
            0, 1
        )
        for index, category in data.categories.items():
            points[:, index] = rng.choice(category.codes, count)
        rows = codegen.subsample_rows(data.x, count)
        return np.concatenate([rows, points.reshape(-1, *rows.shape[1:])])

    @cached_property
    def test_y(self) -> Floats:
        return self.context.result.predict(self.test_x)

    def _build_shortest_table(self, max_error: float) -> LookupTable:
        result = self.context.result
        if not 0 < max_error < math.inf:
            raise FitError(f"The error of a lookup table must be above 0, not {max_error:g}.")
        if not np.ptp(result.data.x_range):
            raise FitError("A lookup table needs a range of x, but every point has the same x.")
        x, y = sample_curve(result.predict, self.test_x, max_error)
        tolerance = max_error
        # Rounding takes part of the error, by an amount that is known only for a given table.
        for _ in range(3):
            table = LookupTable(*find_fewest_knots(x, y, tolerance), [])
            error, rounding_error = self._measure_errors(table, self.dtype)
            if error + rounding_error <= max_error:
                rows = format_count(len(table.x), "row")
                remark = (
                    f"A table of {rows}, the fewest within {max_error:g} by linear interpolation."
                )
                return table._replace(remarks=[remark, "It returns NaN outside the range of x."])
            if (tolerance := min(tolerance, max_error - 1.2 * rounding_error)) < max_error / 4:
                raise FitError(
                    f"In {_TYPE_NAMES[self.dtype]}, rounding alone misses the curve by "
                    f"{rounding_error:.2g}. Allow a lookup table a larger error than {max_error:g}."
                )
        raise FitError(f"The curve jumps, so no lookup table is within {max_error:g} of it.")

    def _measure_errors(
        self, curve: CurveRoutine | LookupTable, dtype: type
    ) -> tuple[float, float]:
        """Return the largest error of interpolation, and a bound on what rounding adds to it."""
        x, y = self.test_x, self.test_y
        if isinstance(curve, LookupTable):
            x = curve.x if self.is_multivariate else np.concatenate([x, _subdivide(curve.x)])
            y = self.context.result.predict(x)
        unrounded = curve.evaluate(x, np.float64) if isinstance(curve, LookupTable) else y
        is_defined = np.isfinite(y)
        rounding_error = _compute_max_error(curve.evaluate(x, dtype), unrounded, is_defined)
        floor = float(np.finfo(dtype).eps * np.abs(y[is_defined]).max())
        return _compute_max_error(unrounded, y, is_defined), _ROUNDING_MARGIN * max(
            rounding_error, floor
        )

    def _list_stated_types(self, curve: CurveRoutine | LookupTable) -> Sequence[type]:
        """C in double also states the error in float, if its constants fit in one."""
        if self.dtype is np.float32:
            if (constant := _find_constant_beyond_float32(curve)) is not None:
                raise FitError(
                    f"This curve needs the number {constant:.3g}, which a float can't hold. "
                    "Export it in double, or fit in other units."
                )
            return [np.float32]
        is_firmware = self.options.inverse or self.options.lookup_error is not None
        if not (is_firmware or (self.is_multivariate and isinstance(curve, CurveRoutine))):
            return []
        has_float = self.language is C and _find_constant_beyond_float32(curve) is None
        return [np.float64, np.float32] if has_float else [np.float64]

    def _describe_errors(self) -> list[str]:
        sentences, limit = [], self.options.lookup_error
        for dtype in self._list_stated_types(self.curve):
            error = sum(self._measure_errors(self.curve, dtype))
            bound = _format_bound(error, self.test_y, limit if limit and error <= limit else None)
            rounding = ", with x rounded to float too," if dtype is np.float32 else ""
            sentences.append(
                f"In {_TYPE_NAMES[dtype]}{rounding} it misses the curve by up to {bound}."
            )
        return sentences

    def _describe_data_error(self) -> list[str]:
        """State the error at the fitted points, and whether it exceeds a tolerance of the model."""
        result = self.context.result
        if self.is_multivariate and isinstance(self.curve, LookupTable):
            return []
        x, y = result.data.x, result.data.y
        error = _compute_max_error(self.curve.evaluate(x, self.dtype), y, np.isfinite(y))
        sentences = [f"Its largest error at the fitted points is {_format_bound(error, y)}."]
        tolerance = find_error_tolerance(result.solution.problem.options)
        if tolerance and error > tolerance:
            sentences.append(
                f"Warning: That exceeds the tolerance of {tolerance:g}. The curve leaves "
                f"{tolerance - result.max_error:.2g} of it for rounding and a lookup table."
            )
        return sentences

    def _build_bracket(self, dtype: type) -> inverse.Bracket:
        x, y = self.test_x, self.test_y
        a, b = x[[0, -1] if y[0] < y[-1] else [-1, 0]].tolist()
        margin = sum(self._measure_errors(self.curve, dtype))
        tolerance = 2 * float(np.finfo(dtype).eps) * max(abs(a), abs(b))
        return inverse.Bracket(a, b, float(y.min() - margin), float(y.max() + margin), tolerance)

    def _choose_inverse(self) -> CurveRoutine | None:
        """Return the most accurate closed form, or None to iterate."""
        inverse.require_monotonic(self.context.result, self.test_x, self.test_y)
        if not isinstance(curve := self.curve, CurveRoutine):
            return None
        constants = {name: node for name, node in curve.locals.items() if isinstance(node, Number)}
        variables = {name: node for name, node in curve.locals.items() if name not in constants}
        candidates = [
            CurveRoutine(
                ("y",),
                {n: constants[n] for n in constants if n in formula.get_name_set(tree)},
                tree,
            )
            for tree in list_solutions(formula.substitute(curve.value, variables), "x", Name("y"))
            if not list_unsupported_functions(self.language.dialect, tree)
        ]
        if not candidates:
            return None
        errors = [self._measure_inverse_error(each, self.dtype) for each in candidates]
        max_error = _MAX_CLOSED_FORM_LOSS * self._measure_inverse_error(None, self.dtype)
        is_accurate = min(errors) <= min(max_error, 1e-2 * np.ptp(self.test_x))
        return candidates[int(np.argmin(errors))] if is_accurate else None

    def _measure_inverse_error(self, closed_form: CurveRoutine | None, dtype: type) -> float:
        x, y = self.test_x, self.test_y
        if isinstance(self.curve, LookupTable):
            x = np.concatenate([x, _subdivide(self.curve.x)])
            y = self.context.result.predict(x)
        if closed_form:
            roots = closed_form.evaluate(y, dtype)
        else:
            bracket = self._build_bracket(dtype)
            roots = bracket.solve(lambda u: self.curve.evaluate(u, dtype), y, dtype)
        floor = 2 * float(np.finfo(dtype).eps * np.abs(x).max())
        return _ROUNDING_MARGIN * max(_compute_max_error(roots, x, np.isfinite(y)), floor)

    def _describe_inverse(self, closed_form: CurveRoutine | None) -> list[str]:
        low, high = self.test_y.min(), self.test_y.max()
        method = "in closed form" if closed_form else "by a bracketed iteration, or else NaN"
        name = f"{self.options.function_name}_inverse"
        sentences = [f"{name} returns x for y from {low:.6g} to {high:.6g}, {method}."]
        for dtype in self._list_stated_types(self.curve):
            if (error := self._measure_inverse_error(closed_form, dtype)) < math.inf:
                bound = _format_bound(error, self.test_x)
                sentences.append(f"In {_TYPE_NAMES[dtype]} the inverse misses x by up to {bound}.")
        return sentences

    def _format_inverse(self, closed_form: CurveRoutine | None) -> str:
        language, name = self.language, self.options.function_name
        if closed_form:
            keywords = f"{language.keywords}|{name}"
            return codegen.format_function(
                replace(language, keywords=keywords), closed_form, f"{name}_inverse"
            )
        numbers = self._build_bracket(self.dtype)._asdict() | {"half": 0.5}
        return codegen.fill_template(
            inverse.TEMPLATES[language.title],
            function=name,
            inverse=f"{name}_inverse",
            type=_TYPE_NAMES[self.dtype],
            abs=language.dialect.functions["abs"].partition("(")[0],
            count=str(inverse.MAX_ITERATIONS),
            **{key: language.dialect.write(Number(value)) for key, value in numbers.items()},
        )


def _validate_function_name(language: Language, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,54}", name):
        raise FitError(
            f"The function name {name!r} must be a letter followed by up to 54 letters, digits "
            "and underscores."
        )
    library = re.findall(r"\w+", " ".join(language.dialect.functions.values()))
    is_function = name in library or name.removesuffix("f") in FUNCTIONS
    if is_function or re.fullmatch(f"{language.keywords}|{_USED_NAMES}", name):
        raise FitError(
            f"{name!r} is already in use in {language.title}. Choose another function name."
        )


def _subdivide(knots: Floats) -> Floats:
    """Return the knots with 15 points between each pair."""
    return np.interp(np.arange(16 * len(knots) - 15) / 16, np.arange(len(knots)), knots)


def _compute_max_error(actual: Floats, expected: Floats, mask: np.ndarray) -> float:
    differences = np.abs(actual[mask] - expected[mask])
    return float(np.nan_to_num(differences, nan=np.inf, posinf=np.inf).max())


def _format_bound(error: float, values: Floats, limit: float | None = None) -> str:
    """Round `error` up to two digits, but not past `limit`: "0.0031 (0.012% of its range)"."""
    if 0 < error < math.inf:
        unit = 10 ** (math.floor(math.log10(error)) - 1)
        error = min(math.ceil(error / unit) * unit, limit or math.inf)
    if not (extent := np.ptp(values[np.isfinite(values)])):
        return f"{error:.6g}"
    return f"{error:.6g} ({round_significant(100 * error / extent, 2):g}% of its range)"


def _find_constant_beyond_float32(curve: CurveRoutine | LookupTable) -> float | None:
    if isinstance(curve, LookupTable):
        constants = np.r_[curve.x.ravel(), abs(curve.y).max()]
    else:
        nodes = formula.walk(curve.expression)
        constants = np.array([node.value for node in nodes if isinstance(node, Number)])
    magnitudes, limits = abs(constants[constants != 0]), np.finfo(np.float32)
    is_beyond = (magnitudes < float(limits.tiny)) | (magnitudes > float(limits.max))
    return float(magnitudes[is_beyond][0]) if is_beyond.any() else None
