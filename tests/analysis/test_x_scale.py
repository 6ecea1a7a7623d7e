"""Library models that are given x on another scale than they assume."""

import numpy as np
import pytest

import lsqstudio

NOISE = np.random.default_rng(0).normal(0, 1, 13)
LOG_DOSE = np.linspace(-10, -4, 13)
RESPONSE = 100 / (1 + 10 ** (-7.5 - LOG_DOSE)) + NOISE
CELSIUS = np.linspace(10, 70, 13)
RATE = 5 * np.exp(-52000 / 8.314462618 * (1 / (CELSIUS + 273.15) - 1 / 293.15)) + 0.01 * NOISE


def find_report(fit):
    return next((each for each in fit.serious_findings if each.kind == "x_scale"), None)


def test_log_doses_lead_to_their_own_model():
    (remedy,) = find_report(lsqstudio.fit(LOG_DOSE, RESPONSE, "dose_response")).remedies
    fit = lsqstudio.fit(LOG_DOSE, RESPONSE, **remedy.settings)
    expected = lsqstudio.fit(10**LOG_DOSE, RESPONSE, "dose_response")
    assert fit.params["ec50"] == pytest.approx(expected.params["ec50"], rel=1e-6)
    assert fit.params["hill"] == pytest.approx(expected.params["hill"], rel=1e-6)
    assert not (find_report(fit) or find_report(expected))


def test_every_series_of_a_batch_reports_log_doses():
    batch = lsqstudio.fit_many(LOG_DOSE, [RESPONSE + i for i in range(12)], "dose_response")
    assert all(map(find_report, batch))


def test_celsius_is_converted_for_the_arrhenius_model():
    (remedy,) = find_report(lsqstudio.fit(CELSIUS, RATE, "arrhenius")).remedies
    assert lsqstudio.fit(CELSIUS, RATE, **remedy.settings).params["energy"] == pytest.approx(
        52000, 0.01
    )
    assert not find_report(lsqstudio.fit(CELSIUS + 273.15, RATE, "arrhenius"))
    assert not find_report(lsqstudio.fit({"T (K)": CELSIUS}, RATE, "arrhenius"))


def test_log_doses_give_the_ratio_of_potencies():
    weaker = 100 / (1 + 10 ** (-6.5 - LOG_DOSE)) + NOISE[::-1]
    y = {"strong": RESPONSE, "weak": weaker}
    batch = lsqstudio.fit_many(LOG_DOSE, y, "log_dose_response", test="ec50", reference="strong")
    assert batch.potency_parameter == "ec50"
    assert batch.build_experiment().entries[1].ratios["ec50"].value == pytest.approx(10, rel=0.15)
