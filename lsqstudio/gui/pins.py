"""Pins of the displayed fit. A global fit is pinned with all its series."""

from lsqstudio.batch import GlobalSeriesFit
from lsqstudio.document import Pin
from lsqstudio.document.batch_design import BatchDesign
from lsqstudio.gui.snapshot import FitSnapshot, describe_snapshot


def create_pin(snapshot: FitSnapshot) -> Pin:
    """`snapshot` must have a fit."""
    document, series, name = snapshot.document, snapshot.series, describe_snapshot(snapshot)
    design = BatchDesign.from_document(document)
    if isinstance(snapshot.fit, GlobalSeriesFit):
        return Pin(name, series, document.options, document.series, design.shared, design.constant)
    return Pin(name, series, design.apply_constant(document.options, series.value, series.title))


def is_pin_of(pin: Pin, snapshot: FitSnapshot) -> bool:
    if snapshot.fit is None or pin.series is not snapshot.series:
        return False
    return vars(pin) | {"name": ""} == vars(create_pin(snapshot)) | {"name": ""}
