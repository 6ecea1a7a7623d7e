"""The library of named models. Each is one entry here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from lsqstudio import formula
from lsqstudio.typing import Floats

GROWTH, POWERS, SIGMOIDS = "Growth and decay", "Powers and ratios", "S-shaped"
BINDING, WAVES, PEAKS, PIECEWISE = "Dose and kinetics", "Waves", "Peaks", "Steps and breaks"
INHIBITION = "Enzyme inhibition"
PHYSICS, PHARMACOKINETICS = "Physics and chemistry", "Pharmacokinetics"

LIBRARY: dict[str, "NamedModel"] = {}


@dataclass(frozen=True, eq=False)
class NamedModel:
    """A formula with a name, derived quantities and default bounds."""

    name: str
    title: str
    group: str
    description: str
    text: str
    example_values: Mapping[str, float]
    """Typical values over `x_range`, for a thumbnail."""
    x_range: tuple[float, float] = (0, 10)
    derived: Mapping[str, str] = field(default_factory=dict)
    """Formulas in the parameters, by the name of the quantity."""
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    constants: Mapping[str, float] = field(default_factory=dict)
    """Parameters that the data can't determine, with the value to use unless the user fixes one."""
    series_constant: str | None = None
    """The one of `constants` that takes each series' value, while the rest are shared."""
    ambiguous_pair: tuple[str, ...] = ()
    """Two parameters of different meaning whose exchange keeps the curve."""
    has_log_axis: bool = False
    """Whether it is conventionally plotted against the logarithm of x."""
    optional_offset: str | None = None
    """The parameter of a constant term that may be switched off, by fixing it at 0."""
    position_parameter: str | None = None
    """For a peak, the parameter that is its location."""
    width_parameters: tuple[str, ...] = ()
    """For a peak, the parameters that are proportional to its width."""
    shape: str | None = None
    """For a peak of adjustable shape, an expression that is equal for peaks of the same shape."""
    is_scaled_to_data: bool = False
    """Whether x in `text` runs from -1 to 1 over the fitted rows."""
    orders: tuple[int, ...] = ()
    """The integer arguments, as in `fourier(3)`."""
    factory: Callable[..., "NamedModel"] | None = None
    """Builds the model for other `orders`."""

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.orders))})" if self.orders else self.name

    @property
    def tree(self) -> formula.Node:
        return formula.parse(self.text)

    @property
    def is_peak(self) -> bool:
        return self.position_parameter is not None

    @property
    def constant_advice(self) -> str:
        """What to do about one of `constants` that has its default value."""
        if self.series_constant:
            return "Split the table into a series for each level, named by its concentration."
        return "Volumes and clearance are per unit of it, until you fix it at the actual value."

    def evaluate_example(self, point_count: int = 120) -> tuple[Floats, Floats]:
        """Return x and y over `x_range`, for `example_values`."""
        x = np.linspace(*self.x_range, point_count)
        return x, formula.evaluate(self.tree, {"x": x, **self.example_values})


def _register_models(*models: NamedModel) -> None:
    LIBRARY.update((model.name, model) for model in models)


def _format_power_terms(prefix: str, powers: range) -> list[str]:
    return [f"{prefix}{k}" + ("", "*x", f"*x^{k}")[min(k, 2)] for k in powers]


def _build_inhibition(name: str, description: str, denominator: str) -> NamedModel:
    example = {"vmax": 5, "km": 1.5, "inhibitor": 1, "ki": 2, "alpha": 3}
    text = f"vmax*x/({denominator})"
    return NamedModel(
        f"{name}_inhibition", f"{name.capitalize()} inhibition", INHIBITION,
        f"{description} Needs a series for each inhibitor level.",
        text, {name: value for name, value in example.items() if name in text},
        constants={"inhibitor": 1}, series_constant="inhibitor",
    )  # fmt: skip


def _build_rational(numerator_degree: int = 1, denominator_degree: int = 1) -> NamedModel:
    numerator = " + ".join(_format_power_terms("p", range(numerator_degree + 1)))
    denominator = " + ".join(["1", *_format_power_terms("q", range(1, denominator_degree + 1))])
    example = {f"p{k}": (4.0, 0.5)[k % 2] / 3**k for k in range(numerator_degree + 1)}
    return NamedModel(
        "rational", "Rational", POWERS,
        "One polynomial over another: rational(2, 1) sets the degrees.",
        f"({numerator})/({denominator})",
        example | {f"q{k}": 0.8 / k for k in range(1, denominator_degree + 1)},
        orders=(numerator_degree, denominator_degree), factory=_build_rational,
    )  # fmt: skip


def _build_fourier(harmonic_count: int = 3) -> NamedModel:
    text, example = "offset", {"offset": 1.0, "period": 4.0}
    for k in range(1, max(harmonic_count, 1) + 1):
        text += f" + a{k}*cos({2 * k}*pi*x/period) + b{k}*sin({2 * k}*pi*x/period)"
        example |= {f"a{k}": 0.3 / k, f"b{k}": 1 / k}
    return NamedModel(
        "fourier", "Fourier series", WAVES, "Any repeating shape: fourier(5) has five harmonics.",
        text, example, derived={"frequency": "1/period"},
        orders=(harmonic_count,), factory=_build_fourier,
    )  # fmt: skip


def _build_segmented(break_count: int = 1) -> NamedModel:
    text, example = "intercept + slope*x", {"intercept": 1.0, "slope": 1.0}
    derived, slope = {}, "slope"
    for k in range(1, break_count + 1):
        suffix = f"_{k}" if break_count > 1 else ""
        text += f" + change{suffix}*max(x - corner{suffix}, 0)"
        example[f"change{suffix}"] = 1.6 * (-1) ** k
        example[f"corner{suffix}"] = 10 * k / (break_count + 1)
        derived[f"slope_after{suffix}"] = slope = f"{slope} + change{suffix}"
    return NamedModel(
        "segmented", "Segmented line", PIECEWISE,
        "Joined lines with fitted breaks: segmented(2) has two.",
        text, example, derived=derived, orders=(break_count,), factory=_build_segmented,
    )  # fmt: skip


def _build_polynomial(degree: int = 1) -> NamedModel:
    text = " + ".join(_format_power_terms("c", range(degree + 1)))
    example = {f"c{k}": 0.1**k for k in range(degree + 1)}
    return NamedModel(
        "poly", "Polynomial", "", "", text, example, orders=(degree,), factory=_build_polynomial
    )


def _build_spline(segment_count: int = 4) -> NamedModel:
    """A cubic regression spline on equal segments, in the truncated power basis."""
    terms = _format_power_terms("s", range(4))
    for k in range(1, segment_count):
        knot = 2 * k / segment_count - 1
        # Each term grows away from the middle, which keeps the basis well conditioned.
        distance = f"x - {knot!r}" if knot >= 0 else f"{knot!r} - x"
        terms.append(f"s{k + 3}*max({distance}, 0)^3")
    return NamedModel(
        "spline", "Spline", "", "", " + ".join(terms), {}, is_scaled_to_data=True,
        orders=(segment_count,), factory=_build_spline,
    )  # fmt: skip


# With z < 0, erfcx(z) = exp(z^2)*erfc(z) overflows unless its exponent joins the Gaussian's.
# The floor on tau keeps the derivatives accurate where a symmetric peak drives it to 0.
# It is in logarithms because the search would start tau at the floor of max(tau, sigma/100000).
_EMG_TAU = "(sigma*exp(max(log(tau/sigma + 1e-30), -11.5)))"
_EMG_ARGUMENT = f"(sigma^2/{_EMG_TAU} - x + center)/(sqrt(2)*sigma)"
_EMG_TEXT = (
    f"area/(2*{_EMG_TAU})*exp(min({_EMG_ARGUMENT}, 0)^2 - (x - center)^2/(2*sigma^2))"
    f"*erfcx(max({_EMG_ARGUMENT}, 0))*erfc(min({_EMG_ARGUMENT}, 0))"
)
_POSITIVE = (0, np.inf)

BASELINE_MODELS = {
    "line": NamedModel(
        "line", "Line", "", "", "intercept + slope*x", {"intercept": 1, "slope": 0.1}
    ),
    "poly": _build_polynomial(),
    "spline": _build_spline(),
}
"""Usable as terms of a sum. Alone, these names select the linear models instead."""

# fmt: off
_register_models(
    NamedModel(
        "exponential", "Exponential", GROWTH, "Growth or decay in proportion to the amount.",
        "amplitude*exp(rate*x)", {"amplitude": 1, "rate": 0.3},
        derived={"doubling_time": "log(2)/rate"},
    ),
    NamedModel(
        "exponential_growth", "Exponential growth", GROWTH, "Growth on top of a steady level.",
        "amplitude*exp(x/tau) + offset", {"amplitude": 1, "tau": 3.5, "offset": 4},
        derived={"doubling_time": "log(2)*tau", "rate": "1/tau"}, optional_offset="offset",
    ),
    NamedModel(
        "exponential_decay", "Exponential decay", GROWTH,
        "Cooling, discharge or radioactivity, down to a steady level.",
        "amplitude*exp(-x/tau) + offset", {"amplitude": 5, "tau": 2, "offset": 1},
        derived={"half_life": "log(2)*tau", "rate": "1/tau"}, optional_offset="offset",
    ),
    NamedModel(
        "double_decay", "Double exponential decay", GROWTH, "A fast and a slow decay together.",
        "amplitude_1*exp(-x/tau_1) + amplitude_2*exp(-x/tau_2) + offset",
        {"amplitude_1": 5, "tau_1": 0.4, "amplitude_2": 3, "tau_2": 3, "offset": 0.5},
        derived={"half_life_1": "log(2)*tau_1", "half_life_2": "log(2)*tau_2"},
        optional_offset="offset",
    ),
    NamedModel(
        "stretched_decay", "Stretched exponential", GROWTH,
        "Relaxation with a spread of rates (Kohlrausch).",
        "amplitude*exp(-(x/tau)^beta) + offset",
        {"amplitude": 5, "tau": 1.5, "beta": 0.6, "offset": 1},
        derived={"half_life": "tau*log(2)^(1/beta)", "mean_time": "tau*gamma(1 + 1/beta)"},
        optional_offset="offset",
    ),
    NamedModel(
        "saturation", "Exponential rise", GROWTH, "Charging or uptake, from zero to a plateau.",
        "plateau*(1 - exp(-x/tau))", {"plateau": 5, "tau": 2},
        derived={"half_time": "log(2)*tau", "initial_slope": "plateau/tau"},
    ),
    NamedModel(
        "power", "Power law", POWERS, "Scaling: a straight line on log-log axes.",
        "amplitude*x^exponent", {"amplitude": 2, "exponent": 0.5},
    ),
    NamedModel(
        "logarithm", "Logarithm", POWERS, "The same gain for each doubling of x.",
        "offset + slope*log(x)", {"offset": 1, "slope": 2}, (0.2, 10),
        derived={"per_decade": "slope*log(10)"},
    ),
    NamedModel(
        "hyperbola", "Hyperbola", POWERS, "Inverse proportion, with both asymptotes fitted.",
        "amplitude/(x - pole) + offset", {"amplitude": 4, "pole": -0.8, "offset": 1},
    ),
    _build_rational(),
    NamedModel(
        "logistic", "Logistic", SIGMOIDS, "Growth that slows symmetrically toward a limit.",
        "plateau/(1 + exp(-rate*(x - midpoint)))", {"plateau": 5, "rate": 1.2, "midpoint": 5},
        derived={"steepest_slope": "plateau*rate/4", "doubling_time": "log(2)/rate"},
    ),
    NamedModel(
        "boltzmann", "Boltzmann sigmoid", SIGMOIDS,
        "From one level to another: melting, gating, or response to a log dose.",
        "before + (after - before)/(1 + exp(-(x - midpoint)/width))",
        {"before": 4, "after": 1, "midpoint": 5, "width": 0.7},
        derived={"steepest_slope": "(after - before)/(4*width)"},
    ),
    NamedModel(
        "gompertz", "Gompertz", SIGMOIDS, "Growth that starts fast and levels off slowly.",
        "plateau*exp(-exp(-rate*(x - inflection)))", {"plateau": 5, "rate": 0.8, "inflection": 3},
        derived={"steepest_slope": "plateau*rate/exp(1)", "lag": "inflection - 1/rate"},
    ),
    NamedModel(
        "weibull", "Weibull", SIGMOIDS, "The share that has failed, dissolved or germinated by x.",
        "plateau*(1 - exp(-(x/scale)^shape))", {"plateau": 5, "scale": 4, "shape": 2.5},
        derived={"median": "scale*log(2)^(1/shape)"},
    ),
    NamedModel(
        "dose_response", "Dose-response (4PL)", BINDING,
        "Four-parameter logistic for EC50 or IC50. A zero dose is fine.",
        "plateau + (baseline - plateau)/(1 + (x/ec50)^hill)",
        {"plateau": 5, "baseline": 1, "ec50": 3, "hill": 3},
        derived={"log_ec50": "log10(ec50)", "ec90": "ec50*9^(1/hill)"}, has_log_axis=True,
    ),
    NamedModel(
        "log_dose_response", "Dose-response (log dose)", BINDING,
        "The 4PL where x is already log10 of the dose, such as -9 for 1 nM.",
        "plateau + (baseline - plateau)/(1 + 10^(hill*(x - log10(ec50))))",
        {"plateau": 5, "baseline": 1, "hill": 1, "ec50": 1e-7}, (-10, -4),
        derived={"log_ec50": "log10(ec50)", "ec90": "ec50*9^(1/hill)"},
    ),
    NamedModel(
        "dose_response5", "Dose-response (5PL)", BINDING,
        "Five-parameter logistic, for a lopsided standard curve.",
        "plateau + (baseline - plateau)/(1 + (x/scale)^hill)^asymmetry",
        {"plateau": 5, "baseline": 1, "scale": 2, "hill": 4, "asymmetry": 0.5},
        derived={"ec50": "scale*(2^(1/asymmetry) - 1)^(1/hill)"}, has_log_axis=True,
    ),
    NamedModel(
        "quantal_logit", "Quantal response (logit)", BINDING,
        "The fraction that responds to a dose, from 0 to 1. For the binomial loss.",
        "1/(1 + (x/ed50)^(-hill))", {"ed50": 3, "hill": 3},
        derived={"ed90": "ed50*9^(1/abs(hill))"}, has_log_axis=True,
    ),
    NamedModel(
        "quantal_probit", "Quantal response (probit)", BINDING,
        "The fraction that responds, if log tolerances are normal. For the binomial loss.",
        "ndtr(slope*log10(x/ed50))", {"slope": 4, "ed50": 3},
        derived={"ed90": "ed50*10^(1.2815515655446004/abs(slope))"}, has_log_axis=True,
    ),
    NamedModel(
        "hill", "Hill", BINDING, "Cooperative binding, from zero to saturation.",
        "vmax*(x/k_half)^n/(1 + (x/k_half)^n)", {"vmax": 5, "k_half": 3, "n": 2.5},
        derived={"ec90": "k_half*9^(1/n)"},
    ),
    NamedModel(
        "michaelis_menten", "Michaelis-Menten", BINDING, "Enzyme rate, or binding at one site.",
        "vmax*x/(km + x)", {"vmax": 5, "km": 1.5}, derived={"efficiency": "vmax/km"},
    ),
    NamedModel(
        "substrate_inhibition", "Substrate inhibition", BINDING,
        "An enzyme rate that falls again at high concentration.",
        "vmax*x/(km + x*(1 + x/ki))", {"vmax": 9, "km": 1, "ki": 3},
        derived={"best_x": "sqrt(km*ki)"},
    ),
    NamedModel(
        "arrhenius", "Arrhenius", BINDING,
        "A rate against temperature in kelvin. Energy is in J/mol.",
        "prefactor*exp(-energy/(8.314462618*x))", {"prefactor": 1e6, "energy": 35000}, (280, 360),
        derived={"energy_ev": "energy/96485.33212"},
    ),
    _build_inhibition("competitive", "Raises km.", "km*(1 + inhibitor/ki) + x"),
    _build_inhibition("noncompetitive", "Lowers vmax.", "(km + x)*(1 + inhibitor/ki)"),
    _build_inhibition("uncompetitive", "Lowers km and vmax alike.", "km + x*(1 + inhibitor/ki)"),
    _build_inhibition(
        "mixed", "Changes km and vmax.", "km*(1 + inhibitor/ki) + x*(1 + inhibitor/(alpha*ki))",
    ),
    NamedModel(
        "one_compartment", "One compartment, IV bolus", PHARMACOKINETICS,
        "A concentration after an injection, with AUC and clearance. Fix dose at yours.",
        "dose*a*exp(-k*x)", {"dose": 1, "a": 5, "k": 0.4}, constants={"dose": 1},
        derived={
            "auc": "dose*a/k", "clearance": "k/a", "half_life": "log(2)/k", "volume": "1/a",
            "c_initial": "dose*a",
        },
    ),
    NamedModel(
        "one_compartment_oral", "One compartment, oral", PHARMACOKINETICS,
        "First-order absorption and elimination (Bateman), with AUC. Fix dose at yours.",
        "dose/clearance*(exp(-k*x) - exp(-ka*x))/(1/k - 1/ka)",
        {"dose": 1, "clearance": 0.05, "k": 0.3, "ka": 1.6}, constants={"dose": 1},
        ambiguous_pair=("k", "ka"),
        derived={
            "auc": "dose/clearance", "volume": "clearance/k", "half_life": "log(2)/k",
            "t_max": "log(ka/k)/(ka - k)", "c_max": "dose/clearance*k*(k/ka)^(k/(ka - k))",
        },
    ),
    NamedModel(
        "two_compartment", "Two compartments, IV bolus", PHARMACOKINETICS,
        "Distribution, then elimination, with AUC and clearance. Fix dose at yours.",
        "dose*(b*exp(-beta*x) + a*exp(-alpha*x))",
        {"dose": 1, "b": 2, "beta": 0.2, "a": 5, "alpha": 2}, constants={"dose": 1},
        derived={
            "auc": "dose*(a/alpha + b/beta)",
            "clearance": "1/(a/alpha + b/beta)",
            "half_life": "log(2)/beta",
            "volume": "1/(a + b)",
            "volume_ss": "(a/alpha^2 + b/beta^2)/(a/alpha + b/beta)^2",
            "k10": "(a + b)/(a/alpha + b/beta)",
            "k12": "a*b*(alpha - beta)^2/((a + b)*(a*beta + b*alpha))",
            "k21": "(a*beta + b*alpha)/(a + b)",
        },
    ),
    NamedModel(
        "langmuir", "Langmuir isotherm", PHYSICS, "Adsorption that saturates at one layer.",
        "capacity*affinity*x/(1 + affinity*x)", {"capacity": 5, "affinity": 0.8},
        derived={"half_saturation": "1/affinity"},
    ),
    NamedModel(
        "freundlich", "Freundlich isotherm", PHYSICS, "Adsorption on a heterogeneous surface.",
        "kf*x^(1/n)", {"kf": 2, "n": 2.5},
    ),
    NamedModel(
        "steinhart_hart", "Steinhart-Hart", PHYSICS,
        "A thermistor's temperature in kelvin against its resistance.",
        "1/(a + b*log(x) + c*log(x)^3)", {"a": 1.13e-3, "b": 2.34e-4, "c": 8.8e-8}, (600, 33000),
    ),
    NamedModel(
        "planck", "Planck's law", PHYSICS,
        "A blackbody spectrum against wavelength in nm. The temperature is in kelvin.",
        "amplitude/(x^5*expm1(14387768.775/(x*temperature)))",
        {"amplitude": 1e17, "temperature": 5000}, (200, 2500),
        derived={"peak_wavelength": "2897771.955/temperature"},
    ),
    NamedModel(
        "sine", "Sine", WAVES, "A steady oscillation about a level.",
        "amplitude*sin(2*pi*frequency*x + phase) + offset",
        {"amplitude": 2, "frequency": 0.27, "phase": 0.5, "offset": 1},
        derived={"period": "1/frequency", "angular_frequency": "2*pi*frequency"},
    ),
    NamedModel(
        "damped_sine", "Damped sine", WAVES, "An oscillation that dies away.",
        "amplitude*exp(-x/tau)*sin(2*pi*frequency*x + phase) + offset",
        {"amplitude": 3, "tau": 4, "frequency": 0.45, "phase": 0.8, "offset": 1},
        derived={"period": "1/frequency", "half_life": "log(2)*tau", "quality": "pi*frequency*tau"},
        optional_offset="offset",
    ),
    _build_fourier(),
    NamedModel(
        "gaussian", "Gaussian", PEAKS, "The bell curve.",
        "height*exp(-(x - center)^2/(2*sigma^2))", {"height": 4, "center": 5, "sigma": 1},
        derived={"fwhm": "sqrt(8*log(2))*abs(sigma)", "area": "sqrt(2*pi)*height*abs(sigma)"},
        position_parameter="center", width_parameters=("sigma",),
    ),
    NamedModel(
        "lorentzian", "Lorentzian", PEAKS, "A resonance: a sharp peak with long tails.",
        "height/(1 + ((x - center)/hwhm)^2)", {"height": 4, "center": 5, "hwhm": 0.7},
        derived={"fwhm": "2*abs(hwhm)", "area": "pi*height*abs(hwhm)"},
        position_parameter="center", width_parameters=("hwhm",),
    ),
    NamedModel(
        "pseudo_voigt", "Pseudo-Voigt", PEAKS, "A mix of a Lorentzian and a Gaussian of one width.",
        "height*(fraction/(1 + ((x - center)/hwhm)^2)"
        " + (1 - fraction)*exp(-log(2)*((x - center)/hwhm)^2))",
        {"height": 4, "fraction": 0.5, "center": 5, "hwhm": 0.9},
        derived={
            "fwhm": "2*abs(hwhm)",
            "area": "height*abs(hwhm)*(pi*fraction + (1 - fraction)*sqrt(pi/log(2)))",
        },
        bounds={"fraction": (0, 1)},
        position_parameter="center", width_parameters=("hwhm",), shape="fraction",
    ),
    NamedModel(
        "voigt", "Voigt", PEAKS, "A Lorentzian line blurred by a Gaussian.",
        "area*voigt(x - center, sigma, gamma)",
        {"area": 9, "center": 5, "sigma": 0.6, "gamma": 0.4},
        derived={
            "height": "area*voigt(0, sigma, gamma)",
            # The approximation of Olivero and Longbothum, good to 0.02%.
            "fwhm": "1.0692*abs(gamma) + sqrt(0.8664*gamma^2 + 8*log(2)*sigma^2)",
        },
        bounds={"gamma": _POSITIVE},
        position_parameter="center", width_parameters=("sigma", "gamma"), shape="gamma/abs(sigma)",
    ),
    NamedModel(
        "lognormal", "Log-normal peak", PEAKS,
        "A peak that is symmetric in log x, as sizes often are.",
        "height*exp(-log(x/center)^2/(2*sigma^2))", {"height": 4, "center": 2.5, "sigma": 0.5},
        derived={
            "fwhm": "2*center*sinh(sqrt(2*log(2))*abs(sigma))",
            "area": "sqrt(2*pi)*height*center*abs(sigma)*exp(sigma^2/2)",
        },
        position_parameter="center",
    ),
    NamedModel(
        "pearson7", "Pearson VII", PEAKS,
        "From a Lorentzian at exponent 1 toward a Gaussian, as in diffraction.",
        "height/(1 + (2^(1/exponent) - 1)*((x - center)/hwhm)^2)^exponent",
        {"height": 4, "exponent": 2, "center": 5, "hwhm": 0.9},
        derived={
            "fwhm": "2*abs(hwhm)",
            "area": "height*abs(hwhm)*sqrt(pi/(2^(1/exponent) - 1))"
            "*gamma(exponent - 0.5)/gamma(exponent)",
        },
        bounds={"exponent": (0.51, 100)},
        position_parameter="center", width_parameters=("hwhm",), shape="exponent",
    ),
    NamedModel(
        "emg", "Exponentially modified Gaussian", PEAKS,
        "A Gaussian with an exponential tail to the right, as in chromatography.",
        _EMG_TEXT, {"area": 9, "tau": 1, "sigma": 0.5, "center": 3.5},
        derived={"mean": "center + tau", "std_dev": "sqrt(sigma^2 + tau^2)"},
        bounds={"sigma": _POSITIVE, "tau": _POSITIVE},
        position_parameter="center", width_parameters=("sigma", "tau"), shape="tau/sigma",
    ),
    NamedModel(
        "skewed_gaussian", "Skewed Gaussian", PEAKS,
        "The skew normal distribution: a positive skew leans its tail to the right.",
        "area/(sqrt(2*pi)*sigma)*exp(-(x - center)^2/(2*sigma^2))"
        "*erfc(-skew*(x - center)/(sqrt(2)*sigma))",
        {"area": 9, "sigma": 1.4, "center": 4, "skew": 3},
        derived={"mean": "center + sigma*skew*sqrt(2/(pi*(1 + skew^2)))"},
        bounds={"sigma": _POSITIVE},
        position_parameter="center", width_parameters=("sigma",), shape="skew",
    ),
    NamedModel(
        "split_gaussian", "Split Gaussian", PEAKS, "A Gaussian with its own width on each side.",
        "height*exp(-min(x - center, 0)^2/(2*sigma_left^2)"
        " - max(x - center, 0)^2/(2*sigma_right^2))",
        {"height": 4, "center": 4, "sigma_left": 0.6, "sigma_right": 1.2},
        derived={
            "fwhm": "sqrt(2*log(2))*(sigma_left + sigma_right)",
            "area": "sqrt(pi/2)*height*(sigma_left + sigma_right)",
        },
        bounds={"sigma_left": _POSITIVE, "sigma_right": _POSITIVE},
        position_parameter="center", width_parameters=("sigma_left", "sigma_right"),
        shape="sigma_right/sigma_left",
    ),
    NamedModel(
        "split_lorentzian", "Split Lorentzian", PEAKS,
        "A Lorentzian with its own width on each side.",
        "height/(1 + (min(x - center, 0)/hwhm_left)^2 + (max(x - center, 0)/hwhm_right)^2)",
        {"height": 4, "center": 4, "hwhm_left": 0.5, "hwhm_right": 1.2},
        derived={
            "fwhm": "hwhm_left + hwhm_right", "area": "pi/2*height*(hwhm_left + hwhm_right)",
        },
        bounds={"hwhm_left": _POSITIVE, "hwhm_right": _POSITIVE},
        position_parameter="center", width_parameters=("hwhm_left", "hwhm_right"),
        shape="hwhm_right/hwhm_left",
    ),
    NamedModel(
        "fano", "Fano resonance", PEAKS,
        "A resonance that interferes with a continuum (Breit-Wigner-Fano). q sets the asymmetry.",
        "amplitude*(q + (x - center)/hwhm)^2/(1 + ((x - center)/hwhm)^2)",
        {"amplitude": 0.5, "q": 3, "center": 5, "hwhm": 0.7},
        derived={"height": "amplitude*(1 + q^2)", "linewidth": "2*hwhm"},
        bounds={"hwhm": _POSITIVE},
        position_parameter="center", width_parameters=("hwhm",), shape="q",
    ),
    NamedModel(
        "step", "Step", PIECEWISE, "A sudden change from one level to another.",
        "before + jump*step(x - position)", {"before": 1, "jump": 3, "position": 4.6},
        derived={"after": "before + jump"},
    ),
    NamedModel(
        "smooth_step", "Smooth step (erf)", PIECEWISE, "An edge blurred by a Gaussian.",
        "before + jump*(1 + erf((x - position)/(sqrt(2)*sigma)))/2",
        {"before": 1, "jump": 3, "position": 5, "sigma": 0.6},
        derived={"after": "before + jump", "rise_10_to_90": "2.563103131089201*abs(sigma)"},
    ),
    _build_segmented(),
)
# fmt: on
