"""The peak table, edits of a sum of peaks, and the selection of their number, on simulated data."""

import json

import numpy as np
import pytest
from scipy.integrate import quad

from lsqstudio import Fit, FitError, fit, fit_many, read_table
from lsqstudio.analysis.peak_finding import find_peaks
from lsqstudio.cli import main
from lsqstudio.solver.models import LIBRARY
from lsqstudio.solver.models.peak_edits import PeakSum, extend_model, guess_peak_at

X = np.linspace(0, 20, 400)
NOISE = np.random.default_rng(0).normal(0, 0.03, len(X))


def simulate_spectrum(*peaks):
    return NOISE + 0.5 + sum(h * np.exp(-((X - c) ** 2) / (2 * s**2)) for h, c, s in peaks)


TRIPLET = simulate_spectrum((2, 4, 0.5), (3, 10, 0.6), (1.5, 11.6, 0.5))


def refit(result, options):
    return Fit.from_data(result.data, options)


def get_peak_sum(result):
    return PeakSum.from_solution(result.solution, result.solution.problem.options)


def list_positions(result):
    return [peak.position.value for peak in result.peaks]


@pytest.mark.parametrize("name", [name for name, model in LIBRARY.items() if model.is_peak])
def test_peak_quantities_and_errors_match_finite_differences(name):
    x, y = LIBRARY[name].evaluate_example(400)
    result = fit(x[1:], (y + NOISE)[1:], name)
    curve, (peak,) = result.solution.curve, result.peaks
    grid = np.linspace(0.01, 12, 24_000)

    def measure(theta):
        y = curve.predict(grid, theta)
        apex = y.argmax()
        a, b, c = np.polyfit(grid[apex - 1 : apex + 2] - grid[apex], y[apex - 1 : apex + 2], 2)
        height, start = c - b * b / (4 * a), y[:apex].argmin()
        left = np.interp(height / 2, y[start:apex], grid[start:apex])
        right = np.interp(-height / 2, -y[apex:], grid[apex:])
        return np.array([grid[apex] - b / (2 * a), height, right - left])

    steps = np.linalg.cholesky(result.covariance).T
    changes = [(measure(curve.theta + s) - measure(curve.theta - s)) / 2 for s in steps]
    estimates = peak.position, peak.height, peak.fwhm
    assert [each.value for each in estimates] == pytest.approx(measure(curve.theta), rel=1e-3)
    errors = np.linalg.norm(changes, axis=0)
    assert [each.error for each in estimates] == pytest.approx(errors, rel=0.03)
    area = result.area(0 if name == "lognormal" else -np.inf, np.inf)
    assert peak.area[:2] == (area[:2] if name == "fano" else pytest.approx(area[:2], rel=1e-5))


def test_percent_of_area_matches_the_same_derived_quantity():
    derived = {"share": "100*area_1/(area_1 + area_2 + area_3)"}
    result = fit(X, TRIPLET, "gaussian + gaussian + gaussian + poly(0)", derived=derived)
    assert result.peaks[0].percent[:2] == pytest.approx(result.derived["share"][:2])
    record = json.loads(result.export("json"))["peaks"][0]
    assert record["percent"]["value"] == result.peaks[0].percent.value
    assert "% of area" in result.export("text")
    assert len(result.export("peaks").splitlines()) == 4
    assert "share = 100*area_1" in result.export("c")
    assert "percent_3" in fit_many(X, [TRIPLET], result.model).export("csv")


@pytest.mark.parametrize(("sign", "shift"), [(1, 0), (-1, 1e6)])
def test_overlapping_peaks_and_dips_are_counted(sign, shift):
    result = fit(X + shift, sign * TRIPLET)
    result = refit(result, find_peaks(result.solution, result.solution.problem.options))
    assert result.model == "line + gaussian + gaussian + gaussian"
    assert np.array(list_positions(result)) - shift == pytest.approx([4, 10, 11.6], abs=0.02)


def test_peak_outside_the_fit_range_leaves_the_percentages_undefined():
    whole = fit(X, TRIPLET, "gaussian + gaussian + gaussian + poly(0)")
    start = whole.params | {"center_1": -500}
    peaks = fit(X, TRIPLET, whole.model, start=start, refine=True, x_range=(7, None)).peaks
    assert [peak.percent.value for peak in peaks] == [None] * 3
    assert peaks[1].position.value == pytest.approx(10, abs=0.02)


def test_command_line_finds_peaks_and_can_repeat_its_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("spectrum.csv", np.column_stack([X, TRIPLET]), delimiter=",")
    arguments = ["fit", "spectrum.csv", "--find-peaks", "--x-range", "7:"]
    arguments += ["--equality", "area_2 = 0.4*area_1", "--output", "out.csv", "--format"]
    assert [main([*arguments, name]) for name in ("text", "data", "peaks", "peaks")] == [0] * 4
    assert read_table("out.csv")["percent"] == pytest.approx([100 / 1.4, 40 / 1.4])


@pytest.mark.parametrize("baseline", ["u = x - 10; y = a + b*u", "a + b*x # baseline", "spline"])
def test_any_model_can_be_the_baseline(baseline):
    result = fit(X, simulate_spectrum((2, 4, 0.3)), baseline).find_peaks()
    assert list_positions(result) == pytest.approx([4], abs=0.02)


def test_noise_has_no_peak():
    result = fit(X, NOISE)
    with pytest.raises(FitError, match="No peak stands out"):
        find_peaks(result.solution, result.solution.problem.options)


@pytest.mark.parametrize("is_placed", [True, False])
def test_peaks_keep_their_numbers_when_one_is_added_on_the_left(is_placed):
    x = X + 1e5
    result = fit(x, TRIPLET, "gaussian + gaussian + poly(0)", x_range=(1e5 + 7, None))
    whole = fit(x, TRIPLET, result.model, start=result.params, refine=True)
    if is_placed:
        options = get_peak_sum(whole).add_peak(guess_peak_at(whole.solution, 1e5 + 4.1)).options
    else:
        changes = extend_model(whole.solution, f"{whole.model} + gaussian")
        options = whole.solution.problem.options.replace_fields(**changes)
    positions = np.array(list_positions(refit(whole, options))) - 1e5
    assert positions == pytest.approx([10, 11.6, 4], abs=0.02)


def test_removing_a_peak_renames_the_options_of_the_others():
    result = fit(
        X,
        TRIPLET,
        "gaussian + gaussian + gaussian + poly(0)",
        equalities=["center_3 = center_2 + 1.6", "sigma_1 = sigma_3"],
        derived={"ratio": "area_3/area_2", "first": "area_1", "twice": "2*first"},
    )
    options = get_peak_sum(result).remove_peak(0).options
    assert options.model == "gaussian + gaussian + poly(0)"
    assert options.equalities == ("center_2 = center_1 + 1.6",)
    assert options.derived == {"ratio": "area_2/area_1"}
    assert PeakSum(options).remove_peak(1).remove_peak(0).options.model == "poly(0)"


@pytest.mark.parametrize("shape", ["pseudo_voigt", "voigt", "split_gaussian", "emg"])
def test_common_width_and_shape_survive_a_change_of_shape(shape):
    result = fit(X, TRIPLET, "gaussian + gaussian + gaussian + poly(0)")
    peaks = get_peak_sum(result).with_tie("width", True).with_shape(shape).with_tie("shape", True)
    result = refit(result, peaks.options)
    widths = [peak.fwhm.value for peak in result.peaks]
    assert widths == pytest.approx([widths[0]] * 3)
    assert list_positions(result) == pytest.approx([4, 10, 11.6], abs=0.1)


def test_emg_without_a_tail_keeps_its_position_and_errors():
    result = fit(X, TRIPLET, "gaussian + gaussian + gaussian + poly(0)")
    result = refit(result, get_peak_sum(result).with_tie("width", True).with_shape("emg").options)
    assert result.params["tau_3"] < 1e-4
    assert list_positions(result) == pytest.approx([4, 10, 11.6], abs=0.1)
    assert all(0 < peak.area.error < 0.1 for peak in result.peaks)


def test_area_to_infinity_needs_a_curve_that_decays():
    y = 3 * np.exp(-X / 9) + NOISE
    result = fit(X, y, "exponential_decay", fix={"offset": 0}, derived={"auc": "amplitude*tau"})
    assert result.area(0, np.inf)[:2] == pytest.approx(result.derived["auc"][:2])
    assert "diverges" in fit(X, y, "exponential_decay").area(0, np.inf).reason
    power = fit(X + 1, (X + 1) ** -1.5 + NOISE / 100, "power")
    assert power.area(np.inf, 30).value == pytest.approx(-quad(power.predict, 30, np.inf)[0])


def simulate_mixed_peaks(fraction, *peaks):
    squares = [(height, ((X - center) / hwhm) ** 2) for height, center, hwhm in peaks]
    return NOISE + 0.5 + sum(h * (fraction / (1 + u) + (1 - fraction) * 2**-u) for h, u in squares)


@pytest.mark.parametrize(
    ("fraction", "shape"), [(0, "gaussian"), (0.5, "pseudo_voigt"), (1, "lorentzian")]
)
def test_find_peaks_selects_the_shape_if_the_model_has_none(fraction, shape):
    y = simulate_mixed_peaks(fraction, (3, 6, 0.6), (4, 13, 0.8))
    assert fit(X, y).find_peaks().model == f"line + {shape} + {shape}"


@pytest.mark.parametrize("seed", range(4))
def test_tie_of_two_widths_goes_to_the_peaks_that_have_them(seed):
    y = simulate_mixed_peaks(1, (2.3, 6, 0.9), (4.2, 12, 0.55), (0.75, 12.9, 0.55))
    model = "line + lorentzian + lorentzian + lorentzian"
    result = fit(X, y, model, equalities=["hwhm_3 = hwhm_2"], seed=seed)
    assert result.params["center_1"] == pytest.approx(6, abs=0.05)
