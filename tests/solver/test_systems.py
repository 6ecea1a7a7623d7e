import pickle
import runpy

import numpy as np
import pytest
import scipy.special
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, curve_fit

import lsqstudio
from lsqstudio import FitError
from lsqstudio.api import build_document
from lsqstudio.export.formats import FORMATS
from lsqstudio.formula import FormulaError
from lsqstudio.progress import Cancelled, watch_progress
from lsqstudio.solver.functions.integration import Integrator

T = np.linspace(0, 10, 40)
CHAIN = "A' = -k1*A; B' = k1*A - k2*B; A(0) = a0; B(0) = 0"
CLOSED_CHAIN = "A = a0*exp(-k1*x); B = a0*k1/(k2 - k1)*(exp(-k1*x) - exp(-k2*x))"


def add_noise(y, sigma=0.02, seed=0):
    return y + np.random.default_rng(seed).normal(0, sigma, len(y))


def simulate_chain(sigma_b=0.02):
    a, b = 5 * np.exp(-0.8 * T), 5 * 0.8 / -0.55 * (np.exp(-0.8 * T) - np.exp(-0.25 * T))
    return {"A": add_noise(a), "B": add_noise(b, sigma_b, seed=1)}


def assert_same_fit(actual, expected, rtol=1e-5):
    assert actual.params == pytest.approx(expected.params, rel=rtol)
    assert actual.stderr == pytest.approx(expected.stderr, rel=100 * rtol)


@pytest.mark.parametrize(
    "text",
    [
        "u = -k*x; y = a*exp(u)",
        "# A decay\nhalf_life = log(2)/k  # in s\nu = k*x\n\na*exp(\n  -u\n);",
        "a*exp(-k*Time)",
        "f(t) = a*exp(-k*t)",
        "@(b, x) a .* exp(-k .* x);",
        "def f(x, a, k):\n    return a*np.exp(-k*x)",
        "y' = -k*y; y(0) = a",
        "dN/dt = -k*N(t)\nN(0) = a",
        r"\frac{dx}{dt} = -k x; x(0) = a",
        "N' = -k*N; N(5) = a*exp(-5*k); y = N",
        "y + y^3 = a*exp(-k*x) + (a*exp(-k*x))^3",
    ],
)
def test_every_notation_gives_the_same_fit(text):
    y = add_noise(3 * np.exp(-0.4 * T))
    assert_same_fit(lsqstudio.fit({"Time (s)": T}, y, text), lsqstudio.fit(T, y, "a*exp(-k*x)"))


def test_a_sum_may_continue_on_the_next_line():
    y = add_noise(2 * T - 0.1 * T**2)
    assert list(lsqstudio.fit(T, y, "y = a*x\n - b*x^2 +\n c").params) == ["a", "b", "c"]
    assert list(lsqstudio.fit(T, y, "u = x - c\n-a*u^2 + b").params) == ["a", "c", "b"]


def test_intermediate_of_parameters_is_a_derived_quantity():
    fit = lsqstudio.fit(T, add_noise(3 * np.exp(-0.4 * T)), "k = 1/tau; y' = -k*y; y(0) = a")
    assert list(fit.derived) == ["k"]
    assert fit.derived["k"].value == pytest.approx(1 / fit.params["tau"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "huber"},
        {"loss": "absolute"},
        {"bounds": {"k2": (0.26, None)}},
        {"fix": {"a0": 5}},
        {"equalities": "k1*k2 = 0.2"},
        {"x_range": (1, 8)},
        {"variance_weights": True},
    ],
)
def test_ode_matches_its_closed_form(options):
    y = simulate_chain()
    y["B"][[3, 17]] = np.nan
    actual, expected = (lsqstudio.fit(T, y, text, **options) for text in (CHAIN, CLOSED_CHAIN))
    assert actual.points == expected.points <= 78
    assert actual.objective == pytest.approx(expected.objective, rel=1e-5)
    assert actual.params == pytest.approx(expected.params, rel=1e-4)
    for name, interval in expected.intervals.items():
        assert actual.intervals[name] == (interval and pytest.approx(interval, rel=1e-3))


def test_show_builds_a_document_of_named_columns():
    x = np.where(np.arange(len(T)) == 3, np.nan, T)
    data = build_document({"t": x}, simulate_chain(), model=CHAIN).current.data
    assert (data.x_names[0], data.response_names, len(data)) == ("t", ("A", "B"), 78)


def test_responses_have_their_own_predictions_and_variances():
    fit = lsqstudio.fit(T, simulate_chain(sigma_b=0.3), CHAIN)
    assert fit.predict(0.0) == pytest.approx({"A": fit.params["a0"], "B": 0})
    assert "unequal_variances" in [finding.kind for finding in fit.verdict]
    widths = [np.ptp(each.band([9.0]).prediction) / 4 for each in fit.responses.values()]
    assert 0.01 < widths[0] < 0.06 < 0.2 < widths[1] < 0.4
    jacobian, groups = fit.solution.curve.compute_jacobian(fit.data.x), fit.data.x[:, 1].astype(int)
    inverse = np.linalg.pinv(jacobian)
    dofs = np.bincount(groups, 1 - np.diag(jacobian @ inverse))
    variances = (np.bincount(groups, fit.residuals**2) / dofs)[groups]
    assert fit.covariance == pytest.approx((inverse * variances) @ inverse.T, rel=1e-5)
    assert pickle.loads(pickle.dumps(fit)).fitted == pytest.approx(fit.fitted)
    (peak,) = fit.responses["B"].extrema()
    k1, k2 = fit.params["k1"], fit.params["k2"]
    assert peak.x.value == pytest.approx(np.log(k1 / k2) / (k1 - k2), rel=1e-4)


@pytest.mark.parametrize("time_scale", [1e-5, 1e5])
def test_second_order_oscillator_in_any_unit(time_scale):
    y = add_noise(np.exp(-0.1 * T) * np.cos(3 * T))
    fit = lsqstudio.fit(T * time_scale, y, "x'' = -w^2*x - g*x'; x(0) = a; x'(0) = v")
    assert fit.rss == pytest.approx(lsqstudio.fit(T, y, "a*exp(-g*x)*cos(w*x + p)").rss, rel=1e-5)
    assert fit.params["w"] * time_scale == pytest.approx(3, rel=0.01)


def test_fitted_lag_time_moves_a_jump():
    y = add_noise(np.where(T < 2.1, 0, 4 * (1 - np.exp(-0.7 * (T - 2.1)))))
    fit = lsqstudio.fit(T, y, "y' = if(t < lag, 0, k*(a - y)); y(0) = 0")
    assert_same_fit(fit, lsqstudio.fit(T, y, "if(x < lag, 0, a*(1 - exp(-k*(x - lag))))"), 1e-4)


def test_state_that_empties_stays_at_zero():
    y = add_noise(np.maximum(2 - 0.3 * T, 0) ** 2)
    fit = lsqstudio.fit(T, y, "h' = -2*c*sqrt(h); h(0) = r^2")
    assert fit.params == pytest.approx(lsqstudio.fit(T, y, "max(r - c*x, 0)^2").params, rel=1e-4)


def test_library_system_starts_at_the_first_x():
    def compute_slopes(_, state):
        return [state[0] * (1.2 - 0.5 * state[1]), state[1] * (0.3 * state[0] - 0.9)]

    prey, predator = solve_ivp(compute_slopes, (0, 10), [6, 1], t_eval=T, rtol=1e-9).y
    fit = lsqstudio.fit(1900 + T, {"hare": add_noise(prey), "lynx": predator}, "lotka_volterra")
    expected = {"alpha": 1.2, "beta": 0.5, "delta": 0.3, "gamma": 0.9, "prey0": 6, "predator0": 1}
    assert fit.params == pytest.approx(expected, rel=0.02)


def test_implicit_equation_matches_root_finding_in_scipy():
    def solve_diode(voltages, saturation, resistance, thermal):
        def compute_residual(current, voltage):
            return current - saturation * np.expm1((voltage - current * resistance) / thermal)

        return [brentq(compute_residual, 0, 1, (voltage,), xtol=1e-16) for voltage in voltages]

    x, truth = np.linspace(0.2, 0.9, 30), [1e-7, 5, 0.045]
    y = add_noise(np.array(solve_diode(x, *truth)), 1e-4)
    values, covariance = curve_fit(
        solve_diode, x, y, truth, method="trf", x_scale=truth, diff_step=1e-6
    )
    fit = lsqstudio.fit({"V": x}, {"I (A)": y}, "I = Is*(exp((V - I*R)/Vt) - 1)")
    assert list(fit.params.values()) == pytest.approx(values, rel=1e-3)
    assert list(fit.stderr.values()) == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-2)


@pytest.mark.parametrize("sign", [1, -1])
def test_implicit_equation_follows_the_branch_of_the_data(sign):
    y = add_noise(sign * np.sqrt(2 * T + 1))
    fit = lsqstudio.fit(T, y, "x = a*y^2 + b")
    assert fit.predict(4.0) == pytest.approx(sign * 3, rel=0.01)


@pytest.mark.parametrize(
    ("text", "message", "suggestion"),
    [
        ("A' = -k*A", "A' = -k.A needs an initial value", "A' = -k*A; A(0) = A0"),
        ("u = v + x; v = a*u; y = u", "is circular: [uv] needs [uv] needs", None),
        (CHAIN, "No line of the model gives the column 'y'", f"{CHAIN}; y = A"),
        ("A' = -k*A; A(0) = 1; A(0) = 2", "two initial values", None),
        ("A' = -k*A; A(0) = 1; B(0) = 2", "B has no equation", None),
        ("A' = B; B' = -k*A; A(0) = 1; B(1) = 0; y = A", "at one x", None),
        ("A' = -k*A(t - tau); A(0) = 1", "no delay", None),
        ("u = a; u = b; y = u*x", "u is defined twice", None),
        ("r = k/q; y = k*x", "r needs q", None),
        ("log(y) = a*x", "solve for y", None),
    ],
)
def test_invalid_statement_is_named(text, message, suggestion):
    with pytest.raises(FormulaError, match=message) as caught:
        lsqstudio.fit(T, T, text)
    assert caught.value.suggestion == suggestion


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A' = k*A^2; A(0) = 1", r"A' = k\*A\^2 diverges at x = 2\b"),
        ("y = exp(y) + k*x + 1", "has no root in y on rows 1, 2"),
    ],
)
def test_model_without_a_solution_is_named(text, message):
    with pytest.raises(FitError, match=message):
        lsqstudio.fit(T, T, text, fix={"k": 0.5})


def test_search_can_be_cancelled_between_solves():
    checkpoints = iter(range(30))

    def cancel_later(_):
        if next(checkpoints, None) is None:
            raise Cancelled

    with watch_progress(cancel_later), pytest.raises(Cancelled):
        lsqstudio.fit(T, simulate_chain(), CHAIN)


def compute_traceable(x, height, center, width=2.0):
    return height * scipy.special.erfc((x - center) / width)


def compute_untraceable(x, height, center, width):
    return np.array([height * scipy.special.erfc((value - center) / width) for value in x])


def compute_from_whole_column(x, *p):
    return p[0] * scipy.special.erfc((x - x[0] - p[1]) / p[2])


@pytest.mark.parametrize(
    ("function", "start"),
    [
        (compute_traceable, None),
        (compute_untraceable, None),
        (compute_from_whole_column, [1, 1, 1]),
    ],
)
def test_python_function_matches_curve_fit(function, start):
    y = add_noise(300 * scipy.special.erfc((T - 6) / 0.7), 3)
    values, covariance = curve_fit(function, T, y, [300, 6, 0.7])
    fit = lsqstudio.fit(T, y, function, start=start)
    assert list(fit.params.values()) == pytest.approx(values, rel=1e-5)
    assert fit.covariance == pytest.approx(covariance, rel=1e-3, abs=1e-8)
    assert (fit.equation is not None) == (function is compute_traceable)
    assert pickle.loads(pickle.dumps(fit)).predict(T) == pytest.approx(fit.fitted)


def test_python_function_takes_predictors_in_rows_and_bounds_as_a_pair():
    x = np.array([T, np.cos(T)])
    fit = lsqstudio.fit(x, 2 * T + x[1], lambda x, a, b: a * x[0] + b * x[1], bounds=(0, [5, 0.5]))
    assert fit.params["b"] == 0.5


def test_python_function_that_returns_the_wrong_shape_is_refused():
    with pytest.raises(FitError, match="must return 40 real numbers"):
        lsqstudio.fit(T, T, lambda x, a: a * x[:3])


@pytest.fixture(scope="module", params=[CHAIN, CLOSED_CHAIN])
def chain_fit(request):
    return lsqstudio.fit({"t (s)": T}, simulate_chain(), request.param)


@pytest.mark.parametrize("format", sorted(FORMATS.keys() - {"peaks", "unknowns", "png", "pdf"}))
def test_every_format_exports_several_responses(chain_fit, format):
    assert len(chain_fit.export(format)) > 50


def test_exported_script_repeats_the_fit(chain_fit, tmp_path):
    chain_fit.save(tmp_path / "script.py", "script")
    assert_same_fit(runpy.run_path(str(tmp_path / "script.py"))["fit"], chain_fit)


def test_exported_python_solves_the_system_on_both_sides_of_its_start(tmp_path):
    text = "x'' = -w^2*x + if(t > 4, lambda, 0); x(2) = start; x'(2) = 0; y = x + np"
    values = {"w": 1.3, "lambda": 0.4, "start": 1.0, "np": 0.2}
    fit = lsqstudio.fit(T, T, text, fix=values)
    fit.save(tmp_path / "model.py")
    model = runpy.run_path(str(tmp_path / "model.py"))["model"]
    assert model(T) == pytest.approx(fit.fitted, abs=1e-6)
    assert (model(2), model(0)) == pytest.approx((1.2, 0.2 + np.cos(2.6)))


def test_curves_and_bands_of_all_responses_share_their_integrations(monkeypatch):
    y = {"A": add_noise(3 * np.exp(-T)), "B": add_noise(3 * T * np.exp(-T), seed=1)}
    fit, x, calls = lsqstudio.fit(T, y, CHAIN), np.linspace(0, 9.5, 77), []
    responses, solve = fit.responses.values(), Integrator.solve
    assert all(response.stderr for response in responses)
    monkeypatch.setattr(Integrator, "solve", lambda *args: calls.append(args) or solve(*args))
    curves = [(each.predict(x), each.solution.curve.compute_jacobian(x)) for each in responses]
    assert len(calls) == 2
    assert curves[0][0] == pytest.approx(fit.params["a0"] * np.exp(-fit.params["k1"] * x), 1e-5)
