"""Replicates, summaries, normalization, aggregates and templates."""

from dataclasses import replace

import numpy as np
import pytest

from lsqstudio import Batch, Fit, FitError, fit
from lsqstudio.document import Document, edits
from lsqstudio.document.data_files import read_series
from lsqstudio.document.normalization import set_normalization, update_normalizations
from lsqstudio.document.reloading import Reloader
from lsqstudio.document.series_list import split_by_count, split_by_group, split_by_layout
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.document.templates import MissingNamesError, apply_template
from lsqstudio.solver import FitOptions
from tests.plates import write_plate


@pytest.fixture
def plate(tmp_path):
    series = split_by_layout(read_series(write_plate(tmp_path / "first.csv", {"A": 10, "B": 40})))
    return Document(tuple(series), options=FitOptions("dose_response"))


def read_csv(tmp_path, text, name="data.csv"):
    (tmp_path / name).write_text(text)
    return read_series(tmp_path / name)


def reload_all(document):
    reloader = Reloader(lambda origin: read_series(origin.path, origin.options))
    return [result.series for result in reloader.reload_all(document.series)]


def test_blank_headers_are_replicates(plate):
    counts = {series.title: len(series.data) for series in plate.series}
    assert counts == {"A": 23, "B": 24, "Blank": 24, "DMSO": 24}


def test_a_count_of_columns_must_divide_them(tmp_path):
    series = read_csv(tmp_path, "x,B1,B2,B3,B4\n1,1,2,3,4\n2,2,3,4,5\n3,3,4,5,7\n")
    assert [each.title for each in split_by_count(series, range(1, 5), 2)] == ["B1–B2", "B3–B4"]
    with pytest.raises(FitError, match="sets of 3"):
        split_by_count(series, range(1, 5), 3)


def test_means_with_sd_and_n_give_the_fit_of_the_replicates(tmp_path):
    rng = np.random.default_rng(0)
    groups = [2 * x + rng.normal(size=count) for x, count in enumerate((3, 2, 4, 3))]
    rows = (f"{x},{y.mean():.17g},{y.std(ddof=1):.17g},{len(y)}\n" for x, y in enumerate(groups))
    (series,) = split_by_layout(read_csv(tmp_path, "x,Mean,SD,n\n" + "".join(rows)))
    expected = fit(np.repeat(range(4), (3, 2, 4, 3)), np.concatenate(groups))
    actual = Fit.from_data(series.data, FitOptions())
    assert actual.params == pytest.approx(expected.params)
    assert actual.stderr == pytest.approx(expected.stderr)


def test_edits_of_replicates_survive_saving_and_reloading(plate, tmp_path):
    edited = edits.set_excluded(
        edits.remove_rows(plate.current, np.array([1])), np.array([4]), True
    )
    save_document(
        set_normalization(plate.with_current(edited), ("Blank", "DMSO")), tmp_path / "a.lsq"
    )
    loaded = load_document(tmp_path / "a.lsq")
    with (tmp_path / "first.csv").open("a") as file:
        file.write("3000" + ",210" * 12 + "\n")
    first, second, *_ = reload_all(loaded)
    assert (len(first), len(second), first.excluded.tolist()) == (26, 27, [4])
    assert np.array_equal(first.y_values[:23], loaded.current.y_values, equal_nan=True)


def test_normalization_follows_an_excluded_control_well(plate):
    document = replace(set_normalization(plate, ("Blank", "DMSO")), index=3)
    edited = document.with_current(edits.set_excluded(document.current, np.array([0]), True))
    limits = update_normalizations(edited).series[0].normalization.limits
    assert limits == pytest.approx(
        [plate.series[2].y_values.mean(), plate.series[3].y_values[1:].mean()]
    )
    batch = Batch.from_document(document)
    batch.solve(jobs=1)
    assert not batch.errors and batch["A"].params["baseline"] == pytest.approx(100, abs=3)


@pytest.mark.parametrize(
    ("controls", "message"),
    [(("5", "5.0"), "both 5"), (("Dose=7", "1"), "'Dose=7', has no rows"), (("0", "Pos"), "'Pos'")],
)
def test_an_unusable_control_is_named(plate, controls, message):
    with pytest.raises(FitError, match=message):
        _ = set_normalization(plate, controls).current.data


def test_aggregates_skip_blanks_and_follow_edits(tmp_path):
    series = read_csv(tmp_path, "x,y,blank\n0,4,1\n1,6,\n2,8,3\n")
    series = edits.add_column(series, "net", "y - mean(blank) + 0*sd(y, x > 0)")
    series = edits.set_cells(series, np.array([0]), {2: [5.0]})
    assert series.table.columns[-1].values.tolist() == [0, 2, 4]


def test_a_template_takes_new_compounds_and_drops_exclusions(plate, tmp_path):
    edited = plate.with_current(edits.set_excluded(plate.current, np.array([2]), True))
    template = replace(set_normalization(edited, ("Blank", "DMSO")), shared=("hill",))
    path = write_plate(tmp_path / "second.csv", {"A": 10, "C": 90, "D": 5}, seed=1, x_name="nM")
    with pytest.raises(MissingNamesError, match="'Dose'"):
        apply_template(template, [path])
    document = apply_template(template, [path], {"Dose": "nM"})
    assert [each.title for each in document.series if not each.is_control] == ["A", "C", "D"]
    assert document.shared == ("hill",) and not len(document.current.excluded)
    assert document.current.normalization.limits != template.current.normalization.limits


def test_a_template_repeats_calculated_columns_and_groups(tmp_path):
    series = read_csv(tmp_path, "T,k,run\n1,2,a\n2,3,a\n1,4,b\n2,5,b\n")
    series = replace(edits.add_column(series, "inverse", "1/T"), x=(3,))
    read_csv(tmp_path, "run,k,T\nc,7,4\nc,8,5\nd,1,2\nd,2,8\n", "new.csv")
    document = apply_template(Document(tuple(split_by_group(series, 2))), [tmp_path / "new.csv"])
    columns = {each.title: (*each.x_values, *each.y_values) for each in document.series}
    assert columns == {"c": (0.25, 0.2, 7, 8), "d": (0.5, 0.125, 1, 2)}


def test_a_template_repeats_replicates_by_count(tmp_path):
    header = "x,B1,B2,B3,B4\n"
    series = split_by_count(read_csv(tmp_path, header + "1,1,2,3,4\n2,2,3,4,5\n"), range(1, 5), 2)
    read_csv(tmp_path, header + "1,5,6,7,8\n3,9,10,11,12\n", "new.csv")
    _, second = apply_template(Document(tuple(series)), [tmp_path / "new.csv"]).series
    assert (second.title, second.y_values.tolist()) == ("B3–B4", [7, 8, 11, 12])
