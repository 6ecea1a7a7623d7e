"""The `digitize` command, which traces a curve in a picture of a plot."""

import re

import click

from lsqstudio.cli.overwrite import check_replaceable, force_flag
from lsqstudio.digitizing.state import DEFAULT_POINT_COUNT, DEFAULT_TOLERANCE
from lsqstudio.document import Document, ViewSettings
from lsqstudio.document.storage import save_document
from lsqstudio.errors import FitError
from lsqstudio.pictures import build_calibration, trace_series
from lsqstudio.tables.writer import Sheet

_MARK_FORM, _MASK_FORM, _PICK_FORM = "LEFT,TOP=VALUE", "LEFT,TOP,RIGHT,BOTTOM", "LEFT,TOP"


@click.command()
@click.argument("image")
@click.option("--x-mark", multiple=True, metavar=_MARK_FORM, help="A known x. Give two.")
@click.option("--y-mark", multiple=True, metavar=_MARK_FORM, help="A known y. Give two.")
@click.option("--log-x", is_flag=True, help="The x axis is logarithmic.")
@click.option("--log-y", is_flag=True, help="The y axis is logarithmic.")
@click.option("--color", metavar="COLOR", help="The curve's color, such as red or '#1f77b4'.")
@click.option("--pick", metavar=_PICK_FORM, help="A position on the curve.")
@click.option("--markers", is_flag=True, help="Find markers, instead of following a line.")
@click.option("--points", default=DEFAULT_POINT_COUNT, show_default=True, help="Along a line.")
@click.option("--tolerance", default=DEFAULT_TOLERANCE, show_default=True, help="Of the color.")
@click.option("--mask", multiple=True, metavar=_MASK_FORM, help="An area to ignore.")
@click.option("--save", metavar="DOC.lsq", help="Also save the picture and points as a document.")
@force_flag
def digitize(
    image: str,
    x_mark: tuple[str, ...],
    y_mark: tuple[str, ...],
    log_x: bool,
    log_y: bool,
    color: str | None,
    pick: str | None,
    markers: bool,
    points: int,
    tolerance: float,
    mask: tuple[str, ...],
    save: str | None,
    force: bool,
) -> None:
    """Print the points of a curve in IMAGE as CSV. Positions are pixels from its top left."""
    x_marks, y_marks = _parse_marks("--x-mark", x_mark), _parse_marks("--y-mark", y_mark)
    calibration = build_calibration(x_marks, y_marks, log_x, log_y)
    seed = _parse_numbers("--pick", pick, _PICK_FORM) if pick else None
    masks = [_parse_numbers("--mask", text, _MASK_FORM) for text in mask]
    series = trace_series(image, calibration, color, seed, markers, points, tolerance, masks)
    if save:
        if not force:
            check_replaceable(None, save, [series])
        save_document(Document((series,), view=ViewSettings(log_x, log_y)), save)
    columns = [(column.name, column.values) for column in series.table.columns]
    click.echo(Sheet(columns).to_text(), nl=False)


def _parse_marks(flag: str, texts: tuple[str, ...]) -> list[list[float]]:
    if len(texts) != 2:
        raise FitError(f"Give {flag} {_MARK_FORM} twice, for two known values on that axis.")
    return [_parse_numbers(flag, text, _MARK_FORM) for text in texts]


def _parse_numbers(flag: str, text: str, form: str) -> list[float]:
    """Parse numbers that have the delimiters of `form`."""
    error = FitError(f"{flag} takes {form}, not {text!r}.")
    if re.findall("[,=]", text) != re.findall("[,=]", form):
        raise error
    try:
        return [float(part) for part in re.split("[,=]", text)]
    except ValueError:
        raise error from None
