"""`digitize`, which reads the data of a curve off a picture of its plot."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio.digitizing import AxisMarks, Calibration, Digitization, Picture, TraceSettings
from lsqstudio.digitizing.colors import parse_color, pick_color
from lsqstudio.digitizing.state import DEFAULT_POINT_COUNT, DEFAULT_TOLERANCE
from lsqstudio.digitizing.tracing import trace_picture
from lsqstudio.document import Series
from lsqstudio.document.digitized import create_digitized_series, set_traced_points
from lsqstudio.errors import FitError
from lsqstudio.tables import Table
from lsqstudio.typing import Floats

PICK_RADIUS_PIXELS = 4


def digitize(
    image: str | Path,
    x_marks: ArrayLike,
    y_marks: ArrayLike,
    *,
    color: str | None = None,
    pick: Sequence[float] | None = None,
    log_x: bool = False,
    log_y: bool = False,
    markers: bool = False,
    points: int = DEFAULT_POINT_COUNT,
    tolerance: float = DEFAULT_TOLERANCE,
    masks: ArrayLike = (),
) -> Table:
    """Trace a curve, or its markers, in a picture of a plot.

    Positions are in pixels from the picture's top left corner.

    Parameters
    ----------
    image : str or Path
        A PNG, JPEG, GIF, TIFF, BMP or WebP file of up to 100 megapixels.
    x_marks, y_marks : array_like of shape (2, 3)
        Two known points on that axis, each as (pixels from the left, pixels from the top, value).
    color : str, optional
        The curve's color, such as ``"red"`` or ``"#1f77b4"``. By default, the color at `pick`.
    pick : (float, float), optional
        A position on the curve. It selects among curves of one color; the default is the widest.
    log_x, log_y : bool, default False
        Whether that axis is logarithmic.
    markers : bool, default False
        Whether to find the center of each marker, instead of following a line.
    points : int, default 200
        The number of points along a line, at most one for each column of pixels.
    tolerance : float, default 0.15
        The largest difference in hue and saturation that matches `color`, from 0 to 1.
    masks : array_like of shape (m, 4), default ()
        Areas to ignore, such as the legend, each as (left, top, right, bottom).

    Returns
    -------
    Table
        The columns ``x`` and ``y``, in order from the left of the picture.

    Raises
    ------
    FitError
        If the image is unreadable or too large, the marks define no scale, or nothing matches.

    Examples
    --------
    >>> import lsqstudio
    >>> table = lsqstudio.digitize(
    ...     "plot.png", [(80, 420, 0), (600, 420, 10)], [(80, 420, 0), (80, 40, 5)], color="red"
    ... )  # doctest: +SKIP
    >>> fit = lsqstudio.fit(table["x"], table["y"], "poly(2)")  # doctest: +SKIP
    """
    calibration = build_calibration(x_marks, y_marks, log_x, log_y)
    settings = color, pick, markers, points, tolerance, masks
    return trace_series(image, calibration, *settings).table


def build_calibration(
    x_marks: ArrayLike, y_marks: ArrayLike, log_x: bool, log_y: bool
) -> Calibration:
    """Validate the arguments of `digitize` that have these names."""

    def build_axis(name: str, marks: ArrayLike, is_log: bool) -> AxisMarks:
        description = "two marks, each with pixels from the left, pixels from the top and a value"
        first, second = _to_array(f"{name}_marks", marks, (2, 3), description).tolist()
        return AxisMarks((tuple(first[:2]), tuple(second[:2])), (first[2], second[2]), is_log)

    calibration = Calibration(build_axis("x", x_marks, log_x), build_axis("y", y_marks, log_y))
    calibration.check()
    return calibration


def trace_series(
    image: str | Path,
    calibration: Calibration,
    color: str | None,
    pick: Sequence[float] | None,
    markers: bool,
    points: int,
    tolerance: float,
    masks: ArrayLike,
) -> Series:
    """Like `digitize`, but return a series that keeps the picture, for a document."""
    boxes = _to_array("masks", masks, (-1, 4), "boxes, each with a left, top, right and bottom")
    boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    seed = None if pick is None else tuple(_to_array("pick", pick, (2,), "two numbers").tolist())
    picture = Picture.from_file(image)
    if color is not None:
        rgb = parse_color(color)
    elif seed:
        rgb = pick_color(picture, seed, PICK_RADIUS_PIXELS)
    else:
        raise FitError("Give the curve's color, or a position on it to pick.")
    settings = TraceSettings(rgb, seed, markers, tolerance, points)
    mask_boxes = tuple((left, top, right, bottom) for left, top, right, bottom in boxes.tolist())
    digitization = Digitization(picture, calibration, calibration, mask_boxes, settings)
    series = create_digitized_series(digitization)
    return set_traced_points(series, digitization, trace_picture(digitization))


def _to_array(name: str, values: ArrayLike, shape: tuple[int, ...], description: str) -> Floats:
    try:
        array = np.array(values, float).reshape(shape)
    except (TypeError, ValueError):
        raise FitError(f"{name} must be {description}.") from None
    if not np.isfinite(array).all():
        raise FitError(f"{name} must have only finite numbers.")
    return array
