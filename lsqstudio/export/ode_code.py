"""Code generation for differential equations: a `model` that calls the language's own solver."""

import re
from dataclasses import replace
from string import Template
from typing import NamedTuple

import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.result import FitResult
from lsqstudio.export.languages import (
    JULIA,
    MATLAB,
    PYTHON,
    Language,
    R,
    list_called_functions,
    list_unsupported_functions,
    make_identifiers,
)
from lsqstudio.formatting import round_significant
from lsqstudio.formula import Node, Number
from lsqstudio.formula.systems import OdeSystem
from lsqstudio.typing import Floats

_RELATIVE_TOLERANCE = 1e-10
_FORCED_STEP_COUNT = 1000
"""The least step count of a system that depends on x, so that no step passes over an input."""


class _OdeSyntax(NamedTuple):
    program: str
    """A template of `model`. Its other identifiers are reserved."""
    state: str
    """A statement that reads the state `$name`, number `$index` from 0 or `$number` from 1."""
    column: str
    """The same, for the solution at every x."""
    responses: str
    """Collects several `$entries`."""
    entry: str
    """One response, with its `$name` and `$value`."""


_SYNTAXES = {
    PYTHON.title: _OdeSyntax(
        """\
def model(x):
    from scipy.integrate import solve_ivp

$parameters

    def derivatives($variable, state):
$states
        return [$derivatives]

    $variable = np.asarray(x, dtype=float)
    start, initial = $start, [$initial]
    solution = np.multiply.outer(initial, np.where($variable == start, 1.0, np.nan))
    for side, choose_end in (($variable > start, np.max), ($variable < start, np.min)):
        if side.any():
            solution[..., side] = solve_ivp(
                derivatives, (start, choose_end($variable[side])), initial, method="LSODA",
                dense_output=True, rtol=$rtol, atol=[$atol], max_step=$max_step,
            ).sol($variable[side])
$columns
    return $outputs""",
        "        $name = state[$index]",
        "    $name = solution[$index]",
        "{$entries}",
        '"$name": $value',
    ),
    MATLAB.title: _OdeSyntax(
        """\
function result = model(x)
$parameters
    $variable = double(x);
    start = $start;
    initial = [$initial].';
    options = odeset('RelTol', $rtol, 'AbsTol', [$atol].', 'MaxStep', $max_step, ...
        'InitialSlope', derivatives(start, initial, $values));
    solution = repmat(initial.', numel($variable), 1);
    for direction = [1, -1]
        side = direction*($variable(:) - start) > 0;
        if any(side)
            [distances, ~, rows] = unique(direction*($variable(side) - start));
            % With more than two times, the solver returns exactly those.
            times = start + direction*[0; distances(1)/2; distances(:)];
            [~, states] = ode15s(@(time, state) derivatives(time, state, $values), ...
                times, initial, options);
            solution(side, :) = states(rows + 2, :);
        end
    end
$columns
    result = $outputs;
end

function slopes = derivatives($variable, state, $values)
$states
    slopes = [$derivatives].';
end""",
        "    $name = state($number);",
        "    $name = reshape(solution(:, $number), size($variable));",
        "struct($entries)",
        "'$name', $value",
    ),
    R.title: _OdeSyntax(
        """\
model <- function(x) {
$parameters
  derivatives <- function($variable, state, unused) {
$states
    list(c($derivatives))
  }
  $variable <- x
  start <- $start
  initial <- c($initial)
  solution <- matrix(initial, length($variable), length(initial), byrow = TRUE)
  for (direction in c(1, -1)) {
    side <- which(direction*($variable - start) > 0)
    if (length(side) > 0) {
      times <- c(start, sort(unique($variable[side]), decreasing = direction < 0))
      states <- deSolve::lsoda(initial, times, derivatives, NULL, rtol = $rtol,
                               atol = c($atol), hmax = $max_step, maxsteps = 1e6)
      solution[side, ] <- states[match($variable[side], times), -1]
    }
  }
$columns
  $outputs
}""",
        "    $name <- state[[$number]]",
        "  $name <- solution[, $number]",
        "list($entries)",
        "$name = $value",
    ),
    JULIA.title: _OdeSyntax(
        """\
using OrdinaryDiffEq

function model(point)
$parameters
    function derivatives(state, _, $variable)
$states
        return [$derivatives]
    end
    start, initial = $start, Float64[$initial]
    problem = ODEProblem(derivatives, initial, (start, Float64(point)))
    solution = point == start ? initial : solve(
        problem, Rodas5P(); reltol = $rtol, abstol = [$atol], dtmax = $max_step
    ).u[end]
    $variable = point
$columns
    return $outputs
end""",
        "        local $name = state[$number]",
        "    $name = solution[$number]",
        "($entries)",
        "$name = $value",
    ),
}


def format_ode_function(language: Language, result: FitResult) -> tuple[str, list[str]] | None:
    """Return the code and the functions that it calls, or None if `language` has no solver."""
    system, syntax = result.solution.problem.model.ode_system, _SYNTAXES.get(language.title)
    if system is None or syntax is None:
        return None
    # Imported lazily: it loads SciPy's integrators, which no other export needs.
    from lsqstudio.solver.functions.integration import clamp_fractional_powers

    derivatives = [clamp_fractional_powers(tree, system.states) for tree in system.derivatives]
    trees = (*derivatives, *system.initial_values, *system.outputs)
    if any(list_unsupported_functions(language.dialect, tree) for tree in trees):
        return None
    identifiers = _assign_identifiers(language, syntax, system, [*result.params], trees)
    dialect, variable = (
        replace(language.dialect, format_name=identifiers.__getitem__),
        identifiers[system.variable],
    )

    def write_list(nodes: list[Node] | tuple[Node, ...]) -> str:
        return ", ".join(map(dialect.write, nodes))

    def write_states(template: str) -> str:
        return "\n".join(
            Template(template).substitute(
                name=identifiers[state], index=index, number=index + 1, variable=variable
            )
            for index, state in enumerate(system.states)
        )

    outputs = write_list(system.outputs)
    if names := result.data.response_names:
        keys = make_identifiers(names, lambda name: re.fullmatch(language.keywords, name))
        entries = (
            Template(syntax.entry).substitute(name=keys[name], value=dialect.write(output))
            for name, output in zip(names, system.outputs, strict=True)
        )
        outputs = Template(syntax.responses).substitute(entries=", ".join(entries))
    times = np.unique(np.atleast_2d(result.data.x.T)[0]) - system.start
    is_forced = any(system.variable in formula.get_name_set(tree) for tree in derivatives)
    max_step = (float(np.abs(times).max()) or 1.0) / (_FORCED_STEP_COUNT if is_forced else 1)
    assignments = (
        Template(language.assignment).substitute(
            name=identifiers[name], value=dialect.write(Number(value))
        )
        for name, value in result.params.items()
    )
    code = Template(syntax.program).substitute(
        parameters="\n".join(language.indent + line for line in assignments),
        values=", ".join(identifiers[name] for name in result.params) or "start",
        variable=variable,
        states=write_states(syntax.state),
        columns=write_states(syntax.column),
        derivatives=write_list(derivatives),
        initial=write_list(system.initial_values),
        start=dialect.write(Number(system.start)),
        rtol=_RELATIVE_TOLERANCE,
        atol=write_list([*map(Number, _choose_absolute_tolerances(system, result, times))]),
        max_step=dialect.write(Number(round_significant(max_step, 2))),
        outputs=outputs,
    )
    return code, [name for tree in trees for name in list_called_functions(tree)]


def _assign_identifiers(
    language: Language,
    syntax: _OdeSyntax,
    system: OdeSystem,
    parameters: list[str],
    trees: tuple[Node, ...],
) -> dict[str, str]:
    """Name the variables so that none shadows a keyword, a called function or a local."""
    blank_dialect = replace(language.dialect, format_name=lambda _: "0")
    code = " ".join([re.sub(r"%.*|\$\w+", "", syntax.program), *map(blank_dialect.write, trees)])
    reserved = set(re.findall(r"(?<![\w.])[A-Za-z]\w*", code))
    spellings = {
        name: name.replace("'", "_rate") for name in (system.variable, *system.states, *parameters)
    }
    spellings |= {
        name: name for name, text in spellings.items() if name != text and text in spellings
    }
    identifiers = make_identifiers(
        spellings.values(), lambda name: name in reserved or re.fullmatch(language.keywords, name)
    )
    return {name: identifiers[text] for name, text in spellings.items()}


def _choose_absolute_tolerances(system: OdeSystem, result: FitResult, times: Floats) -> list[float]:
    """Scale the tolerance by each state's largest magnitude over the data."""
    from lsqstudio.solver.functions.integration import get_integrator
    from lsqstudio.solver.functions.ode import FULL_ACCURACY

    curve = result.solution.curve
    with np.errstate(all="ignore"):
        states = get_integrator(system, curve.names, ()).solve(curve.values, times, FULL_ACCURACY)
    peaks = np.abs(states.values).max(axis=0).tolist()
    return [round_significant(0.01 * _RELATIVE_TOLERANCE * (peak or 1.0), 1) for peak in peaks]
