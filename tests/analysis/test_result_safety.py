"""A result cannot be changed through what it returns, pickles, and rejects bad arguments."""

import pickle
from contextlib import suppress

import numpy as np
import pytest

import lsqstudio
from lsqstudio import FitError

X = np.linspace(0, 5, 30)
NOISE = np.random.default_rng(0).normal(0, 0.05, (2, 30))
Y = 3 * np.exp(-X / 1.5) + 0.5 + NOISE[0]
FITTERS = {
    "polynomial": lambda: lsqstudio.fit(X, Y, "poly(2)", sigma=0.05),
    "huber": lambda: lsqstudio.fit(np.r_[X, np.nan], np.r_[Y, 1], loss="huber"),
    "formula": lambda: lsqstudio.fit(X, Y, "a*exp(-x/tau) + c"),
    "typed loss": lambda: lsqstudio.fit(X, Y, loss="abs(r)^1.5"),
    "named": lambda: lsqstudio.fit(X, Y, "exponential_decay", "huber(0.1)", folds=2),
    "spline": lambda: lsqstudio.fit(X, Y, "spline"),
    "bootstrap": lambda: lsqstudio.fit(X, Y, "poly(3)", penalty="lasso(0.01)").bootstrap(20),
    "global": lambda: lsqstudio.fit_many(X, Y + NOISE, "a*exp(-x/tau) + c", share="tau")[0],
}


def list_values(fit):
    """Return the public attributes of `fit`, and of the parts of it that the manual describes."""
    values = []
    for owner in (fit, fit.data, fit.statistics, fit.influence, fit.uncertainty, fit.out_of_fold):
        for name in dir(owner):
            with suppress(FitError):
                values += [] if name.startswith("_") else [(name, getattr(owner, name))]
    return [pair for pair in values if isinstance(pair[1], np.ndarray | dict | list | float)]


@pytest.mark.parametrize("name", FITTERS)
def test_changing_what_a_fit_returns_does_not_change_the_fit(name):
    fit, expected = FITTERS[name](), repr(list_values(FITTERS[name]()))
    fit.residuals[:] = 0
    for _, value in list_values(fit):
        if isinstance(value, dict | list):
            value.clear()
        elif isinstance(value, np.ndarray) and value.flags.writeable:
            value.fill(7)
    assert repr(list_values(fit)) == expected


@pytest.mark.parametrize("name", FITTERS)
def test_fit_pickles_after_every_statistic_is_computed(name):
    fit = FITTERS[name]()
    list_values(fit)
    expected = fit.export("json", at=[1.0])
    assert pickle.loads(pickle.dumps(fit)).export("json", at=[1.0]) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.inverse([1, 2]), "y must be one number"),
        (lambda fit: fit.inverse(None), "y must be a finite number"),
        (lambda fit: fit.slope("a"), "x must be a finite number"),
        (lambda fit: fit.area([1], 2), "start must be one number"),
        (lambda fit: fit.bootstrap(50.5), "samples must be a whole number"),
        (lambda fit: fit.bootstrap(50, seed=1.5), "seed must be a whole number"),
        (lambda fit: fit.suggest(-1), "count must be 0 or more"),
        (lambda fit: fit.export(3), "no format 3"),
        (lambda _: lsqstudio.fit_many(None, [Y, Y]), "x must be an array"),
        (lambda _: lsqstudio.fit_many(X, [Y, Y], share=3), "names of parameters"),
        (lambda _: lsqstudio.fit_many(X, [Y, Y], jobs="all"), "jobs must be"),
        (lambda fit: lsqstudio.compare(fit), "fits must be"),
        (lambda fit: lsqstudio.compare({"a": 1}), "fits must be"),
    ],
)
def test_bad_argument_is_named(call, message):
    with pytest.raises(FitError, match=message):
        call(lsqstudio.fit(X, Y))


def test_whole_float_is_a_count():
    fit = lsqstudio.fit(X, Y)
    assert fit.bootstrap(1e2).stderr == fit.bootstrap(100).stderr


def test_list_of_fits_is_named_by_model():
    fits = [lsqstudio.fit(X, Y, model) for model in ("poly(1)", "poly(2)", "poly(1)")]
    names = [entry.name for entry in lsqstudio.compare(fits).entries]
    assert names == ["poly(1)", "poly(2)", "poly(1) 2"]


@pytest.mark.parametrize("loss", ["squared", "huber", "bisquare"])
def test_power_law_stays_finite_at_zero_and_names_the_row(loss):
    fit = lsqstudio.fit(X, np.r_[5, 2 * X[1:] ** -0.5 + NOISE[0, 1:]], "power", loss)
    assert np.isfinite(fit.rmse)
    assert any("row 1" in note for note in fit.solution.notes)
