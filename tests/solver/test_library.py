import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import exponnorm

from lsqstudio import formula
from lsqstudio.formula import FormulaError
from lsqstudio.solver import Data, FitOptions, parse_model, solve
from lsqstudio.solver.models.library import LIBRARY
from tests.solver.search.simulated_problems import simulate_named_model, simulate_peak_sum

PEAK_MODELS = [model for model in LIBRARY.values() if "fwhm" in model.derived]


def fit_model(x, y, model):
    return solve(Data.from_arrays(x, y), FitOptions(model=model))


def compute_derived(model, name):
    text = model.derived.get(name, name)
    return float(formula.evaluate(formula.parse(text), model.example_values))


def evaluate_model(model, x):
    return formula.evaluate(model.tree, {"x": x, **model.example_values})


# One series does not determine the parameters of a model with a series constant.
@pytest.mark.parametrize("name", [name for name in LIBRARY if not LIBRARY[name].series_constant])
def test_the_example_is_recovered_with_its_own_signs_and_order(name):
    model = LIBRARY[name]
    curve = fit_model(*model.evaluate_example(), name).curve
    tolerance = 0.01 if name == "step" else 1e-6  # A step can be anywhere between two rows.
    assert curve.params == pytest.approx(model.example_values, rel=tolerance)
    assert all(
        np.isfinite(formula.evaluate(tree, curve.params))
        for tree in curve.get_derived_quantities().values()
    )


@pytest.mark.parametrize("name", LIBRARY)
def test_noisy_data_in_any_units_are_fitted_as_well_as_from_the_true_values(name):
    for seed in range(3):
        problem = simulate_named_model(name, np.random.default_rng([seed, *name.encode()]))
        assert fit_model(problem.x, problem.y, name).rss <= problem.rss_from_truth * (1 + 1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_floor_on_the_tail_of_emg_does_not_mislead_the_search(seed):
    problem = simulate_named_model("emg", np.random.default_rng(seed))
    assert fit_model(problem.x, problem.y, "emg").rss <= problem.rss_from_truth * (1 + 1e-5)


@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize("shape", ["gaussian", "lorentzian", "pseudo_voigt"])
def test_sums_of_peaks_in_any_units_are_fitted_as_well_as_from_the_true_values(shape, count):
    problem = simulate_peak_sum(count, np.random.default_rng([count, *shape.encode()]), [shape])
    solution = fit_model(problem.x, problem.y, problem.model)
    assert solution.rss <= problem.rss_from_truth * (1 + 1e-5)
    centers = [solution.curve.params[f"center_{i + 1}"] for i in range(count)]
    assert centers == sorted(centers)


@pytest.mark.parametrize("model", PEAK_MODELS, ids=str)
def test_a_peak_reports_its_true_width_and_area(model):
    x = np.linspace(0.001, 10, 100_000)
    y = evaluate_model(model, x)
    assert x[y.argmax()] == pytest.approx(model.example_values[model.position_parameter], abs=1e-3)
    assert compute_derived(model, "fwhm") == pytest.approx(np.ptp(x[y > y.max() / 2]), rel=1e-3)
    lower_limit = 0 if model.name == "lognormal" else -np.inf
    area = sum(
        quad(lambda x: evaluate_model(model, x), *interval)[0]
        for interval in [(lower_limit, 5), (5, np.inf)]
    )
    assert compute_derived(model, "area") == pytest.approx(area)


@pytest.mark.parametrize(
    ("name", "quantity"),
    [
        ("exponential_decay", "half_life"),
        ("stretched_decay", "half_life"),
        ("saturation", "half_time"),
        ("weibull", "median"),
        ("dose_response", "ec50"),
        ("dose_response5", "ec50"),
    ],
)
def test_half_maximum_quantities_give_the_mean_of_both_limits(name, quantity):
    model = LIBRARY[name]
    first, middle, last = evaluate_model(
        model, np.array([0, compute_derived(model, quantity), 1e9])
    )
    assert middle == pytest.approx((first + last) / 2)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("gaussian + line", "height center sigma intercept slope"),
        ("y = Lorentzian + gaussian", "height_1 center_1 hwhm height_2 center_2 sigma"),
        ("Michaelis-Menten − poly(2)", "vmax km c0 c1 c2"),
        ("power + amplitude", "amplitude_1 exponent amplitude"),
        ("power*x + a*(b + step)", "power a b step"),
        ("fourier(1)", "offset a1 period b1"),
        ("rational(0, 2)", "p0 q1 q2"),
    ],
)
def test_parameters_of_a_sum_get_unique_names(text, names):
    assert parse_model(text).get_parameter_names() == tuple(names.split())


@pytest.mark.parametrize(
    ("text", "suggestion"),
    [
        ("mx + b", "m*x + b"),
        ("a*exp(-t/tau)", "a*exp(-x/tau)"),
        ("gausian", "gaussian"),
        ("poly(2) + a*sin(x", "poly(2) + a*sin(x)"),
        ("gaussian(2)", "gaussian"),
        ("fourier(31)", None),
        ("gaussian + spline(0.4)", None),
    ],
)
def test_an_invalid_model_suggests_a_correction(text, suggestion):
    with pytest.raises(FormulaError) as caught:
        fit_model([1, 2, 3], [2, 4, 7], text)
    assert caught.value.suggestion == suggestion


@pytest.mark.parametrize("name", ["one_compartment", "one_compartment_oral", "two_compartment"])
def test_clearance_is_the_dose_over_the_area_under_the_curve(name):
    model = LIBRARY[name]
    data = Data.from_arrays(*model.evaluate_example())
    solution = solve(data, FitOptions(name, fix={"dose": 250}))
    curve = solution.curve
    quantities = curve.params | solution.parameter_map.compute_derived(curve.values)
    area = quad(lambda x: evaluate_model(model, x), 0, np.inf)[0]
    assert (quantities["auc"], quantities["clearance"]) == pytest.approx((area, 250 / area))
    assert not solution.notes
    assert "dose is taken to be 1" in solve(data, FitOptions(name)).notes[0]


@pytest.mark.parametrize("tau", [1e-3, 1, 200])
def test_emg_matches_scipy_far_into_both_tails(tau):
    x, values = np.linspace(-60, 600, 999), {"area": 1, "center": 0, "sigma": 1, "tau": tau}
    y = formula.evaluate(LIBRARY["emg"].tree, {"x": x, **values})
    assert y == pytest.approx(exponnorm.pdf(x, tau), rel=1e-8, abs=1e-300)


def test_a_spline_baseline_follows_the_range_of_the_data():
    x = np.linspace(400, 1800, 300)
    y = 5 * np.exp(-((x - 800) ** 2) / 800) + 2 * np.sin(x / 250)
    solution = fit_model(x, y, "gaussian + spline(8)")
    assert solution.curve.values[:3] == pytest.approx([5, 800, 20], rel=1e-3)
    assert solution.problem.model.knot_range == (400, 1800)


def test_components_add_up_to_the_curve():
    x, y = LIBRARY["gaussian"].evaluate_example()
    curve = fit_model(x, y + x, "gaussian - line").curve
    components = curve.evaluate_components(x)
    assert list(components) == ["gaussian", "line"]
    assert components["line"] == pytest.approx(x)
    assert sum(components.values()) == pytest.approx(curve.predict(x))
