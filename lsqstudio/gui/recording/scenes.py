"""The scripted recordings. Each sets the window to one frame at a time, and then restores it."""

import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_display_number
from lsqstudio.gui.arrangement import SURFACE_PLOT
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.session import Session
from lsqstudio.gui.surface.descent import INITIAL_STEPS_PER_SECOND, SPEED_GAIN_PER_STEP
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.teaching.generator import RESAMPLE_INTERVAL_MS, GeneratorPanel
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.gui.widgets.controls import LabeledSlider

FRAME_MS = 40
SWEEP_FRAME_COUNT = 100
MAX_SWEEP_FRAME_MS = 500
SAMPLE_COUNT = 30


class Shot(NamedTuple):
    """Describes the frame that the window now shows. One without a caption is not recorded."""

    fraction: float
    caption: str = ""
    duration_ms: int = FRAME_MS


Scene = Generator[Shot, None, None]


def play_descent(context: WindowContext) -> Scene:
    """Replay the current descent at the speed of its playback, beside the data."""
    panel, arrangement = get_feature(context, SurfacePanel), context.arrangement
    player, enlarged_name = panel.player, arrangement.enlarged_name
    original_step = player.step
    try:
        if not arrangement.splitter.isAncestorOf(panel):
            arrangement.toggle_enlarged(SURFACE_PLOT)
        yield Shot(0)
        if not player.run:
            raise FitError("There is no descent to record. Choose Descend under the loss surface.")
        step_count, ratio = player.run.step_count, INITIAL_STEPS_PER_SECOND / SPEED_GAIN_PER_STEP
        seconds = math.log1p(step_count / ratio) / SPEED_GAIN_PER_STEP
        for fraction in np.linspace(0, 1, math.ceil(1000 * seconds / FRAME_MS) + 1).tolist():
            step = ratio * math.expm1(SPEED_GAIN_PER_STEP * seconds * fraction)
            player.seek(step if fraction < 1 else step_count)
            yield Shot(fraction, f"Step {int(player.step)}")
    finally:
        player.seek(original_step)
        if arrangement.enlarged_name != enlarged_name:
            arrangement.toggle_enlarged(enlarged_name)


def sweep_slider(slider: LabeledSlider, context: WindowContext) -> Scene:
    """Move `slider` from one end to the other."""
    session, control, original_value = context.session, slider.slider, slider.value
    positions = np.linspace(control.minimum(), control.maximum(), SWEEP_FRAME_COUNT).round()
    values = list(dict.fromkeys(slider.get_value_at(int(position)) for position in positions))
    duration_ms = min(FRAME_MS * SWEEP_FRAME_COUNT // len(values), MAX_SWEEP_FRAME_MS)
    with _revert_edits(session):
        try:
            for index, value in enumerate(values):
                slider.valueChanged.emit(value)
                caption = f"{control.accessibleName()} = {format_display_number(value, 3)}"
                yield Shot(index / len(values), caption, duration_ms)
        finally:
            slider.valueChanged.emit(original_value)  # Not every slider edits the document.


def resample_data(context: WindowContext) -> Scene:
    """Draw new samples from the data generator, whose earlier fits accumulate."""
    state = TeachingState.from_session(context.session)
    panel, earlier_seeds = get_feature(context, GeneratorPanel), state.earlier_seeds
    try:
        with _revert_edits(context.session):
            for index in range(SAMPLE_COUNT):
                yield Shot(index / SAMPLE_COUNT, f"Sample {index + 1}", RESAMPLE_INTERVAL_MS)
                panel.resample()
    finally:
        state.update(earlier_seeds=earlier_seeds)


@contextmanager
def _revert_edits(session: Session) -> Iterator[None]:
    """Merge the edits into one step, and undo it."""
    document = session.document
    session.history.begin_group()
    try:
        yield
    finally:
        session.history.end_group()
        if session.document is not document:
            session.undo()
