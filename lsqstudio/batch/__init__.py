"""The Python API for many series: independent fits, or a global fit with shared parameters."""

from lsqstudio.batch.arguments import fit_many
from lsqstudio.batch.items import BatchItem
from lsqstudio.batch.results import Batch, GlobalSeriesFit, fit_selected_series

__all__ = ["Batch", "BatchItem", "GlobalSeriesFit", "fit_many", "fit_selected_series"]
