"""The light and dark themes. Custom painting must call `get_colors()` on every paint."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from string import Template
from weakref import WeakSet

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFont, QGuiApplication, QIcon, QPalette, QPen, QPixmap
from PySide6.QtWidgets import QApplication, QStyleFactory, QWidget

from lsqstudio.gui.settings import APPLICATION_NAME

WIDGET_STYLE = "Fusion"
RESOURCE_DIRECTORY = Path(str(files("lsqstudio.resources")))
ICON_DIRECTORY = RESOURCE_DIRECTORY / "icons"


@dataclass(frozen=True, eq=False)
class ThemeColors:
    """Colors by role. The field names are also the variables of the style sheet templates."""

    panel: str
    canvas: str
    field: str
    text: str
    muted: str
    faint: str
    border: str
    rule: str
    grid: str
    accent: str
    on_accent: str
    tint: str
    point: str
    warm: str
    trial: str
    truth: str
    note: str
    problem: str


LIGHT = ThemeColors(
    panel="#f6f7f9",
    canvas="#ffffff",
    field="#ffffff",
    text="#1c2330",
    muted="#5f6b80",
    faint="#a3acba",
    border="#d0d5de",
    rule="#e4e7ec",
    grid="#eff1f4",
    accent="#2563eb",
    on_accent="#ffffff",
    tint="#dfe8fc",
    point="#1f2937",
    warm="#d95f0e",
    trial="#b4359c",
    truth="#0f8a6a",
    note="#fff4e0",
    problem="#fde6e3",
)
DARK = ThemeColors(
    panel="#1d2129",
    canvas="#14171d",
    field="#272c36",
    text="#e4e8ef",
    muted="#9aa5b8",
    faint="#626c7e",
    border="#3a414f",
    rule="#2b303b",
    grid="#20242d",
    accent="#6c9ff8",
    on_accent="#0e1420",
    tint="#263859",
    point="#dde3ec",
    warm="#f59a4a",
    trial="#e583d3",
    truth="#4fd1ab",
    note="#3a3120",
    problem="#472827",
)


@dataclass(frozen=True)
class ThemeScale:
    """Scale factors: `font` for text, and `line` for lines, markers and hit targets."""

    font: float
    line: float


NORMAL_SCALE, LARGE_SCALE = ThemeScale(1.0, 1.0), ThemeScale(1.3, 1.6)

_current_colors, _current_scale = LIGHT, NORMAL_SCALE
_hosted_windows: WeakSet[QWidget] = WeakSet()


def get_colors() -> ThemeColors:
    return _current_colors


def get_scale() -> ThemeScale:
    return _current_scale


def get_system_colors() -> ThemeColors:
    is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    return DARK if is_dark else LIGHT


def is_hosted() -> bool:
    """Whether the Qt application is another program's, whose appearance must not change."""
    return QApplication.applicationName() != APPLICATION_NAME


def apply_theme(colors: ThemeColors, scale: ThemeScale | None = None) -> None:
    """Restyle every lsqstudio window, which sends its widgets a `StyleChange` event."""
    global _current_colors, _current_scale
    font_factor = (scale or _current_scale).font / _current_scale.font
    _current_colors, _current_scale = colors, scale or _current_scale
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    for target in list(_hosted_windows) if is_hosted() else [application]:
        _style_target(target, font_factor)


def add_hosted_window(window: QWidget) -> None:
    """Apply the theme to `window` alone, now and until `remove_hosted_window`."""
    _hosted_windows.add(window)
    if QApplication.style().name() != WIDGET_STYLE.lower():
        style = QStyleFactory.create(WIDGET_STYLE)
        style.setParent(QApplication.instance())
        window.setStyle(style)
    window.setAttribute(Qt.WidgetAttribute.WA_WindowPropagation)
    _style_target(window, _current_scale.font)


def remove_hosted_window(window: QWidget) -> None:
    _hosted_windows.discard(window)


def _style_target(target: QApplication | QWidget, font_factor: float) -> None:
    if font_factor != 1:
        font = target.font()
        font.setPointSizeF(round(font.pointSizeF() * font_factor, 3))
        target.setFont(font)
    file_names = ("style.qss", "large.qss") if _current_scale is LARGE_SCALE else ("style.qss",)
    prefix = ("hosted.qss",) if is_hosted() else ()
    style_sheet = Template(
        "".join(
            (RESOURCE_DIRECTORY / name).read_text(encoding="utf-8")
            for name in (*prefix, *file_names)
        )
    )
    target.setPalette(_make_palette(_current_colors))
    target.setStyleSheet(
        style_sheet.substitute(asdict(_current_colors), icons=ICON_DIRECTORY.as_posix())
    )


@contextmanager
def disable_style_sheet(application: QApplication) -> Iterator[None]:
    """Speed up building many widgets, each of which Qt restyles whenever it is reparented."""
    style_sheet = application.styleSheet()
    application.setStyleSheet("")
    try:
        yield
    finally:
        application.setStyleSheet(style_sheet)


def load_icon(name: str) -> QIcon:
    icon = QIcon(render_icon(name, _current_colors.text))
    icon.addPixmap(render_icon(name, _current_colors.faint), QIcon.Mode.Disabled)
    return icon


@cache
def render_icon(name: str, color: str) -> QPixmap:
    """Render a bundled SVG icon. Loading an icon font would add 10% to the start-up time."""
    pixmap, svg = QPixmap(), (ICON_DIRECTORY / f"{name}.svg").read_bytes()
    pixmap.loadFromData(svg.replace(b"currentColor", color.encode()))
    return pixmap


def make_number_font(font: QFont) -> QFont:
    """Copy `font` without kerning and ligatures, which take longer than drawing a number does."""
    number_font = QFont(font)
    number_font.setStyleStrategy(QFont.StyleStrategy.PreferNoShaping)
    number_font.setKerning(False)
    return number_font


def with_opacity(color: str, opacity: float) -> QColor:
    translucent_color = QColor(color)
    translucent_color.setAlphaF(opacity)
    return translucent_color


def make_pen(color: str | QColor, width: float = 1.0, dashed: bool = False) -> QPen:
    """Create a pen of `width` pixels. Thin pens are cosmetic, which is several times as fast."""
    width *= _current_scale.line if width > 1 else 1
    return QPen(_build_pen(color if isinstance(color, str) else color.rgba(), width, dashed))


@lru_cache(maxsize=256)
def _build_pen(color: str | int, width: float, dashed: bool) -> QPen:
    """Resolving the overloads of this constructor takes longer than drawing a short line."""
    style = Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine
    pen_color = QColor(color) if isinstance(color, str) else QColor.fromRgba(color)
    pen = QPen(pen_color, width, style, Qt.PenCapStyle.FlatCap)
    pen.setCosmetic(width <= 1)
    return pen


def _make_palette(colors: ThemeColors) -> QPalette:
    roles = QPalette.ColorRole
    palette = QPalette(QColor(colors.panel), QColor(colors.panel))
    for role, color in {
        roles.Base: colors.field,
        roles.AlternateBase: colors.panel,
        roles.Highlight: colors.accent,
        roles.HighlightedText: colors.on_accent,
        roles.Link: colors.accent,
        roles.PlaceholderText: colors.faint,
    }.items():
        palette.setColor(role, QColor(color))
    for role in (roles.WindowText, roles.Text, roles.ButtonText):
        palette.setColor(role, QColor(colors.text))
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(colors.faint))
    return palette
