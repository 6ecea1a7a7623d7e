"""Export of a fit as text, tables, code, figures and a report. `formats` is the entry point."""

from lsqstudio.export.context import ExportContext
from lsqstudio.export.options import ExportOptions

__all__ = ["ExportContext", "ExportOptions"]
