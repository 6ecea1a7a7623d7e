"""The bundled examples."""

from importlib.resources import files

import pytest
from lsqstudio.resources.examples.simulate import generate_files

from lsqstudio.api import Fit
from lsqstudio.document.examples import EXAMPLES


def test_files_match_the_simulation_script():
    directory = files("lsqstudio.resources") / "examples"
    bundled = {f"{e.name}.csv": (directory / f"{e.name}.csv").read_text() for e in EXAMPLES}
    assert bundled == dict(generate_files())


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_each_example_fits_all_its_rows(example):
    document = example.build_document()
    fit = Fit.from_data(document.current.data, document.options)
    assert len(fit.residuals) == len(document.current)
    assert "simulated" in document.current.table.source
