"""Categories and --at-file on the command line, in documents and in every export."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import lsqstudio
from lsqstudio.api import build_document
from lsqstudio.cli.fit import fit, predict
from lsqstudio.export.formats import FORMATS

SITES = ["north", "far east", "south"] * 6
AREA = np.arange(18.0)
PRICE = 2 * AREA + 10 * (AREA % 3) + np.sin(AREA * AREA)


def run_json(command, *arguments):
    result = CliRunner().invoke(
        command, [*map(str, arguments), "--format=json"], catch_exceptions=False
    )
    return json.loads(result.stdout)


@pytest.fixture
def data_path(tmp_path):
    rows = (f"{area},{site},{price}" for area, site, price in zip(AREA, SITES, PRICE, strict=True))
    (path := tmp_path / "sales.csv").write_text("\n".join(["area (m2),site,price", *rows]))
    return path


def test_saved_reference_level_and_rows_matched_by_name(data_path, tmp_path):
    document, rows = tmp_path / "sales.lsq", tmp_path / "new.csv"
    rows.write_text("id,Site,area\na,south,3\nb,far east,40\n")
    flags = "--x=area", "--x=site", "--y=price", "--reference-level=site=far east"
    run_json(fit, data_path, *flags, "--save", document)
    record = run_json(fit, document, "--at=5,north", "--at-file", rows)
    expected = lsqstudio.fit({"area": AREA, "site": SITES}, PRICE)
    points = [[5, "north"], [3, "south"], [40, "far east"]]
    assert record["terms"]["c2"] == "site[north]"
    assert record["max_error"] == pytest.approx(expected.max_error)
    assert [each["x"] for each in record["predictions"]] == points
    assert [each["y"] for each in record["predictions"]] == pytest.approx(expected.predict(points))
    predicted = run_json(predict, document, "--at-file", rows)["at"]
    assert [each["extrapolated"] for each in predicted] == [False, True]


def test_table_in_another_unit_is_refused():
    result = lsqstudio.fit({"P (Pa)": AREA}, PRICE)
    with pytest.raises(lsqstudio.FitError, match=r"no column 'P \(Pa\)'"):
        result.predict(lsqstudio.tables.read_text("P (kPa)\n1\n2\n"))


def test_show_makes_a_text_column():
    series = build_document({"area": AREA, "site": SITES}, PRICE).current
    assert series.data.categories[1].levels == SITES[:3]


@pytest.mark.parametrize(
    ("x", "model"),
    [
        ({"site": SITES}, "linear"),
        ({"site": SITES, "area": AREA}, "poly(2, slopes=true)"),
        ({"P": AREA + 1e6, "T": AREA**2 % 7}, "poly(2)"),
    ],
)
def test_every_export_renders_and_the_script_repeats_the_fit(x, model, capsys):
    result, namespace = lsqstudio.fit(x, PRICE, model), {}
    for name in FORMATS.keys() - {"peaks", "unknowns", "png", "pdf"}:
        assert result.export(name)
    exec(result.export("script"), namespace)
    assert namespace["fit"].params == pytest.approx(result.params)


@pytest.mark.parametrize("view", ["contour", "3d", "levels"])
def test_figure_of_a_surface_names_its_columns(view):
    result = lsqstudio.fit({"P": AREA, "T": AREA**2 % 7}, PRICE, "poly(2)")
    assert result.plot(plot=view).axes[0].get_xlabel() == "P"
    with pytest.raises(lsqstudio.FitError, match="needs two predictors"):
        lsqstudio.fit(AREA, PRICE).plot(plot=view)


def test_contour_map_spans_the_data():
    result = lsqstudio.fit({"P": AREA + 100, "T": AREA**2 % 7}, PRICE, "poly(2)")
    assert result.plot(plot="contour").axes[0].get_xlim() == pytest.approx((100, 117), abs=1)
