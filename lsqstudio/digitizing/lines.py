"""Traces the graph of a function through a binary mask.

Each column is run-length encoded. Runs that touch one-to-one form a strand, which ends at a gap or
a junction. Strands are then joined by good continuation, the cheapest link first, which carries a
curve across dashes, occlusions and crossings with curves of the same color. No point is
interpolated: where the curve is hidden or merged with another, it has none.
"""

from typing import NamedTuple

import numpy as np

from lsqstudio.digitizing.calibration import Position
from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats, Indices, Mask

MAX_STRANDS = 800
"""Only the longest are linked, which bounds the quadratic cost on a noisy picture."""
MIN_LINE_WIDTH = 1.5
# These lengths are in line widths.
MIN_DIRECTED_LENGTH = 2.5
TANGENT_LENGTH = 8
MAX_UNDIRECTED_GAP = 6
MAX_SPUR_HEIGHT = 0.65
MAX_OFFSET = 2
MAX_OFFSET_PER_GAP = 0.3
GAP_COST = 0.25
"""Relative to the cost of a sideways offset of the same length."""


class _Runs(NamedTuple):
    """Vertical runs of pixels, sorted by column and then by row. `stops` are exclusive."""

    columns: Indices
    starts: Indices
    stops: Indices

    @property
    def centers(self) -> Floats:
        return np.column_stack([self.columns + 0.5, (self.starts + self.stops) / 2])


def trace_line(mask: Mask, seed: Position | None, point_count: int) -> tuple[Floats, Floats]:
    """Return points along the curve that is nearest to `seed`, or else along the widest one."""
    runs = _encode_runs(mask)
    line_width = _estimate_line_width(runs, _build_strands(runs, len(mask)))
    runs = _remove_spurs(runs, line_width)
    centers, strands = runs.centers, _build_strands(runs, len(mask))
    paths = [centers[strand] for strand in strands]
    paths = [_trim_ends(path, line_width) for path in paths if len(path) >= line_width / 2]
    checkpoint()
    # A chain of dots has a direction that no single dot has, so link the chains as well.
    curves = _link_paths(_link_paths(paths, line_width), line_width)
    min_count = TANGENT_LENGTH * line_width
    if not (curves := [curve for curve in curves if len(curve) >= min_count]):
        return np.empty(0), np.empty(0)
    if seed:
        curve = min(curves, key=lambda points: np.hypot(*(points - seed).T).min())
    else:
        curve = max(curves, key=len)
    indices = np.linspace(0, len(curve) - 1, min(point_count, len(curve))).round().astype(int)
    return curve[indices, 0], curve[indices, 1]


def _encode_runs(mask: Mask) -> _Runs:
    height, width = mask.shape
    rows, columns = np.divmod(np.flatnonzero(mask), width)
    keys = np.sort(columns * (height + 3) + rows)
    breaks = np.flatnonzero(np.diff(keys) > 2)  # A gap of one pixel is noise.
    columns, starts = np.divmod(keys[np.r_[0, breaks + 1]], height + 3)
    return _Runs(columns, starts, keys[np.r_[breaks, -1]] % (height + 3) + 1)


def _remove_spurs(runs: _Runs, line_width: float) -> _Runs:
    """Drop the slivers that compression leaves beside a line, which would look like junctions."""
    is_thick = runs.stops - runs.starts > MAX_SPUR_HEIGHT * line_width
    # A thin run also stays if it is alone in its neighborhood, as where a faint line narrows.
    gaps = np.where(np.diff(runs.columns) == 0, runs.starts[1:] - runs.stops[:-1], np.inf)
    is_near = gaps < 2 * line_width
    is_spur = ~is_thick & (
        np.r_[False, is_near & is_thick[:-1]] | np.r_[is_near & is_thick[1:], False]
    )
    return _Runs(*(values[~is_spur] for values in runs))


def _build_strands(runs: _Runs, height: int) -> list[Indices]:
    """Return the runs of each strand, except for those in which two curves overlap."""
    stride, count = height + 3, len(runs.columns)
    start_keys, stop_keys = runs.columns * stride + runs.starts, runs.columns * stride + runs.stops

    def find_neighbors(offset: int) -> tuple[Indices, Indices]:
        first = stop_keys.searchsorted(start_keys + offset)
        return first, start_keys.searchsorted(stop_keys + offset, "right") - first

    (left, left_counts), (_, right_counts) = find_neighbors(-stride), find_neighbors(stride)
    is_continued = (left_counts == 1) & (right_counts[left.clip(max=count - 1)] == 1)
    heads = np.where(is_continued, left, np.arange(count))
    while ((jumped := heads[heads]) != heads).any():
        heads = jumped
    order = np.argsort(heads, kind="stable")
    bounds = np.r_[0, np.flatnonzero(np.diff(heads[order])) + 1, count]
    lengths = np.diff(bounds)
    is_overlap = (left_counts[order[bounds[:-1]]] > 1) & (right_counts[order[bounds[1:] - 1]] > 1)
    # Specks beside a long strand also split and join it, but a crossing is short.
    is_overlap &= lengths < np.ptp(runs.columns) / 8
    longest = np.argsort(-lengths, kind="stable")
    return [order[bounds[i] : bounds[i + 1]] for i in longest[~is_overlap[longest]][:MAX_STRANDS]]


def _estimate_line_width(runs: _Runs, strands: list[Indices]) -> float:
    """Return the median over columns of each strand's area divided by its length."""
    if not strands:
        return MIN_LINE_WIDTH
    heights, centers = runs.stops - runs.starts, runs.centers
    widths = [
        heights[strand].sum() / (_compute_arc_lengths(centers[strand][::3])[-1] + 2)
        for strand in strands
    ]
    return max(float(np.median(np.repeat(widths, list(map(len, strands))))), MIN_LINE_WIDTH)


def _compute_arc_lengths(path: Floats) -> Floats:
    return np.r_[0, np.hypot(*np.diff(path, axis=0).T).cumsum()]


def _trim_ends(path: Floats, line_width: float) -> Floats:
    """Drop the columns that cut through a cap, whose centers are off the line."""
    count = min(int(np.ceil(line_width)), (len(path) - 1) // 3)
    return path[count : len(path) - count]


def _compute_tangent(path: Floats, line_width: float) -> Floats:
    """Return the unit direction at the start of `path`, or NaN if it is too short to have one."""
    arc_lengths = _compute_arc_lengths(path)
    if arc_lengths[-1] < MIN_DIRECTED_LENGTH * line_width:
        return np.full(2, np.nan)
    chord = (
        path[min(int(arc_lengths.searchsorted(TANGENT_LENGTH * line_width)), len(path) - 1)]
        - path[0]
    )
    return chord / np.hypot(*chord)


def _link_paths(paths: list[Floats], line_width: float) -> list[Floats]:
    """Join `paths` from left to right into chains."""
    if not paths:
        return []
    starts, ends = (np.array([path[index] for path in paths]) for index in (0, -1))
    start_tangents = np.array([_compute_tangent(path, line_width) for path in paths])
    end_tangents = np.array([_compute_tangent(path[::-1], line_width) for path in paths])
    step_x, step_y = (starts[None, :, axis] - ends[:, None, axis] for axis in (0, 1))
    gaps = np.hypot(step_x, step_y)
    end_offsets, start_offsets = (
        np.abs(step_x * tangents[..., 1] - step_y * tangents[..., 0])
        for tangents in (end_tangents[:, None], start_tangents[None, :])
    )
    offsets = np.fmax(end_offsets, start_offsets)
    is_directed = np.isfinite(end_offsets + start_offsets)
    is_near = gaps < MAX_UNDIRECTED_GAP * line_width
    # A long gap needs evidence on both sides: a speck or a legend's sample could be in line.
    lengths = np.array([_compute_arc_lengths(path)[-1] for path in paths])
    is_supported = is_directed & (gaps < 2 * np.minimum.outer(lengths, lengths))
    is_aligned = offsets < MAX_OFFSET * line_width + MAX_OFFSET_PER_GAP * gaps
    is_allowed = (step_x > 0) & (is_near | (is_supported & is_aligned))
    costs = np.where(np.isnan(offsets), line_width, offsets) + GAP_COST * gaps
    successors: dict[int, int] = {}
    linked: set[int] = set()
    for left, right in np.argwhere(is_allowed)[costs[is_allowed].argsort()].tolist():
        if left not in successors and right not in linked:
            successors[left] = right
            linked.add(right)
    chains = [[index] for index in range(len(paths)) if index not in linked]
    for chain in chains:
        while chain[-1] in successors:
            chain.append(successors[chain[-1]])
    return [np.concatenate([paths[index] for index in chain]) for chain in chains]
