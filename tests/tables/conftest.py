import pytest

from lsqstudio.tables import data_block, delimited, segmentation, text_file


@pytest.fixture(params=["small", "large"])
def both_size_paths(request, monkeypatch):
    """Run a test normally, and again on the code paths for a large file of many chunks."""
    if request.param == "large":
        monkeypatch.setattr(data_block, "_CHUNK_CELLS", 1)
        monkeypatch.setattr(data_block, "_MIN_CHUNK_LINES", 7)
        monkeypatch.setattr(segmentation, "SAMPLE_ROWS", 1)
        monkeypatch.setattr(text_file, "_HEAD_BYTES", 100)
        monkeypatch.setattr(text_file, "_MIN_HEAD_LINES", 15)
        monkeypatch.setattr(delimited, "_MIN_CLEAN_ROWS", 8)
