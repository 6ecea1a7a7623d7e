"""Finds the centers of markers in a binary mask, by mathematical morphology.

Markers are first made solid: strokes of other colors across them are closed, and small holes are
filled. They are then the deepest parts of the distance transform, which separates them from
connecting lines, from error bars and from each other.
"""

import numpy as np

from lsqstudio.digitizing.calibration import Position
from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats, Indices, Mask

# These two are fractions of the picture's diagonal.
MAX_MARKER_SIZE = 0.03
MAX_OCCLUSION_WIDTH = 0.006
MAX_OCCLUSION_PIXELS = 12
MIN_MARKER_PIXELS = 4
CORE_FRACTION = 0.8
"""A marker's core is at least this fraction as deep as its center."""
SIZE_TOLERANCE = 0.2
MAX_CORE_LENGTH = 5
"""In marker radii. A longer core is a line."""
EIGHT_NEIGHBORS = np.ones((3, 3), bool)


def find_markers(mask: Mask, ink: Indices, seed: Position | None) -> tuple[Floats, Floats]:
    """Return marker centers from left to right. `ink` has the flat indices of every color's pixels.

    The marker at `seed` sets the size to look for.
    """
    from scipy import ndimage

    diagonal = np.hypot(*mask.shape)
    max_size = max(MAX_MARKER_SIZE * diagonal, 4 * MIN_MARKER_PIXELS)
    margin = int(np.clip(MAX_OCCLUSION_WIDTH * diagonal, 2, MAX_OCCLUSION_PIXELS))
    solid = np.pad(mask, margin)
    rows, columns = np.divmod(ink, mask.shape[1])
    _close_occlusions(solid, (rows + margin) * solid.shape[1] + columns + margin, margin)
    _fill_holes(solid, max_size**2 / 2)
    checkpoint()
    labels, _ = ndimage.label(solid, EIGHT_NEIGHBORS)
    boxes = ndimage.find_objects(labels)
    corners = np.array([[[s.start, s.stop] for s in box[::-1]] for box in boxes])
    sizes = np.diff(corners)[..., 0]
    is_isolated = _find_isolated_markers(sizes, max_size)
    points, depths = _compute_depths(solid, int(max_size))
    point_labels = labels[points[:, 1], points[:, 0]] - 1
    radius = _estimate_radius(points - margin, depths, point_labels, seed)
    is_core = depths >= min(CORE_FRACTION * radius, radius - 1)
    box_centers, is_in_isolated = corners.mean(axis=2), is_isolated[point_labels]
    # Thin markers, such as crosses, have no core. They are found only if isolated.
    is_thin = is_isolated.any() and radius < sizes[is_isolated].mean() / 5
    centers = box_centers[is_isolated]
    if radius >= 2 and not is_thin:
        # A triangle's core is off its center, by as much as in the isolated markers.
        is_reference = is_core & is_in_isolated
        offsets = box_centers[point_labels[is_reference]] - (points[is_reference] + 0.5)
        offset = offsets.sum(axis=0) / max(len(offsets), 1)
        cores = _locate_cores(points[is_core & ~is_in_isolated], solid, radius)
        centers = np.vstack([centers, *(core + offset for core in cores)])
    x, y = (centers[np.argsort(centers[:, 0])] - margin).T
    return x, y


def _close_occlusions(solid: Mask, ink: Indices, max_width: int) -> None:
    """Set the pixels of `ink` that have set pixels on opposite sides, within `max_width`."""
    flat, width = solid.ravel(), solid.shape[1]
    candidates = ink[~flat[ink]]
    is_enclosed = np.zeros(len(candidates), bool)
    for step in (1, width, width + 1, width - 1):
        indices = np.arange(len(candidates))
        for signed_step in (step, -step):
            is_found, origins = np.zeros(len(indices), bool), candidates[indices]
            for distance in range(1, max_width + 1):
                checkpoint()
                is_found |= flat[origins + distance * signed_step]
            indices = indices[is_found]
        is_enclosed[indices] = True
    flat[candidates[is_enclosed]] = True


def _fill_holes(solid: Mask, max_area: float) -> None:
    from scipy import ndimage

    labels, _ = ndimage.label(~solid)
    enclosed = np.flatnonzero(labels > 1)  # The padding has the first label.
    hole_labels = labels.ravel()[enclosed]
    solid.ravel()[enclosed[np.bincount(hole_labels)[hole_labels] <= max_area]] = True


def _find_isolated_markers(sizes: Indices, max_size: float) -> Mask:
    """Flag the components of one compact size, if most components have that size."""
    is_large = sizes.max(axis=1) >= MIN_MARKER_PIXELS
    if not is_large.any():
        return is_large
    typical = np.median(sizes[is_large], axis=0)
    is_typical = (np.abs(sizes - typical) <= np.maximum(SIZE_TOLERANCE * typical, 1)).all(axis=1)
    is_compact = typical.max() <= min(1.3 * typical.min(), max_size)
    return is_typical & (is_compact and is_typical.sum() > is_large.sum() / 2)


def _compute_depths(solid: Mask, max_depth: int) -> tuple[Indices, Indices]:
    """Return the (x, y) of each set pixel, and its octagonal distance from the background.

    Eroding only the set pixels is far cheaper than a distance transform of the whole picture.
    """
    flat, width = solid.ravel().copy(), solid.shape[1]
    indices = np.flatnonzero(flat)
    depths, remaining = np.zeros(len(indices), np.intp), np.arange(len(indices))
    for depth in range(1, max_depth + 1):
        checkpoint()
        depths[remaining] = depth
        positions, is_interior = indices[remaining], np.ones(len(remaining), bool)
        for step in (1, width, width + 1, width - 1)[: 2 if depth % 2 else 4]:
            is_interior &= flat[positions + step] & flat[positions - step]
        flat[positions[~is_interior]] = False
        if not len(remaining := remaining[is_interior]):
            break
    return np.column_stack(np.divmod(indices, width)[::-1]), depths


def _estimate_radius(
    points: Indices, depths: Indices, labels: Indices, seed: Position | None
) -> float:
    """Return the depth of a typical marker: the one at `seed`, unless that is on a line."""
    maxima = np.zeros(labels.max() + 1)
    np.maximum.at(maxima, labels, depths)
    radius = float(np.median(maxima[maxima >= maxima.max() / 2]))
    if seed:
        distances = np.hypot(*(points - np.array(seed)).T)
        seed_depth = float(depths[distances <= distances.min() + radius].max())
        if seed_depth > 0.6 * radius:
            return min(seed_depth, radius)
    return radius


def _locate_cores(points: Indices, solid: Mask, radius: float) -> list[Floats]:
    """Return the center of each connected core, or both ends if two markers overlap in it."""
    from scipy import ndimage

    if not len(points):
        return []
    core = np.zeros_like(solid)
    core[points[:, 1], points[:, 0]] = True
    labels = ndimage.label(core, EIGHT_NEIGHBORS)[0][points[:, 1], points[:, 0]]
    order = np.argsort(labels, kind="stable")
    centers: list[Floats] = []
    for members in np.split(points[order] + 0.5, np.flatnonzero(np.diff(labels[order])) + 1):
        center = members.mean(axis=0)
        offsets = members - center
        minor, major = np.linalg.eigh(offsets.T @ offsets)[1].T
        length, breadth = np.ptp(offsets @ major), np.ptp(offsets @ minor)
        if length - breadth < 0.6 * radius + 1:
            centers.append(center)
        elif length < MAX_CORE_LENGTH * radius:
            centers += [center + sign * (length - breadth) / 2 * major for sign in (-1, 1)]
    return centers
