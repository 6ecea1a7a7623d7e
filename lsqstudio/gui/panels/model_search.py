"""Finds a model by any of its common names."""

import re

from lsqstudio.gui.panels.components import ComponentEntry
from lsqstudio.solver.models import LIBRARY

POLYNOMIAL_PRESETS = {
    f"poly({degree})": title
    for degree, title in enumerate(
        ("Mean", "Linear regression", "Quadratic", "Cubic", "Quartic", "Quintic")
    )
}
"""The title of each polynomial that has a name. They are listed only as search results."""
LOGISTIC_REGRESSION_ENTRY = ComponentEntry(
    "logistic_regression",
    "Logistic regression",
    "The probability that y is 1, under the binomial loss.",
    "Probabilities",
    "expit(b0 + b1*x)",
)
"""It is listed only as a search result, and sets the loss too."""
SYNONYMS = {
    LOGISTIC_REGRESSION_ENTRY.key: "logit, binary outcome, classification, GLM",
    "poly(0)": "constant, average, horizontal line",
    "poly(1)": "simple linear regression, straight line, trendline, trend line, line of best fit, "
    "best fit line, linear fit, ordinary least squares, OLS, slope and intercept, y = mx + b, "
    "calibration line, standard curve, Beer-Lambert, Hooke's law, Ohm's law, Deming, "
    "total least squares, orthogonal regression",
    "poly(2)": "parabola, second order, second degree, projectile",
    "poly(3)": "third order, third degree",
    "poly(4)": "fourth order, fourth degree",
    "poly(5)": "fifth order, fifth degree",
    "poly": "polynomial regression, polyfit, polynomial trendline, power series",
    "quantal_logit": "logit, LD50, LC50, mortality, proportions, bioassay",
    "quantal_probit": "probit analysis, probit regression, LD50, LC50, psychometric function",
    "line": "linear regression, trendline, through the origin, proportional",
    "linear": "multiple linear regression, multiple regression, multivariate, multivariable, MLR, "
    "plane, several predictors",
    "formula": "custom equation, user-defined function, expression, nonlinear regression",
    "gp": "GP, GPR, kriging, Gaussian process regression, Bayesian smoother",
    "loess": "LOESS, LOWESS, locally weighted, moving average, Savitzky-Golay, smoother",
    "spline": "cubic spline, B-spline, P-spline, GAM, interpolation, smoother, nonparametric",
    "exponential": "exponential trendline, geometric growth, compound interest, Malthusian",
    "exponential_growth": "doubling time",
    "exponential_decay": "one-phase decay, single exponential, monoexponential, first-order "
    "kinetics, Newton's law of cooling, RC discharge, lifetime, T2 relaxation, half-life",
    "double_decay": "biexponential, two-phase decay, sum of exponentials",
    "stretched_decay": "KWW, Kohlrausch-Williams-Watts",
    "saturation": "one-phase association, RC charging, monomolecular, Mitscherlich, "
    "asymptotic regression, T1 recovery, step response",
    "power": "allometric, power trendline, scaling law, log-log",
    "logarithm": "logarithmic trendline, natural log, ln, semilog",
    "hyperbola": "reciprocal, inverse, 1/x, Boyle's law",
    "rational": "Padé, Pade, ratio of polynomials",
    "logistic": "sigmoid, sigmoidal, S-curve, S-shaped, Verhulst, logistic growth",
    "boltzmann": "sigmoidal, melting curve, Fermi function, tanh",
    "gompertz": "sigmoid, tumor growth, growth curve",
    "weibull": "reliability, survival, Avrami, JMAK, dissolution",
    "dose_response": "4PL, four-parameter logistic, ELISA, standard curve, IC50, EC50, ED50, LD50, "
    "sigmoidal, variable slope, log-logistic, Emax, inhibition, concentration-response",
    "log_dose_response": "log(agonist) vs. response, log(inhibitor) vs. response, logEC50, "
    "logIC50, pEC50, pIC50, variable slope",
    "dose_response5": "5PL, five-parameter logistic, ELISA, asymmetric sigmoid",
    "hill": "Hill equation, Hill-Langmuir, allosteric, cooperativity",
    "michaelis_menten": "enzyme kinetics, Km, Vmax, Kd, Monod, "
    "saturation binding, one-site binding, rectangular hyperbola",
    "substrate_inhibition": "Haldane, Andrews",
    "one_compartment": "pharmacokinetics, PK, one-compartment model",
    "one_compartment_oral": "pharmacokinetics, PK, Bateman function",
    "two_compartment": "pharmacokinetics, PK, two-compartment model",
    "planck": "black body radiation",
    "steinhart_hart": "NTC calibration, thermistor",
    "tolerance": "lookup table, LUT, firmware, sensor calibration, linearization, approximation",
    "emg": "EMG, ex-Gaussian, exGaussian, tailing peak",
    "pearson7": "Pearson 7, XRD",
    "skewed_gaussian": "skew normal, asymmetric peak",
    "split_gaussian": "bi-Gaussian, bigaussian, asymmetric peak",
    "arrhenius": "activation energy",
    "sine": "sinusoid, sinusoidal, cosine, wave, harmonic, periodic, cosinor, seasonal",
    "damped_sine": "damped oscillation, damped harmonic oscillator, ringdown, damped cosine",
    "fourier": "harmonics, periodic, trigonometric, seasonal",
    "gaussian": "normal distribution, Gauss, bell curve",
    "lorentzian": "Cauchy, Breit-Wigner, Lorentz",
    "pseudo_voigt": "XRD, diffraction",
    "lognormal": "lognormal, particle size",
    "step": "Heaviside, change point, changepoint, jump, threshold",
    "smooth_step": "error function, cumulative Gaussian, probit, knife edge, psychometric",
    "segmented": "piecewise linear, broken stick, breakpoint, hockey stick, joinpoint, bilinear, "
    "segmented regression",
}
"""Comma-delimited names, by the key of the entry. They may repeat those in its description."""


def build_preset_entries(polynomial: ComponentEntry) -> list[ComponentEntry]:
    """Return an entry for each of `POLYNOMIAL_PRESETS`, whose key is its model text."""
    return [
        ComponentEntry(text, title, f"The polynomial of degree {degree}.", polynomial.group, text)
        for degree, (text, title) in enumerate(POLYNOMIAL_PRESETS.items())
    ]


def get_library_formula(entry: ComponentEntry) -> str:
    return LIBRARY[entry.key].text if entry.key in LIBRARY else ""


def is_match(entry: ComponentEntry, query: str) -> bool:
    """Return whether the entry's names, formula and derived quantities hold every query word."""
    derived_names = LIBRARY[entry.key].derived if entry.key in LIBRARY else ()
    fields = *entry, get_library_formula(entry), *derived_names, SYNONYMS.get(entry.key, "")
    text = _normalize_text(" ".join(fields))
    return all(word in text for word in _normalize_text(query).split())


def rank_match(entry: ComponentEntry, query: str) -> tuple[bool, ...]:
    """Prefer an exact title, an exact synonym, a title with every word, and then a synonym."""
    query, title = _normalize_text(query), _normalize_text(entry.title)
    synonyms = [_normalize_text(name) for name in SYNONYMS.get(entry.key, "").split(",")]
    return (
        title == query,
        query in synonyms,
        all(word in title for word in query.split()),
        any(query in synonym for synonym in synonyms),
    )


def _normalize_text(text: str) -> str:
    """Ignore case, apostrophes and the kind of word separator: "half-life" finds "half_life"."""
    return " ".join(re.sub(r"[-_–]", " ", re.sub(r"['’]", "", text.casefold())).split())
