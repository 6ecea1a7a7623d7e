"""The format registry, atomic file writes, and the rounding of exported coefficients."""

import os
import re

import numpy as np
import pytest

import lsqstudio
from lsqstudio import FitError
from lsqstudio.analysis.result import FitResult
from lsqstudio.export import ExportContext, ExportOptions
from lsqstudio.export.formats import FORMATS, find_format, render_export, write_export
from lsqstudio.tables.writer import write_file

# SVG and PDF share their drawing code with PNG, and peaks and unknowns need data that has them.
DISTINCT_FORMATS = [name for name in FORMATS if name not in ("svg", "pdf", "peaks", "unknowns")]


@pytest.mark.parametrize("name", DISTINCT_FORMATS)
def test_every_format_supports_several_predictors(name, make_context, plane_data):
    content = render_export(make_context(plane_data, model="linear"), name, ExportOptions(dpi=30))
    assert content and isinstance(content, bytes if FORMATS[name].is_binary else str)


@pytest.mark.parametrize("name", [name for name in DISTINCT_FORMATS if name != "covariance"])
def test_every_format_supports_a_single_point(name):
    assert lsqstudio.fit([1e15], [1e-12]).export(name, dpi=30)


@pytest.mark.parametrize(
    "name", [n for n in DISTINCT_FORMATS if n not in ("csv", "tsv", "covariance", "quote")]
)
def test_smoother_supports_every_format_except_coefficient_tables(
    name, make_context, parabola_data
):
    context = make_context(parabola_data, model="loess(0.5)")
    content = render_export(context, name, ExportOptions(dpi=30))
    assert content
    if FORMATS[name].group == "Code" and name != "script":
        assert "no formula" in content and "table" in content
    with pytest.raises(FitError, match="no coefficients"):
        render_export(context, "csv")


def test_format_is_inferred_from_the_suffix():
    names = [
        find_format(None, f"a.b/c{suffix}").name for suffix in (".CSV", ".py", ".r", ".txt", ".h")
    ]
    assert names == ["csv", "python", "r", "text", "c"]
    with pytest.raises(FitError, match=r"Cannot infer a format.*fit\.doc.*\.xlsx"):
        find_format(None, "fit.doc")
    with pytest.raises(FitError, match="no format 'cobol'"):
        find_format("cobol")


def test_provisional_result_is_rejected(make_context, parabola_data):
    with pytest.raises(FitError, match="provisional"):
        ExportContext(
            FitResult(
                make_context(parabola_data).result.solution.replace_fields(is_provisional=True)
            )
        )


def test_write_error_names_the_path(make_context, parabola_data, tmp_path):
    context = make_context(parabola_data)
    with pytest.raises(FitError, match=r"there is no directory .*missing"):
        write_export(context, tmp_path / "missing" / "fit.csv")
    with pytest.raises(FitError, match="it is a directory"):
        write_export(context, tmp_path, "csv")
    assert not list(tmp_path.iterdir())


def test_failed_write_keeps_the_old_file_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    write_file(tmp_path / "fit.csv", "old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(FitError, match="no space left"):
        write_file(tmp_path / "fit.csv", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_replacing_a_file_preserves_symlinks_and_permissions(tmp_path):
    target, link = tmp_path / "real.txt", tmp_path / "link.txt"
    target.touch(0o600)
    link.symlink_to(target)
    write_file(link, "µ")
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == ("µ".encode(), 0o600)


def test_rounded_coefficients_reproduce_the_curve(make_context):
    x = np.linspace(100, 110, 40)
    context = make_context(
        {"x": x, "y": np.sin(x / 2) + np.sin(37 * x) / 9}, model="poly(4, center=0)"
    )
    printed_values = re.findall(r"^c\d +(\S+)", render_export(context, "text"), re.MULTILINE)
    curve = np.polynomial.polynomial.polyval(x, np.array(printed_values, float))
    assert curve == pytest.approx(context.result.fitted, abs=0.003)


@pytest.mark.parametrize(
    "name", [name for name in DISTINCT_FORMATS if name not in ("png", "xlsx", "data", "curve")]
)
def test_every_format_with_coefficients_has_the_derived_quantities(
    name, make_context, parabola_data
):
    context = make_context(parabola_data, model="poly(2)", derived={"apex": "-c1/(2*c2)"})
    assert "apex" in render_export(context, name, ExportOptions(dpi=30))
