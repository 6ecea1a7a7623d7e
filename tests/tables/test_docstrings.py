"""The examples in the docstrings of `lsqstudio.tables`."""

import doctest

import pytest

from lsqstudio.tables import options, reader, table


@pytest.mark.parametrize("module", [options, reader, table], ids=lambda module: module.__name__)
def test_docstring_examples_run(module):
    result = doctest.testmod(module, verbose=False)
    assert result.attempted > 0
    assert result.failed == 0
