"""Each series in a batch gets the solution of a single fit."""

import numpy as np
import pytest

import lsqstudio
from lsqstudio import FitError, fit_many
from lsqstudio.api import build_fit_options
from lsqstudio.batch import Batch, BatchItem
from lsqstudio.batch.items import CANCELLED_MESSAGE
from lsqstudio.progress import Cancelled, watch_progress
from lsqstudio.solver import Data
from lsqstudio.solver.batch import vectorized

DECAY = "a*exp(-x/tau) + c"


def evaluate_peak(x, center, width):
    return np.exp(-(((x - center) / width) ** 2) / 2)


TRUE_CURVES = {
    DECAY: lambda x, u: (6 * u[0] - 2) * np.exp(-x / (0.3 + 6 * u[1])) + u[2],
    "gaussian + line": lambda x, u: u[0] * evaluate_peak(x, 1 + 8 * u[1], 0.2 + u[2]) + x,
    "a*exp(-(x - m)^2/w^2)": lambda x, u: (1 + u[0]) * evaluate_peak(x, 4 + u[1], 0.5 + u[2]),
    "a*sin(w*x + p)": lambda x, u: (1 + u[0]) * np.sin((2 + 0.3 * u[1]) * x + 7 * u[2]),
    "a*exp(-x/s) + b*exp(-x/t)": lambda x, u: 9 * np.exp(-x / (0.3 + u[0])) + np.exp(-x / 6) * 5,
}


def simulate_series(model, count, seed=0):
    """Return series of different lengths, each at its own unsorted x."""
    rng = np.random.default_rng(seed)
    xs = [rng.uniform(0, 10, rng.integers(40, 90)) for _ in range(count)]
    return xs, [TRUE_CURVES[model](x, rng.random(3)) + rng.normal(0, 0.05, len(x)) for x in xs]


def assert_matches_single_fits(batch, xs, ys, model, **options):
    for fit, x, y in zip(batch, xs, ys, strict=True):
        expected = lsqstudio.fit(x, y, model, **options)
        assert fit.rss == pytest.approx(expected.rss, rel=1e-9)
        for name, error in expected.stderr.items():
            assert fit.params[name] == pytest.approx(expected.params[name], abs=1e-4 * (error or 0))
            assert fit.stderr[name] == (error and pytest.approx(error, rel=1e-4))
        assert [f.kind for f in fit.verdict] == [f.kind for f in expected.verdict]


@pytest.mark.parametrize("model", TRUE_CURVES)
def test_each_series_matches_its_single_fit(model):
    xs, ys = simulate_series(model, 12)
    assert_matches_single_fits(fit_many(xs, ys, model), xs, ys, model)


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": "0.05 + 0.01*x"},
        {"fix": {"c": 0.5}},
        {"bounds": {"tau": (None, 3), "c": (0.3, None)}},
        {"loss": "huber"},
    ],
)
def test_the_options_of_fit_apply_to_each(options):
    xs, ys = simulate_series(DECAY, 6)
    assert_matches_single_fits(fit_many(xs, ys, DECAY, **options), xs, ys, DECAY, **options)


def test_only_a_few_of_many_similar_series_are_searched(monkeypatch):
    searches, solve = [], vectorized.solve_problem
    monkeypatch.setattr(vectorized, "solve_problem", lambda p: searches.append(p) or solve(p))
    rng, x = np.random.default_rng(1), np.linspace(0, 10, 60)
    taus = rng.uniform(0.5, 5, 300)
    batch = fit_many(x, 4 * np.exp(-x / taus[:, None]) + rng.normal(0, 0.02, (300, 60)), DECAY)
    assert batch.params["tau"] == pytest.approx(taus, rel=0.1)
    assert len(searches) < 10


@pytest.mark.parametrize("has_common_x", [True, False])
@pytest.mark.parametrize("model", [DECAY, "3*exp(-x/tau) + c", "a*exp(-(x - m)^2/w^2)"])
def test_noisy_series_reach_their_minima_with_few_searches(model, has_common_x, monkeypatch):
    rng = np.random.default_rng(2)
    xs = [np.linspace(0, 10, 80) if has_common_x else rng.uniform(0, 10, 80) for _ in range(12)]
    shape = (
        (lambda x, u: np.exp(-x / u))
        if "tau" in model
        else lambda x, u: evaluate_peak(x, 2 * u, 0.6)
    )
    ys = [3 * shape(x, rng.uniform(1, 4)) + rng.normal(0, 0.5, 80) for x in xs]
    searches, solve = [], vectorized.solve_problem
    monkeypatch.setattr(vectorized, "solve_problem", lambda p: searches.append(p) or solve(p))
    assert_matches_single_fits(fit_many(xs, ys, model), xs, ys, model)
    assert len(searches) <= 3


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_units_do_not_matter(unit):
    xs, ys = simulate_series(DECAY, 8)
    scaled = fit_many([x * unit for x in xs], [y / unit for y in ys], DECAY)
    assert scaled.params["tau"] / unit == pytest.approx(fit_many(xs, ys, DECAY).params["tau"], 1e-5)


def test_a_failed_series_has_its_error_and_the_others_complete():
    x = np.arange(1.0, 9)
    ys = {"good": 2 * x, "infinite": np.where(x == 3, np.inf, x), "short": x[:3], "also": 3 * x}
    batch = fit_many(x, ys, "line")
    assert batch.params["slope"] == pytest.approx([2, np.nan, np.nan, 3], nan_ok=True)
    assert list(batch.errors) == ["infinite", "short"]
    with pytest.raises(FitError, match="infinite on row 3"):
        batch["infinite"]


def test_a_long_table_is_split_by_its_labels():
    x = np.tile([1.0, 2, 3, 4], 2)
    labels = np.array(list("babababa"))
    batch = fit_many(x, np.where(labels == "a", 2 * x, 5 * x), "line", group=labels, sigma=0.1)
    assert batch.names == ["b", "a"]
    assert batch["a"].params["slope"] == pytest.approx(2)


def test_series_in_columns_are_rejected_with_advice_to_transpose():
    with pytest.raises(FitError, match="transpose"):
        fit_many(np.arange(10), np.ones((10, 3)))


def test_cancelling_keeps_what_has_finished():
    x = np.arange(5.0)
    batch = Batch(
        [BatchItem(str(k), Data.from_arrays(x, k * x)) for k in range(10)], build_fit_options()
    )

    def cancel_at_40_percent(fraction_done):
        if fraction_done is not None and fraction_done >= 0.4:
            raise Cancelled

    with pytest.raises(Cancelled), watch_progress(cancel_at_40_percent):
        batch.solve()
    assert [fit is not None for fit in batch] == [True] * 4 + [False] * 6
    assert set(batch.errors.values()) == {CANCELLED_MESSAGE}


def test_other_processes_give_the_same_fits():
    xs, ys = simulate_series(DECAY, 3)
    serial, parallel = (fit_many(xs, ys, DECAY, "huber", jobs=jobs) for jobs in (1, 2))
    assert [fit.stderr for fit in parallel] == [fit.stderr for fit in serial]
    assert parallel[0].data is parallel.items[0].data
