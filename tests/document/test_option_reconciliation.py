"""Fit options after a change of model or data."""

from dataclasses import replace

import numpy as np
import pytest

from lsqstudio.api import Fit
from lsqstudio.document import Document, Series
from lsqstudio.document.option_reconciliation import reconcile_options
from lsqstudio.solver import FitOptions
from lsqstudio.tables import Column, Table


def make_series():
    rng = np.random.default_rng(0)
    columns = tuple(Column(name, rng.uniform(1, 9, 30)) for name in "abcd")
    return Series(Table(columns, np.arange(30)), (0,), 3)


def apply_changes(options, **changes):
    before = Document((make_series(),), options=options)
    return reconcile_options(before, before.with_options(**changes)).options


def test_lower_degree_drops_constraints_on_removed_coefficients():
    options = FitOptions(
        "poly(3)",
        fix={"c0": 1, "c3": 0},
        bounds={"c1": (0, None), "c3": (0, 1)},
        equalities=("c1 + c2 = 1", "c2 = c3"),
        through=((1, 2),),
    )
    expected = {"fix": {"c0": 1}, "bounds": {"c1": (0, None)}, "equalities": ("c1 + c2 = 1",)}
    assert apply_changes(options, model="poly(2)") == options.replace_fields(
        model="poly(2)", **expected
    )


@pytest.mark.parametrize("model", ["gaussian", "loess", "a*x + b"])
def test_different_model_family_drops_the_constraints_on_parameters(model):
    through = () if model == "loess" else ((1, 2),)
    assert apply_changes(
        FitOptions("poly(2)", fix={"c0": 1}, through=((1, 2),)), model=model
    ) == FitOptions(model, through=through)


def test_spline_does_not_inherit_polynomial_constraints():
    assert apply_changes(FitOptions("poly(2)", fix={"c0": 1}), model="spline").fix == {}


def test_constraints_are_renamed_when_a_second_peak_is_added():
    options = FitOptions("gaussian", fix={"center": 3}, equalities=("sigma = 2*height",))
    changed = apply_changes(options, model="gaussian + gaussian")
    assert (changed.fix, changed.equalities) == ({"center_1": 3}, ("sigma_1 = 2*height_1",))


def test_incomplete_formula_keeps_all_options():
    options = FitOptions("a*x + b", fix={"b": 0}, start={"a": 1})
    assert apply_changes(options, model="a*x + (") == options.replace_fields(model="a*x + (")


def test_penalized_parameters_default_to_amplitudes_and_are_reset():
    penalized = apply_changes(FitOptions("a*exp(-x/tau) + c"), penalty="ridge(0.1)")
    assert penalized.penalised == ("a",)
    assert apply_changes(penalized, model="poly(2)").penalised == ()
    assert apply_changes(penalized, penalty="none").penalised == ()


def test_new_data_resets_inherited_options_but_not_those_of_a_loaded_document():
    options = FitOptions("poly(2, center=1700000000)", fix={"c1": 0}, through=((1, 2),))
    before = Document((make_series(),), options=options)
    assert reconcile_options(before, before.with_data(make_series())).options == FitOptions(
        "poly(2)"
    )
    opened = Document((make_series(),), options=options.replace_fields())
    assert reconcile_options(before, opened).options == options


@pytest.mark.parametrize("model", ["poly(3)", "gaussian", "spline", "gp"])
def test_fit_stays_valid_when_the_predictor_count_changes(model):
    document = Document((make_series(),), options=FitOptions(model))
    for x in ((0, 1), (0, 1, 2), (1,)):
        document = reconcile_options(
            document, document.with_current(replace(document.current, x=x))
        )
        assert len(Fit.from_data(document.current.data, document.options).params) == len(x) + 1


def test_added_series_keep_the_start_that_numbers_the_peaks():
    options = FitOptions("gaussian + gaussian", start={"center_1": 7.0}, refine=True)
    before = Document((make_series(),), options=options)
    added = replace(before, series=(*before.series, make_series()), index=1)
    assert reconcile_options(before, added).options == options
    replaced = replace(before, series=(make_series(),))
    assert not reconcile_options(before, replaced).options.start


@pytest.mark.parametrize(
    ("x", "is_log"), [(np.r_[0, 3.0 ** np.arange(8)], True), (np.arange(9.0), False)]
)
def test_dose_response_gives_a_dilution_series_a_log_axis(x, is_log):
    before = Document((Series(Table((Column("x", x), Column("y", x)), np.arange(9)), (0,), 1),))
    after = reconcile_options(before, before.with_options(model="dose_response"))
    assert after.view.log_x == is_log
