"""Standard errors of ridge with more predictors than rows, against the formula of its dual."""

import numpy as np
import pytest

from lsqstudio import fit


@pytest.mark.parametrize("strength", [10, 2])
def test_standard_errors_follow_the_dual_formula(strength):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 520)) * rng.uniform(0.1, 10, 520)
    y = x[:, :3].sum(axis=1) + rng.normal(size=len(x))
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    y_to_b = z.T @ np.linalg.inv(z @ z.T + len(x) * strength * np.eye(len(x)))
    expected = np.linalg.norm(y_to_b, axis=1) / x.std(axis=0)
    actual = np.array(list(fit(x, y, "linear", penalty=f"ridge({strength})").stderr.values()))[1:]
    assert np.allclose(actual / actual[0], expected / expected[0], rtol=1e-9, atol=0)
