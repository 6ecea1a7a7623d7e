"""Coefficients, data, curve and covariance, as CSV, JSON and a workbook."""

import csv
import io
import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import statsmodels.api as sm
from python_calamine import CalamineWorkbook

import lsqstudio
from lsqstudio import FitError, formula
from lsqstudio.api import Fit
from lsqstudio.document import Series
from lsqstudio.document.edits import add_point, set_excluded
from lsqstudio.export import ExportContext, ExportOptions, workbook
from lsqstudio.export.formats import render_export
from lsqstudio.export.xlsx import write_workbook
from lsqstudio.solver import FitOptions
from lsqstudio.tables import read_text
from lsqstudio.tables.writer import Sheet


def export_csv_rows(context, format, delimiter=",", **options):
    text = render_export(context, format, ExportOptions.from_keywords(**options))
    return list(csv.DictReader(io.StringIO(text), delimiter=delimiter))


def parse_column(rows, column):
    return np.array([float(row[column] or "nan") for row in rows])


def read_formulas(content, sheet):
    worksheet = ElementTree.fromstring(
        zipfile.ZipFile(io.BytesIO(content)).read(f"xl/worksheets/{sheet}")
    )
    return {
        cell.get("r"): f.text for cell in worksheet.findall(".//{*}c") for f in cell.findall("{*}f")
    }


@pytest.mark.parametrize(
    ("format", "decimal", "delimiter"), [("csv", ".", ","), ("csv", ",", ";"), ("tsv", ",", "\t")]
)
def test_coefficients_and_center_reconstruct_the_curve(
    format, decimal, delimiter, make_context, timestamp_data
):
    context = make_context(timestamp_data, model="poly(6)")
    rows = export_csv_rows(context, format, delimiter, decimal=decimal)
    *values, center = (float(row["value"].replace(decimal, ".")) for row in rows)
    assert values == list(context.result.params.values())
    reconstructed = np.polynomial.polynomial.polyval(timestamp_data["t"] - center, values)
    assert reconstructed == pytest.approx(context.result.fitted, abs=1e-10)


def test_errors_covariance_and_bands_match_statsmodels(make_context, parabola_data):
    context, (x, y) = make_context(parabola_data, model="poly(2)"), parabola_data.values()
    reference = sm.OLS(y, np.vander(x, 3, increasing=True)).fit()
    coefficients = export_csv_rows(context, "csv")
    assert parse_column(coefficients, "stderr") == pytest.approx(reference.bse)
    assert parse_column(coefficients, "95% high") == pytest.approx(reference.conf_int()[:, 1])
    assert parse_column(export_csv_rows(context, "covariance"), "c1") == pytest.approx(
        reference.cov_params()[1]
    )
    curve = export_csv_rows(context, "curve", grid_from=2, grid_to=32, grid_points=5, grid_log=True)
    grid = parse_column(curve, "Time (s)")
    assert grid == pytest.approx([2, 4, 8, 16, 32])
    expected = reference.get_prediction(np.vander(grid, 3, increasing=True))
    assert parse_column(curve, "95% confidence low") == pytest.approx(expected.conf_int()[:, 0])
    assert parse_column(curve, "95% prediction high") == pytest.approx(
        expected.conf_int(obs=True)[:, 1]
    )
    assert [row["note"] for row in curve] == ["", "", "", "extrapolated", "extrapolated"]


def test_data_table_has_every_row_with_its_status(make_context, parabola_data):
    parabola_data["Height (m)"][[1, 9]] = np.nan, 50

    def edit(series):
        return add_point(set_excluded(series, np.array([2]), True), 5, 10.8)

    context = make_context(parabola_data, edit, sigma="0.3", model="poly(2)", loss="huber")
    rows = export_csv_rows(context, "data")
    statuses = [rows[row]["status"] for row in (0, 1, 2, 30)]
    assert statuses == ["fitted", "skipped", "excluded", "fitted and added by hand"]
    assert (rows[2]["line"], rows[2]["sigma"], rows[3]["sigma"]) == ("4", "", "0.3")
    assert float(rows[9]["robust weight"]) < 0.05
    fitted = context.result.predict(parse_column(rows, "Time (s)"))
    assert parse_column(rows, "residual") == pytest.approx(
        parse_column(rows, "Height (m)") - fitted, nan_ok=True
    )


def test_user_text_is_not_a_formula_in_csv_or_workbook(make_context, parabola_data):
    x, y = parabola_data.values()
    context = make_context({"=SUM(A1)": x, "fitted": y})
    assert list(export_csv_rows(context, "data")[0])[1:4] == ["'=SUM(A1)", "fitted", "fitted_2"]
    content = render_export(context, "xlsx")
    parsed_workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    assert (
        parsed_workbook.get_sheet_by_name("Data", load_merged_cells=False).to_python()[0][1]
        == "=SUM(A1)"
    )
    assert not [
        f
        for i in range(1, 6)
        for f in read_formulas(content, f"sheet{i}.xml").values()
        if "SUM" in f
    ]


def test_workbook_fitted_column_references_the_coefficient_cells(make_context, timestamp_data):
    context = make_context(timestamp_data, model="poly(6)")
    content = render_export(context, "xlsx")
    parsed_workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    coefficients, data = (
        parsed_workbook.get_sheet_by_name(n, load_merged_cells=False).to_python()
        for n in ("Coefficients", "Data")
    )
    cells = {f"K{number}": row[1] for number, row in enumerate(coefficients, 1)}
    formulas = read_formulas(content, "sheet2.xml")
    tree = formula.parse(formulas["D11"].replace("Coefficients!$B$", "K"))
    assert set(formula.list_names(tree)) == {"B11", *(f"K{number}" for number in range(2, 10))}
    actual = formula.evaluate(tree, cells | {"B11": data[10][1]})
    assert actual == pytest.approx(context.result.fitted[9]) == data[10][3]
    assert formulas["E11"] == "C11-D11"


def test_workbook_row_with_infinite_intermediate_value_has_no_formula():
    fit = lsqstudio.fit([0, 1, 2], [0, 1, 2], "a/(1 + x^b)", fix={"a": 1, "b": -2})
    assert set(read_formulas(render_export(ExportContext(fit), "xlsx"), "sheet2.xml")) == {
        "D3",
        "E3",
        "D4",
        "E4",
    }


def test_workbook_rejects_more_rows_than_a_worksheet_allows(
    make_context, parabola_data, monkeypatch
):
    monkeypatch.setattr(workbook, "MAX_WORKSHEET_ROWS", 29)
    with pytest.raises(FitError, match="holds 29 rows, not 30"):
        render_export(make_context(parabola_data), "xlsx")


@pytest.mark.parametrize(
    "format", ["csv", "data", "curve", "python", "spreadsheet", "html", "json"]
)
def test_date_origin_is_exported(format):
    days = "".join(f"2024-03-{day:02},{day**2}\n" for day in range(5, 15))
    series = Series.from_table(read_text(f"Day,Level\n{days}"))
    assert series.x_time.origin[:10] in render_export(
        ExportContext(Fit.from_data(series.data, FitOptions()), series), format
    )


def test_json_has_full_precision_and_null_for_undefined_values(make_context, plane_data):
    context = make_context(plane_data, model="linear")
    record = json.loads(render_export(context, "json", ExportOptions.from_keywords(at=[[1, 2]])))
    assert record["params"] == context.result.params
    assert record["predictions"][0]["x"] == [1, 2]
    assert record["predictions"][0]["y"] == context.result.predict([1, 2])
    constant_record = json.loads(lsqstudio.fit([1, 2], [3, 3]).export("json", at=[np.inf]))
    assert (
        constant_record["r2"],
        constant_record["stderr"]["c1"],
        constant_record["predictions"][0]["y"],
    ) == (None, None, None)
    with pytest.raises(FitError, match="needs 2 values"):
        render_export(context, "json", ExportOptions.from_keywords(at=[1]))


def test_covariance_includes_the_derived_quantities_of_the_user(make_context, parabola_data):
    context = make_context(parabola_data, model="a + b*x", derived={"root": "-a/b"})
    rows = export_csv_rows(context, "covariance")
    assert [row["name"] for row in rows] == ["a", "b", "root"]
    x, y = parabola_data.values()
    reference = sm.OLS(y, sm.add_constant(x)).fit()
    a, b = reference.params
    jacobian = np.array([[1, 0], [0, 1], [-1 / b, a / b**2]])
    actual = [parse_column(rows, name) for name in ("a", "b", "root")]
    np.testing.assert_allclose(actual, jacobian @ reference.cov_params() @ jacobian.T, rtol=1e-6)


def test_workbook_keeps_every_digit_and_any_text():
    texts = ["<a> & b", " padded ", "=1+1", "bell\a", "_x0041_", "", "µ#"] * 200
    numbers = np.random.default_rng(0).normal(size=len(texts)) * 1e-7
    numbers[3] = np.nan
    content = write_workbook({"Cells": Sheet([("text", texts), ("number", numbers)])})
    sheet = CalamineWorkbook.from_filelike(io.BytesIO(content)).get_sheet_by_name(
        "Cells", load_merged_cells=False
    )
    _, *rows = sheet.to_python()
    assert [text for text, _ in rows] == texts
    np.testing.assert_array_equal([number or np.nan for _, number in rows], numbers)
