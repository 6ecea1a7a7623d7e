"""Units, and results formatted for quoting."""

from fractions import Fraction

import numpy as np
import pytest

import lsqstudio
from lsqstudio.analysis.unit_text import format_unit_product, split_unit
from lsqstudio.analysis.units import infer_units
from lsqstudio.document.exported_files import is_exported_file
from lsqstudio.export import ExportOptions
from lsqstudio.export.formats import render_export, write_export
from lsqstudio.export.quoting import format_quantity

X = np.linspace(1, 5, 12)
Y = 3 * np.exp(-X / 4) + 0.01 * np.cos(9 * X)


def infer_model_units(model, x_name="Time (s)", y_name="Height (m)", **options):
    names = [name for name in "abck" if name in lsqstudio.formula.parse(model).names]
    fit = lsqstudio.fit(X, Y, model, start=dict.fromkeys(names, 1.5), refine=True, **options)
    return infer_units(fit.solution, [x_name], y_name)


@pytest.mark.parametrize(
    "model, expected",
    [
        ("a + b*x + c*x^2", {"a": "m", "b": "m/s", "c": "m/s²"}),
        ("a*exp(-k*x) + c", {"a": "m", "k": "s⁻¹", "c": "m"}),
        ("a*x^b/(k^b + x^b)", {"a": "m", "k": "s"}),
        ("a*x^b", {}),
        ("a*sqrt(x) + b*log(x)", {"a": "m/s^(1/2)", "b": "m"}),
        ("a + b*(x - 2)", {"a": "m", "b": "m/s"}),
        ("a*exp(-b/(8.314*x))", {"a": "m"}),
        ("a*b*x + c", {"c": "m"}),
        ("a*x + a", {}),
    ],
)
def test_units_are_given_only_where_the_model_determines_them(model, expected):
    assert infer_model_units(model) == expected


def test_column_without_a_unit_leaves_its_parameters_without_one():
    assert infer_model_units("a + b*x", x_name="Year") == {"a": "m"}
    assert infer_model_units("a + b*x", x_name="log [M]") == {"a": "m"}


def test_derived_quantity_has_a_unit_unless_a_constant_may_hide_one():
    derived = {"g": "4*pi^2/b", "minutes": "b/60"}
    units = infer_model_units("b*x", "Length (m)", "Period² (s²)", derived=derived)
    assert units == {"b": "s²/m", "g": "m/s²"}


def test_unit_of_each_parameter_predicts_how_it_scales():
    y = 2 * np.exp(-((X - 3) ** 2)) + 0.01 * np.cos(9 * X)
    fit, scaled = lsqstudio.fit(X, y, "gaussian"), lsqstudio.fit(10 * X, 7 * y, "gaussian")
    units = infer_units(fit.solution, ["t (s)"], "h (m)")
    assert units.keys() == {*fit.params, *fit.derived}
    for name, estimate in (fit.estimates | fit.derived).items():
        factor = {"s": 10, "m": 7, "m·s": 70}[units[name]]
        assert (scaled.estimates | scaled.derived)[name].value == pytest.approx(
            factor * estimate[0]
        )


@pytest.mark.parametrize(
    "numerator, denominator, expected",
    [
        ("m/s", "s", "m/s²"),
        ("µmol/min/mg", "mM", "µmol/(min·mg·mM)"),
        ("J/(mol K)", "K", "J/(mol·K²)"),
        ("g", "mol L-1", "g·L/mol"),
        ("Ω", "°C", "Ω/°C"),
        ("W/m K", "s", "(W/m K)/s"),
        ("% of control", "h", "(% of control)/h"),
        ("V", "V", ""),
    ],
)
def test_unit_quotients(numerator, denominator, expected):
    assert format_unit_product([(numerator, Fraction(1)), (denominator, Fraction(-1))]) == expected


def test_units_are_read_from_brackets_and_slashes():
    names = ["T (°C)", "v [m/s]", "p / kPa", "Cp (J/(mol K))", "f(x)", "Signal (2)", "Mass"]
    assert [split_unit(name)[1] for name in names] == ["°C", "m/s", "kPa", "J/(mol K)", "", "", ""]


@pytest.mark.parametrize(
    "value, error, expected",
    [
        (4.0081, 0.0243, "4.008 ± 0.024 M"),
        (-1.254e-7, 4.1e-9, "(−1.254 ± 0.041) × 10⁻⁷ M"),
        (0.002013, 9.7e-5, "(2.013 ± 0.097) × 10⁻³ M"),
        (2.5e9, None, "2.5 × 10⁹ M"),
    ],
)
def test_value_and_error_share_a_power_of_ten(value, error, expected):
    assert format_quantity(value, error, "M") == expected


def test_coefficients_have_a_center_row_only_with_a_center(make_context):
    assert "center" not in render_export(make_context({"x": X, "y": Y}), "tsv")
    assert "center of x\t" in render_export(make_context({"x": X + 1e9, "y": Y}), "tsv")


@pytest.mark.parametrize("x_name, has_mark", [("T (°C)", True), ("T (K)", False)])
def test_saved_csv_has_a_byte_order_mark_only_if_it_is_not_ascii(
    make_context, tmp_path, x_name, has_mark
):
    context, path = make_context({x_name: X, "y": Y}), tmp_path / "data.csv"
    write_export(context, path, "data")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf") == has_mark
    assert lsqstudio.read_table(path).names[:2] == ("line", x_name) and is_exported_file(path)
    assert not render_export(context, "data").startswith("\ufeff")


@pytest.fixture
def pendulum_context(make_context, edit_series):
    length = np.linspace(20, 110, 10)
    columns = {"Length (cm)": length, "T^2 (s^2)": 0.04 * length + 0.01 * np.cos(length)}
    derived = {"g (m/s^2)": "4*pi^2/slope/100", "offset": "intercept/slope", "half": "g/2"}
    return make_context(columns, edit_series, sigma=0.01, derived=derived)


def test_derived_quantity_takes_a_unit_and_the_roles_of_a_line(pendulum_context):
    result = pendulum_context.result
    slope, intercept = np.polyfit(result.data.x, result.data.y, 1)
    assert result.derived["g"].value == pytest.approx(4 * np.pi**2 / slope / 100)
    assert result.derived["offset"].value == pytest.approx(intercept / slope)
    assert infer_units(result.solution) == {"c0": "s²", "c1": "s²/cm", "g": "m/s²", "offset": "cm"}


@pytest.mark.parametrize("model", ["poly(2)", "poly(1, center=3)", "c0*exp(c1*x)"])
def test_other_models_have_no_intercept(model):
    with pytest.raises(lsqstudio.FitError, match="no parameter 'intercept'"):
        lsqstudio.fit(X, Y, model, derived={"twice": "2*intercept"})


@pytest.mark.parametrize(
    "format_name, expected_texts",
    [
        ("text", ["g (m/s^2) = 4*pi^2/c1/100", "2 points excluded", "m/s²"]),
        ("html", ["g (m/s^2) = 4*pi^2/c1/100", "χ², error bars", "t, c1 = 0"]),
        ("quote", [" m/s²", "Reduced χ² = "]),
        ("covariance", ["name,c0,c1,g,offset,half"]),
        ("python", ["g (m/s^2) = 4*pi^2/c1/100 = "]),
    ],
)
def test_exports_define_a_derived_quantity(pendulum_context, format_name, expected_texts):
    text = render_export(pendulum_context, format_name, ExportOptions())
    assert [expected for expected in expected_texts if expected not in text] == []


def test_figure_has_superscripts_and_the_users_quantities(pendulum_context):
    text = render_export(pendulum_context, "svg", ExportOptions(box_parameters="all"))
    assert "T² (s²)" in text and " m/s²" in text and "^2" not in text


def test_report_of_a_category_gives_its_levels_and_their_tests():
    x = {"area": X, "site": ["north", "south", "east"] * 4}
    text = lsqstudio.fit(x, Y, "linear", reference_levels={"site": "east"}).export("html")
    text = text.replace("&quot;", '"')
    assert '1 for "south"' in text and 'reference level of site is "east"' in text
    assert "t, site[north] = 0" in text


def test_known_unit_may_follow_in(make_context):
    assert split_unit("a in m/s²") == ("a", "m/s²")
    assert split_unit("Change in mass") == ("Change in mass", "")
    result = make_context({"t in s": X, "U in V": Y}, model="U0*exp(-t/tau)").result
    assert infer_units(result.solution) == {"U0": "V", "tau": "s"}
