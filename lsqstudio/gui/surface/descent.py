"""Playback and drawing of optimizer trajectories on the loss surface.

The worker computes whole trajectories in advance, and a timer then animates them. The session's
trial fit follows the first trajectory.
"""

import math
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
from PySide6.QtCore import QObject, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QPainter

from lsqstudio.analysis.surface import BoundingBox, LossSurface, ParameterSlice
from lsqstudio.analysis.surface.extent import SurfaceSettings
from lsqstudio.analysis.teaching import (
    DESCENT_METHODS,
    DescentMethod,
    SliceObjective,
    Trajectory,
    compute_trajectories,
)
from lsqstudio.gui import theme
from lsqstudio.gui.surface import painting
from lsqstudio.gui.surface.scene import SurfaceScene
from lsqstudio.typing import Floats

FRAME_INTERVAL_MS = 25
MAX_FRAME_SECONDS = 0.2
"""Limits the time credited to one frame, so that a stall does not skip part of the animation."""
INITIAL_STEPS_PER_SECOND = 2.0
SPEED_GAIN_PER_STEP = 0.7
"""Added to the steps per second after each step, so that long trajectories also finish soon."""

OPTIMIZER_COLORS = dict(
    zip(
        DESCENT_METHODS,
        ("#e8590c", "#8a5a2b", "#f2c200", "#d6249f", "#00b0e0", "#6d3fd9"),
        strict=True,
    )
)
PATH_WIDTH, HALO_WIDTH = 2.6, 1.6
RACE_PATH_WIDTHS = {"stochastic": 2, "momentum": 2.2, "gradient": 7, "coordinate": 3.6}
"""From the bottom layer up: those that zigzag, then a wide one that others partly retrace."""
MAX_ITERATE_MARKERS = 40
ITERATE_RADIUS, CURRENT_ITERATE_RADIUS = 3.2, 5.5
SUBDIVISIONS_PER_VIEW = 40
"""The segments in a step that spans the whole view, so that it can be clipped at the edge."""
MAX_SUBDIVISIONS = 300
CLIP_HALF_WIDTH = 0.52
"""Trajectories are clipped at this fraction of the view from its center."""


@dataclass(frozen=True, eq=False)
class DescentRun:
    """The trajectories of one or more optimizers from a common start."""

    objective: SliceObjective
    learning_rate: float
    trajectories: list[Trajectory]

    @property
    def step_count(self) -> int:
        return max(trajectory.step_count for trajectory in self.trajectories)

    def get_finished_trajectories(self, step: float) -> list[Trajectory]:
        """Return the trajectories that have terminated by `step`."""
        return [trajectory for trajectory in self.trajectories if step >= trajectory.step_count]


def run_optimizers(
    surface: LossSurface,
    methods: tuple[DescentMethod, ...],
    start: Floats,
    learning_rate: float | None,
    is_standardized: bool,
) -> DescentRun:
    """Run each of `methods` on `surface`. A `learning_rate` of None selects the default."""
    objective = SliceObjective(surface.parameter_slice, surface.box, is_standardized)
    learning_rate = learning_rate or objective.default_rate
    trajectories = compute_trajectories(objective, methods, start, learning_rate)
    return DescentRun(objective, learning_rate, trajectories)


class DescentPlayer(QObject):
    """Animates a `DescentRun`. It is enabled while `methods` is not empty."""

    changed = Signal()
    """The settings, the run or the playing state changed."""
    stepChanged = Signal()

    def __init__(self, scene: SurfaceScene) -> None:
        super().__init__(scene)
        self.scene = scene
        self.methods: tuple[DescentMethod, ...] = ()
        self.learning_rate: float | None = None
        self.is_standardized = True
        self.start: Floats | None = None
        self.run: DescentRun | None = None
        self.is_playing = False
        self._step = 0.0
        self._pending_start_fractions: tuple[float, float] | None = None
        self._parameter_slice: ParameterSlice | None = None
        self._last_frame_time = 0.0
        self._timer = QTimer(self, interval=FRAME_INTERVAL_MS)
        self._timer.timeout.connect(self._advance_frame)
        scene.changed.connect(self._on_scene_changed)

    @property
    def step(self) -> float:
        """The playback position, which is fractional between iterates."""
        return min(self._step, self.run.step_count) if self.run else 0.0

    @property
    def start_fractions(self) -> tuple[float, float] | None:
        """The start, as fractions of the view from its lower left corner."""
        if self.start is None or not self.scene.image:
            return self._pending_start_fractions
        fractions = self.scene.image.surface.box.to_fractions(self.start)
        x, y = np.append(fractions, 0.5)[:2].clip(0, 1)
        return float(x), float(y)

    def reset(self, methods: tuple[DescentMethod, ...], settings: SurfaceSettings) -> None:
        """Discard the run. A new one starts on the scene's next image."""
        self.methods, self.learning_rate = methods, settings.rate
        self.is_standardized = settings.standardise
        self.start, self._pending_start_fractions = None, settings.start
        self._parameter_slice = None
        self._step, self.is_playing = 0.0, bool(methods) and settings.play
        self._discard_run()

    def set_methods(self, methods: tuple[DescentMethod, ...]) -> None:
        self.methods = methods
        self._step, self.is_playing = 0.0, True
        self._request_run()

    def set_learning_rate(self, learning_rate: float) -> None:
        """Show the whole trajectory without animation, so that it follows the slider."""
        if 0 < learning_rate < math.inf:
            self.learning_rate = learning_rate
            self._step, self.is_playing = math.inf, False
            self._request_run()

    def set_standardized(self, is_standardized: bool) -> None:
        self.is_standardized, self.learning_rate = is_standardized, None
        self._step, self.is_playing = 0.0, True
        self._discard_run()
        self.scene.update_framing(standardise=is_standardized)

    def set_start(self, coordinates: Floats, animate: bool) -> None:
        """Start from `coordinates`. Without `animate`, show the whole trajectory at once."""
        self.start, self._pending_start_fractions = coordinates, None
        self._step, self.is_playing = (0.0 if animate else math.inf), animate
        self._request_run()

    def toggle_playback(self) -> None:
        if not self.is_playing and self.run and self.step >= self.run.step_count:
            self._step = 0.0
        self.is_playing = not self.is_playing
        self._sync_playback()

    def seek(self, step: float) -> None:
        """Pause at `step`."""
        self._step, self.is_playing = max(step, 0.0), False
        self._sync_playback()

    def seek_start(self) -> None:
        self.seek(0)

    def step_back(self) -> None:
        self.seek(math.ceil(self.step) - 1)

    def step_forward(self) -> None:
        self.seek(math.floor(self.step) + 1)

    def _get_matching_surface(self) -> LossSurface | None:
        """Return the scene's surface, if its slice is the one in which `start` is expressed."""
        image, parameter_slice = self.scene.image, self._parameter_slice
        if image and parameter_slice:
            is_same = _is_same_slice(image.surface.parameter_slice, parameter_slice)
            return image.surface if is_same else None
        return None

    def _on_scene_changed(self) -> None:
        if not self.methods:
            return
        if self.run or self.scene.session.worker.is_busy(self):
            if self._get_matching_surface():
                return
            self._discard_run()
        if (image := self.scene.image) and self.scene.is_current:
            previous, self._parameter_slice = self._parameter_slice, image.surface.parameter_slice
            self._update_start(image.surface, previous)
            self._request_run()

    def _update_start(self, surface: LossSurface, previous: ParameterSlice | None) -> None:
        """Express `start` on a new surface.

        After a change of axes it denotes the same curve. After a refit it keeps its coordinates
        if they are in view, and otherwise returns to the default.
        """
        current, box = surface.parameter_slice, surface.box
        if self.start is not None and previous:
            if previous.solution is current.solution:
                self.start = current.axis_rows @ previous.map_to_tangent_plane(self.start)
                self.scene.expand_to_include(self.start)
            elif _get_axis_keys(previous) != _get_axis_keys(current) or not box.contains(
                self.start
            ):
                self._pending_start_fractions = SurfaceSettings().start
        if fractions := self._pending_start_fractions:
            self.start = box.from_fractions(np.array(fractions[: len(current.axes)]))
            self._pending_start_fractions = None

    def _discard_run(self) -> None:
        self.scene.session.worker.cancel(self)
        self.run = None
        self.scene.discard_trial()
        self._sync_playback()

    def _request_run(self) -> None:
        self._timer.stop()
        if self.start is not None and (surface := self._get_matching_surface()):
            settings = self.methods, self.start, self.learning_rate, self.is_standardized
            task = partial(run_optimizers, surface, *settings)
            self.scene.session.worker.submit(self, task, self._accept_run, defer_during_drag=True)
        self.changed.emit()

    def _accept_run(self, run: DescentRun) -> None:
        self.run = run
        self._sync_playback()

    def _advance_frame(self) -> None:
        elapsed = min(time.monotonic() - self._last_frame_time, MAX_FRAME_SECONDS)
        self._step += elapsed * (INITIAL_STEPS_PER_SECOND + SPEED_GAIN_PER_STEP * self._step)
        if not self.run or self._step >= self.run.step_count:
            self.seek(math.inf)
        else:
            self._show_step()

    def _sync_playback(self) -> None:
        if self.is_playing and self.run:
            self._timer.start()
        else:
            self._timer.stop()
        self.changed.emit()
        self._show_step()

    def _show_step(self) -> None:
        self._last_frame_time = time.monotonic()
        if run := self.run:
            coordinates = run.trajectories[0].interpolate_coordinates(self.step)
            self.scene.set_trial(run.objective.parameter_slice, run.objective.loss, coordinates)
        self.stepChanged.emit()


def _get_axis_keys(parameter_slice: ParameterSlice) -> list[str]:
    return [axis.key for axis in parameter_slice.axes]


def _is_same_slice(first: ParameterSlice, second: ParameterSlice) -> bool:
    return (
        first.solution is second.solution
        and first.is_profiled == second.is_profiled
        and np.array_equal(first.axis_rows, second.axis_rows)
    )


def draw_trajectories(
    painter: QPainter, rect: QRectF, player: DescentPlayer, to_pixels: painting.PixelTransform
) -> None:
    """Draw each trajectory up to the playback position.

    Steps are straight in (coordinates, objective), so an overshoot passes above the minimum.
    """
    if not (player.run and player.scene.image):
        return
    marker_scale, box = painting.compute_marker_scale(rect), player.scene.image.surface.box
    marker_count = MAX_ITERATE_MARKERS if len(player.run.trajectories) == 1 else 1
    trajectories = player.run.trajectories
    widths = RACE_PATH_WIDTHS if len(trajectories) > 1 else {}
    layers = {name: index for index, name in enumerate(widths)}
    halo_color = theme.with_opacity(painting.HALO_COLOR, 0.8)
    for trajectory in sorted(
        trajectories, key=lambda each: layers.get(each.method.name, len(layers))
    ):
        width = (
            widths.get(trajectory.method.name, PATH_WIDTH) * marker_scale / theme.get_scale().font
        )
        color = OPTIMIZER_COLORS[trajectory.method.name]
        vertices = _get_vertices(trajectory, player.step)
        line = _build_clipped_line(vertices, box)
        pixels = to_pixels(line[:, :-1], line[:, -1])
        for pen in (theme.make_pen(halo_color, width + HALO_WIDTH), theme.make_pen(color, width)):
            pen.setCapStyle(Qt.PenCapStyle.RoundCap)
            painting.draw_polyline_segments(painter, pen, pixels)
        markers = [(vertex, ITERATE_RADIUS) for vertex in vertices[:marker_count]]
        for vertex, radius in (*markers, (vertices[-1], CURRENT_ITERATE_RADIUS)):
            if box.contains(vertex[:-1]):
                pixel = to_pixels(vertex[None, :-1], vertex[-1:])[0]
                painting.draw_dot(painter, pixel, color, radius * marker_scale)


def _get_vertices(trajectory: Trajectory, step: float) -> Floats:
    """Return a row (*coordinates, objective) for each iterate before `step`, and for `step`."""
    step = min(step, trajectory.step_count)
    # An infinite objective would make the interpolation NaN.
    iterates = np.column_stack([trajectory.coordinates, trajectory.objectives.clip(max=1e300)])
    return _interpolate_rows(iterates, np.append(np.arange(int(step) + 1), step))


def _interpolate_rows(rows: Floats, indices: Floats) -> Floats:
    """Interpolate linearly at fractional row `indices`."""
    return np.column_stack([np.interp(indices, range(len(rows)), column) for column in rows.T])


def _build_clipped_line(vertices: Floats, box: BoundingBox) -> Floats:
    """Insert vertices along long steps, and replace those outside `box` with NaN."""
    step_lengths = np.abs(np.diff(box.to_fractions(vertices[:, :-1]), axis=0)).max(axis=1)
    segment_counts = np.ceil(step_lengths * SUBDIVISIONS_PER_VIEW).clip(1, MAX_SUBDIVISIONS)
    offsets = np.append(0, np.cumsum(segment_counts))
    indices = np.interp(np.arange(offsets[-1] + 1), offsets, range(len(vertices)))
    line = _interpolate_rows(vertices, indices)
    line[(np.abs(box.to_fractions(line[:, :-1]) - 0.5) > CLIP_HALF_WIDTH).any(axis=1)] = np.nan
    return line
