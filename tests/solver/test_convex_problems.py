"""Every convex loss with every convex penalty reaches the minimum that CVXPY finds."""

import numpy as np
import pytest

from lsqstudio import fit
from lsqstudio.solver import LOSSES, PENALTIES, parse_loss, parse_penalty
from tests.solver.reference import build_centered_powers, compute_reference_minimum

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

CONVEX_LOSSES = [
    loss().with_primary_hyperparameter(0.3) if loss().primary_hyperparameter is None else loss()
    for loss in LOSSES.values()
]
CONVEX_LOSSES = [loss for loss in CONVEX_LOSSES if loss.is_convex and not loss.is_count]
CONVEX_PENALTIES = [
    penalty().with_primary_hyperparameter(0.02) if penalty.hyperparameters else penalty()
    for penalty in PENALTIES.values()
    if not penalty.is_count_limited
]


def simulate_sine(seed, row_count=60):
    rng = np.random.default_rng(seed)
    x = rng.uniform(2, 5, row_count)
    return rng, x, 4 + np.sin(2 * x) + 0.3 * rng.standard_t(4, row_count)


@pytest.mark.parametrize("penalty", CONVEX_PENALTIES, ids=str)
@pytest.mark.parametrize("loss", CONVEX_LOSSES, ids=str)
def test_convex_loss_and_penalty_reach_reference_minimum(loss, penalty):
    _, x, y = simulate_sine(1)
    result = fit(x, y, "poly(5)", str(loss), str(penalty))
    assert result.solution.is_converged
    assert result.objective == pytest.approx(
        compute_reference_minimum(build_centered_powers(x, 5), y, loss, penalty), 1e-6
    )


@pytest.mark.parametrize("penalty", CONVEX_PENALTIES, ids=str)
@pytest.mark.parametrize("loss", [loss for loss in CONVEX_LOSSES if not loss.is_minimax], ids=str)
def test_weighted_constrained_fit_reaches_reference_minimum(loss, penalty):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(40, 5))
    y = 9 + x @ [1, -1, 0.5, 0, 2] + 0.3 * rng.normal(size=40)
    sigma, weight = rng.uniform(0.5, 2, (2, 40))
    result = fit(
        *(x, y, "linear", str(loss), str(penalty), sigma),
        weight=weight,
        bounds={"c2": (0, None), "c5": (-1, 1.5)},
        equalities="c1 + 2*c3 = 1",
        fix={"c4": 0.25},
    )
    expected = compute_reference_minimum(
        *(x, y, loss, penalty, sigma, weight),
        lambda c: [c[2] >= 0, c[5] >= -1, c[5] <= 1.5, c[1] + 2 * c[3] == 1, c[4] == 0.25],
    )
    assert result.objective == pytest.approx(expected, 1e-6)
    assert result.params["c4"] == 0.25
    assert result.params["c2"] >= 0
    assert result.params["c1"] + 2 * result.params["c3"] == pytest.approx(1, 1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_degenerate_data_reach_reference_minimum(seed):
    """Covers ties, exact fits, collinear columns and more terms than rows."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rng.choice([2, 5, 30]), rng.choice([3, 8]))).round()
    x[:, 2] = x[:, 0] + x[:, 1]
    y = (
        x @ rng.normal(size=x.shape[1]) + rng.choice([0, 1]) * rng.normal(size=len(x))
    ).round() + 0.5
    loss, penalty = rng.choice(CONVEX_LOSSES), rng.choice(CONVEX_PENALTIES)
    result = fit(x, y, "linear", str(loss), str(penalty))
    assert result.solution.is_converged
    assert result.objective == pytest.approx(
        compute_reference_minimum(x, y, loss, penalty), rel=1e-5, abs=1e-7
    )


@pytest.mark.parametrize(
    ("formula_text", "loss_name"),
    [
        ("max(0.8*r, -0.2*r)", "quantile(0.8)"),
        ("abs((y - f)/y)", "mape"),
        ("abs(r)^1.5/1.5", "lp(1.5)"),
        ("max(0, abs(r) - 0.3)", "epsilon(0.3)"),
        ("r^2/2", "squared"),
    ],
)
def test_formula_loss_matches_named_loss(formula_text, loss_name):
    _, x, y = simulate_sine(3)
    expected = compute_reference_minimum(
        build_centered_powers(x, 3), y, parse_loss(loss_name), parse_penalty("lasso(0.01)")
    )
    assert fit(x, y, "poly(3)", formula_text, "lasso(0.01)").objective == pytest.approx(
        expected, 1e-6
    )


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber(delta=0.3)", "minimax"])
def test_lasso_sets_dropped_terms_to_exact_zero(loss):
    _, x, y = simulate_sine(4)
    result = fit(x, y, "poly(8)", loss, "lasso(0.05)")
    assert 0 < list(result.params.values()).count(0.0) < 9
    assert result.center == (x.min() + x.max()) / 2
    powers = np.vander(x - result.center, 9, increasing=True)
    assert powers @ list(result.params.values()) == pytest.approx(result.fitted, 1e-10)
