"""The public API: its docstring examples run, and its keywords agree with `FitOptions`."""

import doctest
import inspect
import re

import msgspec
import numpy as np
import pytest

import lsqstudio
from lsqstudio.analysis.surface import Framing, loss_surface
from lsqstudio.api import build_fit_options
from lsqstudio.cli import fit as fit_commands
from lsqstudio.export import ExportOptions
from lsqstudio.solver import FitOptions
from lsqstudio.solver.data import WEIGHTING_FIELDS
from lsqstudio.solver.options import list_fit_options
from lsqstudio.tables import Ambiguous

X = np.arange(1.0, 13)
Y = 3 + 0.5 * X + np.sin(X)
NON_DEFAULT_OPTIONS = {
    "model": "a + b*x + c*x^2 + d*x^3 + g*sin(x)",
    "loss": "huber(2)",
    "penalty": "ridge(0.1)",
    "penalised": ("b",),
    "start": {"b": 0.5},
    "refine": True,
    "fix": {"d": 0.0},
    "bounds": {"b": (0.0, None)},
    "equalities": ("c = 0",),
    "through": ((0.0, 3.0),),
    "derived": {"ratio": "a/b"},
    "x_range": (1.0, None),
    "reference_levels": {"site": "south"},
    "correlation": "ar1(0.2)",
    "relative_sigma": True,
    "variance_weights": True,
    "level": 0.9,
    "folds": 3,
    "rule": "1se",
    "seed": 7,
}


def collect_public_docstrings():
    """Return the docstrings of the public objects and of their public members, by name."""
    objects = [getattr(lsqstudio, name) for name in lsqstudio.__all__]
    docstrings = {}
    for public in (*objects, Ambiguous, Framing, loss_surface):
        docstrings[public.__name__] = public.__doc__
        for base in reversed(getattr(public, "__mro__", ())):
            if base.__module__.startswith("lsqstudio"):
                docstrings |= {
                    f"{public.__name__}.{name}": member.__doc__
                    for name, member in vars(base).items()
                    if not name.startswith("_") and hasattr(member, "__get__")
                }
    return docstrings


DOCSTRINGS = collect_public_docstrings()


def list_documented_parameters(function):
    """Return the names in the "name : type" lines of a numpydoc docstring."""
    docstring = inspect.getdoc(function).partition("See Also")[0]
    entries = re.findall(r"^(\w+(?:, \w+)*) : ", docstring, re.MULTILINE)
    return [name for entry in entries for name in entry.split(", ")]


def get_named_parameters(function):
    parameters = inspect.signature(function).parameters.items()
    return {name: item for name, item in parameters if item.kind is not item.VAR_KEYWORD}


def test_every_public_object_and_member_has_a_docstring():
    assert [name for name, text in DOCSTRINGS.items() if not text] == []


@pytest.mark.parametrize(
    "name", [name for name, text in DOCSTRINGS.items() if ">>>" in (text or "")]
)
def test_docstring_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"lsqstudio": lsqstudio, "np": np}
    examples = doctest.DocTestParser().get_doctest(DOCSTRINGS[name], namespace, name, None, None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert runner.run(examples).failed == 0


@pytest.mark.parametrize(
    ("function", "extra_parameter"), [(lsqstudio.fit, "covariance"), (lsqstudio.show, "block")]
)
def test_keywords_and_defaults_match_fit_options(function, extra_parameter):
    parameters, names = get_named_parameters(function), FitOptions.__struct_fields__
    assert set(parameters) == {"x", "y", *WEIGHTING_FIELDS, *names, extra_parameter}
    assert build_fit_options(**{name: parameters[name].default for name in names}) == FitOptions()
    assert list_documented_parameters(function) == list(parameters)


def test_non_default_options_cover_every_field():
    changed_fields = msgspec.to_builtins(FitOptions(**NON_DEFAULT_OPTIONS))
    assert set(changed_fields) == set(FitOptions.__struct_fields__)


def test_fit_forwards_every_option(monkeypatch):
    monkeypatch.setattr(lsqstudio.Fit, "from_data", lambda data, options: options)
    assert lsqstudio.fit(X, Y, **NON_DEFAULT_OPTIONS) == FitOptions(**NON_DEFAULT_OPTIONS)


def test_show_forwards_every_option(monkeypatch):
    monkeypatch.setattr("lsqstudio.gui.application.show_window", lambda document, block: document)
    document = lsqstudio.show(X, Y, sigma=2, sigma_x="0.1*x", weight=X, **NON_DEFAULT_OPTIONS)
    assert document.options == FitOptions(**NON_DEFAULT_OPTIONS)
    series = document.current
    assert (series.sigma, series.sigma_x) == ("2", "0.1*x")
    assert series.table.columns[series.weight].values == pytest.approx(X)


@pytest.mark.parametrize("function", [lsqstudio.fit, lsqstudio.show])
def test_unknown_keyword_raises_fit_error(function):
    with pytest.raises(lsqstudio.FitError, match="bonds"):
        function(X, Y, bonds={"c0": (0, 1)})


def test_command_line_has_a_flag_for_every_fit_option():
    flags = {parameter.name: parameter.opts for parameter in fit_commands.fit.params}
    assert all(flags[spec.name] == [spec.flag] for spec in list_fit_options())


def test_every_export_option_is_documented():
    methods = lsqstudio.Fit.export, lsqstudio.Fit.plot
    documented = {name for method in methods for name in list_documented_parameters(method)}
    assert documented == {"format", *ExportOptions.__struct_fields__}
