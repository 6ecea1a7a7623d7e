"""Parameter values that differ and give the same curve, and relabelings that must not count."""

import numpy as np
import pytest

import lsqstudio

T = np.linspace(0.25, 16, 40)
NOISE = np.random.default_rng(3).normal(0, 1, (3, len(T)))
CHAIN = "A' = -k1*A; B' = k1*A - k2*B; A(0) = a0; B(0) = 0; y = B"
BATEMAN = "a0*k1/(k2 - k1)*(exp(-k1*x) - exp(-k2*x))"


def compute_intermediate(a0=202.0, k1=0.9, k2=0.31):
    return a0 * k1 / (k2 - k1) * (np.exp(-k1 * T) - np.exp(-k2 * T))


INTERMEDIATE = compute_intermediate() + NOISE[0]
DECAYS = 70 * np.exp(-1.5 * T) + 30 * np.exp(-0.15 * T) + 0.2 * NOISE[0]
PEAKS = 9 * np.exp(-((T - 5) ** 2) / 2) + 5 * np.exp(-((T - 10) ** 2) / 2) + 0.1 * NOISE[0]


def find_report(fit):
    return next((each for each in fit.verdict if "the same curve" in each.headline), None)


def get_other_answer(fit):
    return find_report(fit).remedies[0].settings["start"]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (CHAIN, {}),
        (BATEMAN, {}),
        (BATEMAN, {"loss": "huber"}),
        (lambda x, a0, k1, k2: a0 * k1 / (k2 - k1) * (np.exp(-k1 * x) - np.exp(-k2 * x)), {}),
    ],
)
def test_flip_flop_is_reported_with_the_other_answer(model, options):
    fit = lsqstudio.fit(T, INTERMEDIATE, model, **options)
    a0, k1, k2 = (fit.params[name] for name in ("a0", "k1", "k2"))
    assert get_other_answer(fit) == pytest.approx({"a0": a0 * k1 / k2, "k1": k2, "k2": k1}, 1e-5)
    report = find_report(fit)
    assert report.serious and f"a0 = {a0 * k1 / k2:.3g}" in report.detail
    other = lsqstudio.fit(T, INTERMEDIATE, model, **options, **report.remedies[0].settings)
    assert other.params["k1"] == pytest.approx(k2, 1e-3) and not find_report(other).serious


@pytest.mark.parametrize(
    "model",
    [
        "100*ka/(V*ka - CL)*(exp(-CL/V*x) - exp(-ka*x))",
        "G' = -ka*G; C' = ka*G/V - CL/V*C; G(0) = 100; C(0) = 0; y = C",
    ],
)
def test_flip_flop_is_found_in_clearance_and_volume(model):
    fit = lsqstudio.fit(T, INTERMEDIATE, model)
    ka, volume, clearance = (fit.params[name] for name in ("ka", "V", "CL"))
    expected = {"ka": clearance / volume, "V": clearance / ka, "CL": clearance}
    assert get_other_answer(fit) == pytest.approx(expected, 1e-5)


def test_order_of_the_steps_is_ambiguous_from_the_final_product():
    y = 200 * (1 - np.exp(-0.9 * T)) - compute_intermediate(200) + NOISE[0]
    fit = lsqstudio.fit({"t": T}, {"C": y}, "consecutive_reactions")
    assert get_other_answer(fit)["k1"] == pytest.approx(fit.params["k2"], 1e-5)


def test_library_model_of_an_oral_dose_remarks_on_the_other_half_life():
    fit = lsqstudio.fit(T, INTERMEDIATE, "one_compartment_oral")
    report = find_report(fit)
    assert not report.serious and f"half_life = {np.log(2) / fit.params['ka']:.3g}" in report.detail


@pytest.mark.parametrize(
    ("y", "model", "options"),
    [
        (INTERMEDIATE, BATEMAN, {"fix": {"a0": 202}}),
        (INTERMEDIATE, BATEMAN, {"bounds": {"k1": (0.5, None)}}),
        (INTERMEDIATE, "one_compartment_oral", {"bounds": {"ka": (0.5, None)}}),
        (INTERMEDIATE, "a*(exp(-k1*x) - exp(-k2*x))", {}),
        (DECAYS, "a*exp(-k1*x) + b*exp(-k2*x)", {}),
        (DECAYS, "a*(f*exp(-k1*x) + (1 - f)*exp(-k2*x))", {}),
        (DECAYS, "a*(exp(-x/t1) + r*exp(-x/t2))", {}),
        (DECAYS, "a*exp(-k*x) + b*exp(-k*r*x)", {}),
        (DECAYS, "A' = -k1*A; B' = -k2*B; A(0) = a; B(0) = b; y = A + B", {}),
        (PEAKS, "a*exp(-(x - m)^2/w^2) + b*exp(-(x - n)^2/w^2)", {}),
        (PEAKS, "a*(exp(-(x - m)^2/w^2) + r*exp(-(x - n)^2/v^2))", {}),
        (PEAKS, "gaussian + gaussian", {"derived": {"ratio": "area_1/area_2"}}),
        (np.sin(2 * T + 1) + 0.1 * NOISE[0], "a*sin(w*(x - t0))*exp(-k*x)", {}),
    ],
)
def test_relabelings_and_excluded_answers_are_not_reported(y, model, options):
    assert find_report(lsqstudio.fit(T, y, model, **options)) is None


def test_second_measured_species_removes_the_ambiguity():
    columns = {"A": 202 * np.exp(-0.9 * T) + NOISE[1], "B": INTERMEDIATE}
    assert find_report(lsqstudio.fit({"t": T}, columns, "consecutive_reactions")) is None


@pytest.mark.parametrize(
    ("shared", "is_ambiguous"), [([], True), (["k1", "k2"], True), (["k2"], False)]
)
def test_series_are_ambiguous_unless_sharing_decides(shared, is_ambiguous):
    rates = (0.9, 0.9) if len(shared) == 2 else (0.9, 2.0)
    series = [compute_intermediate(100 * (i + 2), k1) + NOISE[i] for i, k1 in enumerate(rates)]
    for fit in lsqstudio.fit_many(T, series, model=BATEMAN, share=shared):
        assert (find_report(fit) is not None) == is_ambiguous


def test_flip_flop_is_found_with_a_lag_and_an_offset():
    model = BATEMAN.replace("*x", "*max(x - lag, 0)") + " + c"
    fit = lsqstudio.fit(T + 2, INTERMEDIATE + 5, model)
    assert get_other_answer(fit)["k1"] == pytest.approx(fit.params["k2"], 1e-5)
