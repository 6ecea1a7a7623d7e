"""Histograms of raw values, from Python, in a document and on the command line."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import lsqstudio
from lsqstudio.cli.fit import fit as fit_command
from lsqstudio.document import Document, Series
from lsqstudio.document.histograms import add_histogram, set_bin_count
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.solver.binning import count_in_bins
from lsqstudio.tables import read_text

VALUES = np.random.default_rng(0).normal(5, 2, 1000)


def test_a_gaussian_recovers_the_mean_and_its_error():
    fit = lsqstudio.fit_histogram(np.append(VALUES, np.nan), bins=30)
    assert fit.data.y.tolist() == np.histogram(VALUES, 30)[0].tolist()
    assert fit.params["center"] == pytest.approx(VALUES.mean(), abs=0.02)
    assert fit.stderr["center"] == pytest.approx(2 / 1000**0.5, rel=0.1)


def test_rounded_values_get_bins_that_hold_equally_many_of_them():
    _, counts, width = count_in_bins(np.tile(np.arange(60) / 10, 5), 25)
    assert width == pytest.approx(0.3) and counts.tolist() == [15] * 20


@pytest.mark.parametrize(("values", "bins"), [([1, 1, np.nan], 5), (VALUES, 1), (VALUES, 10**9)])
def test_invalid_histograms_are_refused(values, bins):
    with pytest.raises(lsqstudio.FitError, match="A histogram"):
        lsqstudio.fit_histogram(values, bins=bins)


def test_a_saved_histogram_keeps_its_source_and_can_be_rebinned(tmp_path):
    table = read_text("id,mass\n" + "".join(f"{i},{v}\n" for i, v in enumerate(VALUES)))
    save_document(add_histogram(Document((Series(table, (0,), 1),)), 1), tmp_path / "a.lsq")
    document = load_document(tmp_path / "a.lsq")
    assert (document.options.loss, len(document.series[0])) == ("poisson", 1000)
    counts = set_bin_count(document.current, 12).y_values
    assert counts.tolist() == np.histogram(VALUES, 12)[0].tolist()


def test_command_line_matches_python(tmp_path):
    np.savetxt(tmp_path / "raw.txt", VALUES)
    arguments = [str(tmp_path / "raw.txt"), "--histogram", "20", "--format", "json"]
    record = json.loads(CliRunner().invoke(fit_command, arguments, catch_exceptions=False).stdout)
    expected = lsqstudio.fit_histogram(VALUES, bins=20)
    assert record["params"] == pytest.approx(expected.params)
    assert record["deviance"] == pytest.approx(expected.deviance)
