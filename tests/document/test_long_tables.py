"""Tables with a row for each measurement, and columns for the design."""

import numpy as np
import pytest

from lsqstudio.document import Document, Series
from lsqstudio.document.data_files import read_series
from lsqstudio.document.option_reconciliation import reconcile_options
from lsqstudio.document.series_list import split_by_group
from lsqstudio.document.templates import apply_template
from lsqstudio.tables import read_text


def read_design(header, outer, inner):
    noise = iter(np.random.default_rng(0).random(99))
    rows = [f"{a},{b},{next(noise):.3f},{100 * a}" for a in outer for b in inner]
    return Series.from_table(read_text("\n".join([header, *rows])))


@pytest.mark.parametrize(
    ("header", "inner", "expected"),
    [
        ("ID,TIME,DV,DOSE", (0, 1, 2, 4, 8), ("TIME", "DV")),
        ("Antagonist,logM,Response,other", (-9, -9, -8, -7, -6), ("logM", "Response")),
        ("Dose,Replicate,Signal,other", (1, 2, 3, 4), ("Dose", "Signal")),
        ("Dose,Dead,Mass,other", (3, 1, 4, 2), ("Dose", "Dead")),
    ],
)
def test_default_columns_skip_the_design(header, inner, expected):
    series = read_design(header, (1, 2, 3), inner)
    assert (*series.x_names, series.y_name) == expected


def test_dose_of_each_subject_comes_from_its_column():
    series = read_design("ID,TIME,DV,DOSE (mg)", (1, 2, 3), (0, 1, 2, 4, 8))
    before = Document(tuple(split_by_group(series, 0)))
    after = reconcile_options(before, before.with_options(model="one_compartment"))
    assert after.constant == "dose" and not after.shared
    assert [each.value for each in after.series] == [100, 200, 300]


def test_template_reads_the_doses_of_the_new_file(tmp_path):
    for name, dose in (("old", 10), ("new", 70)):
        rows = [f"{i},{t},{9 - t - i / 7:.2f},{dose * i}" for i in (1, 2) for t in (0, 1, 2, 4, 8)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["ID,TIME,DV,DOSE", *rows]))
    before = Document(tuple(split_by_group(read_series(tmp_path / "old.csv"), 0)))
    template = reconcile_options(before, before.with_options(model="one_compartment"))
    document = apply_template(template, [tmp_path / "new.csv"])
    assert [each.value for each in document.series] == [70, 140]
