"""The state shared by the loss surface views.

After each fit the worker computes a `SurfaceImage` on a coarse grid, then on a fine one, so that
the views only paint. During a drag a `SurfaceTracker` computes it instead. `SurfaceScene`
schedules those jobs and maps between surface coordinates and the session's trial fit.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from PySide6.QtCore import QObject, Signal

from lsqstudio.analysis.surface import (
    BoundingBox,
    Framing,
    LossSurface,
    ParameterSlice,
    loss_surface,
)
from lsqstudio.analysis.surface.extent import locate_alternative_minima
from lsqstudio.analysis.surface.grid import COARSE_BUDGET, FINE_BUDGET, GridBudget, locate_solution
from lsqstudio.analysis.surface.objective import BatchedLoss
from lsqstudio.analysis.surface.penalty_ball import PenaltyBall, compute_penalty_ball
from lsqstudio.analysis.surface.tracking import DRAG_BUDGET, SurfaceTracker
from lsqstudio.api import Fit
from lsqstudio.formatting import format_percent
from lsqstudio.gui.session import Session, TrialFit
from lsqstudio.gui.surface.shading import SurfaceShading
from lsqstudio.solver import Solution
from lsqstudio.typing import Floats

SNAP_FRACTION = 0.02
"""A click within this fraction of the view from the minimum discards the trial fit."""
MIN_ZOOM, MAX_ZOOM = 1e-3, 1e5
MIN_RELATIVE_BOX_SIZE = 1e-12
"""In a smaller box, rounding error would merge adjacent grid nodes."""
MAX_HIDDEN_REGION_CHANGE = 0.01
"""A smaller change in the height of the confidence region moves it by under half a pixel."""
MAX_TRAIL_LENGTH = 120
"""The number of past positions of the minimum that are kept."""
PIXELS_PER_DRAG_CELL = 7
"""A larger cell of the grid would make the contours visibly angular."""
OTHER_DATA_REVISION = -1
"""The revision of an image that is still shown, although the columns have changed."""

NO_POINTS_MESSAGE = "Add points to see how the loss depends on the curve."
NO_FIT_MESSAGE = "There is no fit, so there is no loss surface."
PENDING_MESSAGE = "Drawing the surface…"


@dataclass(frozen=True, eq=False)
class SurfaceImage:
    """A loss surface with everything needed to paint it. Polylines are separated by NaN rows."""

    surface: LossSurface
    shading: SurfaceShading
    description: str
    pinned_coordinates: list[Floats] = field(default_factory=list)
    alternative_minima: list[Floats] = field(default_factory=list)
    confidence_threshold: float | None = None
    """The objective on the boundary of the confidence region."""
    confidence_region: Floats | None = None
    region_height: float = 0.0
    """The height above the minimum at which `confidence_region` was traced."""
    ball: PenaltyBall | None = None
    hatching_note: str = ""

    def format_caption(self, is_map_view: bool) -> str:
        """Only the map view draws the confidence region and hatching, so only it explains them."""
        if not is_map_view:
            return self.description
        region_note = ""
        if self.confidence_threshold is not None:
            level = self.surface.parameter_slice.solution.problem.options.level
            kind = "interval" if self.surface.is_curve else "region"
            region_note = f"Dashed: {format_percent(level)} confidence {kind}."
        return " ".join(filter(None, [region_note, self.description, self.hatching_note]))


def compute_surface_image(
    fit: Fit, pinned_fits: list[Fit], include_region: bool, framing: Framing, budget: GridBudget
) -> SurfaceImage:
    """Evaluate the objective around `fit`, and locate the pinned fits on the same axes."""
    pinned_solutions = [pinned.solution for pinned in pinned_fits]
    surface = loss_surface(fit.solution, framing, budget, pinned_solutions)
    return _add_overlays(_render_surface(surface), fit, pinned_solutions, include_region)


class DragImageSource:
    """Computes the images of one drag, with the axes, levels and caption of `image`."""

    def __init__(self, image: SurfaceImage, moves_one_row: bool, max_nodes: int) -> None:
        self._make_tracker = partial(
            SurfaceTracker, moves_one_row=moves_one_row, max_nodes=max_nodes
        )
        self._image, self._tracker = image, self._make_tracker(image.surface)

    def compute_image(self, fit: Fit, pinned_fits: list[Fit], include_region: bool) -> SurfaceImage:
        previous = self._image
        if (surface := self._tracker.update(fit.solution)) is None:
            framing = previous.surface.framing
            self._image = compute_surface_image(
                fit, pinned_fits, include_region, framing, COARSE_BUDGET
            )
            self._tracker = self._make_tracker(self._image.surface)
            return self._image
        shading = previous.shading if surface.source else SurfaceShading(surface, surface.ellipses)
        image = replace(previous, surface=surface, shading=shading)
        if (
            surface.parameter_slice.nuisance_count
            != previous.surface.parameter_slice.nuisance_count
        ):
            image = replace(image, description=surface.remarks)
        pinned_solutions = [pinned.solution for pinned in pinned_fits]
        self._image = _add_overlays(
            image, fit, pinned_solutions, include_region, surface.source is None
        )
        return self._image


def _render_surface(surface: LossSurface) -> SurfaceImage:
    return SurfaceImage(
        surface, SurfaceShading(surface), surface.remarks, hatching_note=surface.hatching_note
    )


def _add_overlays(
    image: SurfaceImage,
    fit: Fit,
    pinned_solutions: list[Solution],
    include_region: bool,
    has_new_shape: bool = True,
) -> SurfaceImage:
    """Fill in the pinned fits, the other minima and the confidence region."""
    surface, parameter_slice = image.surface, image.surface.parameter_slice
    pinned_coordinates = (
        locate_solution(parameter_slice, surface.framing.reference_x, solution)
        for solution in pinned_solutions
    )
    threshold = _compute_confidence_threshold(fit, parameter_slice) if include_region else None
    region, height = None, 0.0
    if threshold is not None and not surface.is_curve:
        region, height = image.confidence_region, image.region_height
        new_height = threshold - fit.objective
        if has_new_shape or abs(new_height - height) > MAX_HIDDEN_REGION_CHANGE * height:
            region, height = surface.compute_contours([threshold])[0], new_height
    return replace(
        image,
        pinned_coordinates=[each for each in pinned_coordinates if each is not None],
        alternative_minima=locate_alternative_minima(parameter_slice),
        confidence_threshold=threshold,
        confidence_region=region,
        region_height=height,
    )


def compute_penalty_image(
    fit: Fit, aspect_ratio: float, framing: Framing, budget: GridBudget
) -> SurfaceImage:
    """Evaluate the unpenalized loss over two coefficients, with the penalty's ball."""
    ball = compute_penalty_ball(fit.solution, framing, budget, aspect_ratio)
    return replace(_render_surface(ball.surface), description=ball.caption, ball=ball)


def _compute_confidence_threshold(fit: Fit, parameter_slice: ParameterSlice) -> float | None:
    if parameter_slice.nuisance_count and not parameter_slice.is_profiled:
        return None  # With the nuisance parameters fixed, a contour would understate the region.
    threshold = fit.compute_region_objective(len(parameter_slice.axes))
    return threshold if threshold is not None and threshold > fit.objective else None


class SurfaceScene(QObject):
    """Holds the `image` of the current fit, or the `unavailable_reason` for having none.

    It computes nothing while inactive.
    """

    changed = Signal()
    trialMoved = Signal()

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self.session = session
        self.framing = Framing()
        self.is_penalty_view = False
        self.image: SurfaceImage | None = None
        self.unavailable_reason = NO_POINTS_MESSAGE
        self._trial_coordinates: Floats | None = None
        self.trail: deque[Floats] = deque(maxlen=MAX_TRAIL_LENGTH)
        """The positions of the minimum during the last drag, until the next edit or new axes."""
        self._drag_source: DragImageSource | None = None
        self._drag_nodes = DRAG_BUDGET.max_nodes
        self._own_trial: TrialFit | None = None
        self._trial_cache_key: tuple[TrialFit | None, SurfaceImage | None] = None, None
        self._is_active = self._needs_refinement = False
        self._is_region_visible = True
        self._aspect_ratio = 1.0
        # Each change of framing increments the revision, which invalidates the running jobs.
        self._framing_revision = self._image_revision = 0
        self._series = session.snapshot.series
        session.fitChanged.connect(self._recompute)
        session.trialChanged.connect(self.trialMoved)
        session.worker.jobFinished.connect(self._refine_image)
        session.documentChanged.connect(self._on_document_changed)
        session.draggingChanged.connect(self._on_dragging_changed)

    @property
    def is_current(self) -> bool:
        """Whether `image` reflects the latest edit and the latest framing."""
        fit, image = self.session.fit, self.image
        return bool(
            fit
            and image
            and image.surface.parameter_slice.solution is fit.solution
            and self._image_revision == self._framing_revision
            and self.session.is_current
        )

    @property
    def trial_coordinates(self) -> Floats | None:
        """The position of the trial fit. One that another view has set is located on first use."""
        trial, image = self.session.trial, self.image
        if not (trial and image) or self._image_revision == OTHER_DATA_REVISION:
            return None
        if trial is not self._own_trial and self._trial_cache_key != (trial, image):
            self._trial_cache_key = trial, image
            self._trial_coordinates = image.surface.parameter_slice.locate_curve(trial.predict)
        return self._trial_coordinates

    def set_view_size(self, width: float, height: float) -> None:
        """Set the map's size in pixels, which determines a drag's grid and the ball's shape."""
        node_count = round(max(width, height) / PIXELS_PER_DRAG_CELL)
        self._drag_nodes = min(max(node_count, DRAG_BUDGET.max_nodes), FINE_BUDGET.min_nodes * 2)
        aspect_ratio = width / height
        if aspect_ratio != self._aspect_ratio:
            self._aspect_ratio = aspect_ratio
            if self.is_penalty_view:
                self._recompute()

    def set_region_visible(self, is_visible: bool) -> None:
        if is_visible != self._is_region_visible:
            self._is_region_visible = is_visible
            self._recompute()

    def set_active(self, is_active: bool) -> None:
        if is_active != self._is_active:
            self._is_active = is_active
            self._recompute()

    def update_framing(self, **changes: object) -> None:
        """Replace fields of `framing`, and choose the visible range again."""
        self._set_framing(self.framing.reset_view(**changes))

    def zoom(self, factor: float) -> None:
        """Zoom about the minimum: in if `factor` is above 1, out if it is below."""
        box, zoom = self.framing.box, self.framing.zoom * factor
        if self.image and box and MIN_ZOOM <= zoom <= MAX_ZOOM:
            center = self.image.surface.minimum
            box = BoundingBox(
                center + (box.low - center) / factor, center + (box.high - center) / factor
            )
            if (box.size > MIN_RELATIVE_BOX_SIZE * np.abs(center)).all():
                self._set_framing(replace(self.framing, zoom=zoom, box=box))

    def expand_to_include(self, coordinates: Floats) -> None:
        """Enlarge the visible range until it contains `coordinates`."""
        box = self.framing.box
        if box and not box.contains(coordinates) and np.isfinite(coordinates).all():
            self._set_framing(replace(self.framing, box=box.expand_to_include([coordinates])))

    def select_trial(self, coordinates: Floats, is_released: bool = False) -> None:
        """Set the trial fit to the feasible point nearest to `coordinates`.

        Releasing the mouse button over the minimum discards the trial fit.
        """
        if not self.image:
            return
        surface = self.image.surface
        feasible = surface.parameter_slice.project_to_feasible(coordinates, surface.box.size)
        self.set_trial(surface.parameter_slice, surface.loss, feasible)
        distance = abs(coordinates - surface.minimum)
        if is_released and (distance < SNAP_FRACTION * surface.box.size).all():
            self.discard_trial()

    def set_trial(
        self, parameter_slice: ParameterSlice, loss: BatchedLoss, coordinates: Floats
    ) -> None:
        """Make the curve at `coordinates` the session's trial fit, if its loss is finite."""
        (theta,), (loss_value,) = parameter_slice.evaluate_profile(coordinates[None], loss)
        if np.isfinite(loss_value):
            solution = parameter_slice.solution
            objective = float(loss_value + solution.compute_penalty(theta))
            self._own_trial = TrialFit(partial(solution.curve.predict, theta=theta), objective)
            self._trial_coordinates, self._trial_cache_key = coordinates, (None, None)
            self.session.set_trial(self._own_trial)

    def discard_trial(self) -> None:
        """Clear the session's trial fit, unless another view set it."""
        if self.session.trial is self._own_trial:
            self.session.set_trial(None)

    def _set_framing(self, framing: Framing) -> None:
        self.framing = framing
        self._framing_revision += 1
        self._drag_source = None
        self._recompute()

    def _on_document_changed(self) -> None:
        if not self.session.is_dragging:
            self.trail.clear()

    def _on_dragging_changed(self) -> None:
        self._drag_source = None
        if self.session.is_dragging:
            self.trail.clear()

    def _recompute(self) -> None:
        """Show the new surface in the same frame as the new curve, unless it is slow."""
        snapshot = self.session.snapshot
        if not snapshot.series.has_same_axes(self._series):
            self.framing, self._drag_source = self.framing.reset_view(), None
            self._image_revision = OTHER_DATA_REVISION
        self._series = snapshot.series
        self.session.worker.cancel((self, FINE_BUDGET))
        if snapshot.fit and self._is_active:
            self._request_image(COARSE_BUDGET)
            if self.unavailable_reason in (NO_POINTS_MESSAGE, NO_FIT_MESSAGE):
                self._clear_image(PENDING_MESSAGE)
            self.session.worker.deliver_result((self, COARSE_BUDGET))
            return
        self.session.worker.cancel((self, COARSE_BUDGET))
        if not snapshot.fit:
            self._clear_image(NO_FIT_MESSAGE if snapshot.error_message else NO_POINTS_MESSAGE)

    def _request_image(self, budget: GridBudget) -> None:
        session, snapshot = self.session, self.session.snapshot
        assert snapshot.fit
        # Only a descent sets `standardise`, and the region would clutter its trajectories.
        include_region = self._is_region_visible and self.framing.standardise is None
        arguments = snapshot.fit, list(snapshot.pinned_fits.values()), include_region
        if self.is_penalty_view:
            task = partial(
                compute_penalty_image, snapshot.fit, self._aspect_ratio, self.framing, budget
            )
        elif source := self._get_drag_source():
            task = partial(source.compute_image, *arguments)
        else:
            task = partial(compute_surface_image, *arguments, self.framing, budget)
        submit = session.run_follow_up if budget is FINE_BUDGET else session.worker.submit_for_frame
        submit(
            (self, budget),
            task,
            partial(self._accept_image, self._framing_revision),
            on_error=self._clear_image,
        )

    def _get_drag_source(self) -> DragImageSource | None:
        """Return None outside a drag, and until there is an image with the current framing."""
        session, image = self.session, self.image
        if not (session.is_dragging and session.snapshot.is_warm_start):
            return None
        if not self._drag_source and image and self._image_revision == self._framing_revision:
            moves_one_row = session.point_drag is not None
            self._drag_source = DragImageSource(image, moves_one_row, self._drag_nodes)
            self.trail.append(image.surface.minimum)
        return self._drag_source

    def _accept_image(self, revision: int, image: SurfaceImage) -> None:
        if revision != self._framing_revision:
            return
        previous, self.image = self.image, image
        self.unavailable_reason, self._image_revision = "", revision
        if previous and previous.surface.framing.shown_axes != image.surface.framing.shown_axes:
            self.discard_trial()
            self.trail.clear()
        elif previous and previous.surface.titles != image.surface.titles:
            self.trail.clear()
        if self._drag_source:
            self.trail.append(image.surface.minimum)
        self.framing = image.surface.framing
        self.changed.emit()
        self.trialMoved.emit()
        self._needs_refinement = image.surface.budget is COARSE_BUDGET

    def _refine_image(self) -> None:
        """Start on the fine grid only after the paint, with which it would compete for the GIL."""
        if self._needs_refinement:
            self._needs_refinement = False
            if self.is_current and not self.session.worker.is_busy((self, COARSE_BUDGET)):
                self._request_image(FINE_BUDGET)

    def _clear_image(self, reason: str) -> None:
        self.image, self.unavailable_reason = None, reason
        self.changed.emit()
        self.trialMoved.emit()
