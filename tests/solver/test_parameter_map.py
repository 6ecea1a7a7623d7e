"""Elimination of fixed values and equalities, and derived quantities."""

import numpy as np
import pytest

from lsqstudio import FitError, formula
from lsqstudio.solver.parameter_map import AffineParameterMap


@pytest.fixture
def parameter_map():
    """The parameters a, b and c, with c = 3 and a + 2*b = c."""
    identity = AffineParameterMap.from_basis(
        np.eye(3), names=("a", "b", "c"), derived={"product": formula.parse("a*b")}
    )
    fixed = identity.eliminate_equality(np.array([0.0, 0, 1]), 3)
    return fixed.eliminate_equality(np.array([1.0, 2, -1]), 0)


def test_values_and_substitutions_satisfy_equalities(parameter_map):
    assert parameter_map.free_names == ("a",)
    assert parameter_map.compute_values(np.array([5.0])) == pytest.approx([5, -1, 3])
    substitutions = parameter_map.build_substitutions()
    values = {name: formula.evaluate(tree, {"a": 5.0}) for name, tree in substitutions.items()}
    assert values == pytest.approx({"b": -1, "c": 3})


def test_derived_quantity_is_differentiated_through_equalities(parameter_map):
    free = np.array([5.0])
    values = parameter_map.compute_values(free)
    jacobian = parameter_map.compute_derived_jacobian(values) @ parameter_map.compute_jacobian(free)
    assert parameter_map.compute_derived(values) == pytest.approx({"product": -5})
    assert jacobian.item() == pytest.approx(1.5 - 5)


def test_redundant_equality_is_ignored_and_infeasible_equality_is_rejected(parameter_map):
    row = np.array([2.0, 4, 0])
    assert parameter_map.eliminate_equality(row, 6) is parameter_map
    with pytest.raises(FitError, match="contradict"):
        parameter_map.eliminate_equality(row, 7)
