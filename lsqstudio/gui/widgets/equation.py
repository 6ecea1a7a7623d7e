"""Typesets a formula with line breaks, fast enough to follow a drag.

`MathDialect` decides on brackets and signs, as it does for LaTeX, and prints a small markup. This
module lays that markup out as boxes and paints them. Rendering LaTeX with ziamath instead takes
7 to 90 ms per equation and 240 ms to import, against a budget of 8 ms for a whole frame.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypeVar

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import QFont, QFontMetricsF, QPainter, QPaintEvent, QTransform
from PySide6.QtWidgets import QSizePolicy, QWidget

from lsqstudio.formatting import format_exact, split_exponent, use_unicode_minus
from lsqstudio.formula import Node, reduce_tree, to_source
from lsqstudio.formula.latex import GREEK_LETTER_NAMES
from lsqstudio.formula.printing import Fragment, MathDialect, Precedence

MAX_NODES = 220
"""A larger formula would fill the column, so it is not displayed."""
FONT_FAMILIES = ["STIX Two Text", "Cambria", "DejaVu Serif", "Times New Roman"]
MIN_FONT_PIXELS = 7
LINE_GAP_PIXELS = 4
# Lengths, in units of the font size.
ASCENT = 0.82
DESCENT = 0.26
FRACTION_BAR_HEIGHT = 0.31
FRACTION_PADDING = 0.12
SUPERSCRIPT_OVERLAP = 0.42
SUBSCRIPT_DROP = 0.2
THIN_SPACE_WIDTH = 0.2
# Font sizes, relative to the enclosing text.
SCRIPT_SCALE = 0.72
FRACTION_SCALE = 0.92
MIN_BRACKET_STRETCH = 1.4
"""Brackets around content lower than this many lines keep their normal height."""

_FUNCTION_NAMES = {"log": "ln", "where": "if", "voigt_profile": "voigt"}
_GREEK_LETTERS = {name: letter for letter, name in GREEK_LETTER_NAMES.items()}
_THIN_SPACE = "~"
_SUM_OPERATORS = (" + ", " - ")
_TOKEN_PATTERN = re.compile(r"\{.| [-+] |, |[\w.×]+|.")

ItemT = TypeVar("ItemT")


class _GroupKind(StrEnum):
    """In the markup, a group is "{", its kind, its content and "}"."""

    BRACKETS = "("
    ABSOLUTE_VALUE = "|"
    SUPERSCRIPT = "^"
    SUBSCRIPT = "_"
    FRACTION = "/"
    """Contains two operand groups."""
    OPERAND = "="
    COMPOUND_OPERAND = "?"
    """An operand that needs brackets if the fraction is written with a slash."""

    def wrap(self, content: str) -> str:
        return f"{{{self}{content}}}"


class _MarkupGroup(NamedTuple):
    kind: str
    elements: list["str | _MarkupGroup"]


_Markup = list[str | _MarkupGroup]


class _MarkupDialect(MathDialect):
    multiplication_sign = "×"

    def _format_fraction(self, numerator: Fragment, denominator: Fragment) -> str:
        # A fraction or a number in scientific notation binds like a power only when stacked.
        is_divisor_compound = denominator.precedence < Precedence.POWER or (
            denominator.precedence == Precedence.POWER
            and re.match(r"\{/|[\d.]+×", denominator.text) is not None
        )
        return _GroupKind.FRACTION.wrap(
            _wrap_operand(numerator.text, numerator.precedence < Precedence.PRODUCT)
            + _wrap_operand(denominator.text, is_divisor_compound)
        )

    def _format_product(self, left: str, right: str) -> str:
        """A dot precedes a number, and follows a name of several letters."""
        needs_dot = re.match(r"(\{/\{.)?\d", right) or re.search(r"[^\W\d]\w+$", left)
        return left + ("·" if needs_dot else _THIN_SPACE) + right

    def _format_superscript(self, exponent: str) -> str:
        return _GroupKind.SUPERSCRIPT.wrap(exponent)

    def _write_function(self, function: str, args: list[Fragment]) -> Fragment:
        arguments = ", ".join(arg.text for arg in args)
        if function == "abs":
            return Fragment(_GroupKind.ABSOLUTE_VALUE.wrap(arguments))
        if function == "sqrt":
            is_symbol = re.fullmatch(r"[\w.]+(\{_\d+\})?", arguments)
            return Fragment("√" + (arguments if is_symbol else self._add_brackets(arguments)))
        text = _FUNCTION_NAMES.get(function, function) + self._add_brackets(arguments)
        return Fragment(text, Precedence.POWER if function == "exp" else Precedence.ATOM)

    def _add_brackets(self, text: str) -> str:
        return _GroupKind.BRACKETS.wrap(text)


def _wrap_operand(text: str, is_compound: bool) -> str:
    return (_GroupKind.COMPOUND_OPERAND if is_compound else _GroupKind.OPERAND).wrap(text)


def _format_name(name: str) -> str:
    """`tau_1` becomes a Greek letter with a subscript."""
    if match := re.fullmatch(r"([^\W\d_]+)_?(\d+)", name):
        return _format_name(match[1]) + _GroupKind.SUBSCRIPT.wrap(match[2])
    return _GREEK_LETTERS.get(name, name)


_DIALECT = _MarkupDialect(
    {"pi": "π"},
    {"<=": "≤", ">=": "≥", "==": "=", "!=": "≠"},
    format_number=format_exact,
    format_name=_format_name,
)


def _parse_markup(text: str) -> _Markup:
    stack: list[_Markup] = [[]]
    for token in _TOKEN_PATTERN.findall(text):
        if token == "}":
            stack.pop()
        elif token.startswith("{"):
            stack[-1].append(group := _MarkupGroup(token[1], []))
            stack.append(group.elements)
        else:
            stack[-1].append(token)
    return stack[0]


class GlyphRun(NamedTuple):
    """Text whose baseline starts at (x, y). With empty `text`, a rule whose width is `size`."""

    x: float
    y: float
    text: str
    size: float
    is_italic: bool = False
    vertical_stretch: float = 1.0


@dataclass(frozen=True)
class LayoutBox:
    """Glyph runs, positioned relative to the left end of the baseline, and their extent."""

    width: float
    ascent: float = 0.0
    descent: float = 0.0
    glyph_runs: tuple[GlyphRun, ...] = ()
    can_start_line: bool = False

    def translate_runs(self, dx: float, dy: float) -> tuple[GlyphRun, ...]:
        return tuple(GlyphRun(run.x + dx, run.y + dy, *run[2:]) for run in self.glyph_runs)


BoxRow = list[LayoutBox]


@lru_cache(maxsize=64)
def _get_font(size: float, is_italic: bool) -> QFont:
    font = QFont(FONT_FAMILIES, italic=is_italic)
    font.setPixelSize(max(round(size), MIN_FONT_PIXELS))
    return font


@lru_cache(maxsize=1024)
def _make_text_box(
    text: str, size: float, is_italic: bool = False, can_start_line: bool = False
) -> LayoutBox:
    width = QFontMetricsF(_get_font(size, is_italic)).horizontalAdvance(text)
    run = GlyphRun(0, 0, text, size, is_italic)
    return LayoutBox(width, ASCENT * size, DESCENT * size, (run,), can_start_line)


def _join_boxes(row: BoxRow) -> LayoutBox:
    width, runs = 0.0, list[GlyphRun]()
    for box in row:
        runs += box.translate_runs(width, 0)
        width += box.width
    ascent, descent = max(box.ascent for box in row), max(box.descent for box in row)
    return LayoutBox(width, ascent, descent, tuple(runs))


def _sum_widths(row: BoxRow) -> float:
    return sum(box.width for box in row)


def _split_before(
    items: list[ItemT], is_boundary: Callable[[ItemT], bool]
) -> Iterator[list[ItemT]]:
    starts = [index for index, item in enumerate(items) if not index or is_boundary(item)]
    return (items[start:end] for start, end in pairwise([*starts, len(items)]))


@dataclass(frozen=True)
class _Typesetter:
    """Lays markup out at a font `size`. A fraction wider than `available_width` gets a slash."""

    size: float
    available_width: float = 0.0
    has_operator_spacing: bool = True

    def layout_row(self, markup: Sequence[str | _MarkupGroup]) -> BoxRow:
        row: BoxRow = []
        for element in markup:
            if isinstance(element, str):
                row.append(self._layout_token(element))
            else:
                row += self._layout_group(element, row)
        return row

    def _layout_token(self, token: str) -> LayoutBox:
        if token == _THIN_SPACE:
            return LayoutBox(THIN_SPACE_WIDTH * self.size, can_start_line=True)
        is_variable = len(token) == 1 and token.isalpha() and token != "π"
        is_operator = token in (*_SUM_OPERATORS, "·", "/")
        text = token.strip() if is_operator and not self.has_operator_spacing else token
        return _make_text_box(use_unicode_minus(text), self.size, is_variable, is_operator)

    def _layout_group(self, group: _MarkupGroup, preceding: BoxRow) -> BoxRow:
        match group.kind:
            case _GroupKind.FRACTION:
                return self._layout_fraction(group)
            case _GroupKind.SUPERSCRIPT:
                script = self._layout_script(group)
                shift = preceding[-1].ascent - SUPERSCRIPT_OVERLAP * self.size
                runs = script.translate_runs(1, -shift)
                return [LayoutBox(script.width + 1, script.ascent + shift, 0, runs)]
            case _GroupKind.SUBSCRIPT:
                script, shift = self._layout_script(group), SUBSCRIPT_DROP * self.size
                runs = script.translate_runs(0, shift)
                # It has the ascent of its base, which positions a superscript that follows.
                return [LayoutBox(script.width, preceding[-1].ascent, script.descent + shift, runs)]
            case _GroupKind.OPERAND:
                return self.layout_row(group.elements)
        brackets = "||" if group.kind == _GroupKind.ABSOLUTE_VALUE else "()"
        return self._add_brackets(self.layout_row(group.elements), brackets)

    def _layout_script(self, group: _MarkupGroup) -> LayoutBox:
        typesetter = _Typesetter(SCRIPT_SCALE * self.size, has_operator_spacing=False)
        return _join_boxes(typesetter.layout_row(group.elements))

    def _layout_fraction(self, fraction: _MarkupGroup) -> BoxRow:
        numerator, denominator = fraction.elements
        assert isinstance(numerator, _MarkupGroup) and isinstance(denominator, _MarkupGroup)
        if self.available_width:
            typesetter = replace(self, size=FRACTION_SCALE * self.size, available_width=0)
            top = _join_boxes(typesetter.layout_row(numerator.elements))
            bottom = _join_boxes(typesetter.layout_row(denominator.elements))
            if max(top.width, bottom.width) <= self.available_width:
                return [self._stack_fraction(top, bottom)]
        return self.layout_row([numerator, "/", denominator])

    def _stack_fraction(self, top: LayoutBox, bottom: LayoutBox) -> LayoutBox:
        padding, bar_y = FRACTION_PADDING * self.size, -FRACTION_BAR_HEIGHT * self.size
        width = max(top.width, bottom.width) + 2 * padding
        top_y, bottom_y = bar_y - padding - top.descent, bar_y + padding + bottom.ascent
        runs = (
            *top.translate_runs((width - top.width) / 2, top_y),
            *bottom.translate_runs((width - bottom.width) / 2, bottom_y),
            GlyphRun(0, bar_y, "", width),
        )
        return LayoutBox(width, top.ascent - top_y, bottom.descent + bottom_y, runs)

    def _add_brackets(self, row: BoxRow, brackets: str) -> BoxRow:
        """Enclose `row` in brackets of its height. Short content is joined, so it cannot break."""
        ascent, descent = max(box.ascent for box in row), max(box.descent for box in row)
        content = [_join_boxes(row)] if _sum_widths(row) < self.available_width / 1.3 else row
        stretch = (ascent + descent) / ((ASCENT + DESCENT) * self.size)

        def layout_bracket(bracket: str) -> LayoutBox:
            box = _make_text_box(bracket, self.size)
            if stretch < MIN_BRACKET_STRETCH:
                return box
            baseline = descent - DESCENT * self.size * stretch
            run = GlyphRun(0, baseline, bracket, self.size, vertical_stretch=stretch)
            return LayoutBox(box.width + 1, ascent, descent, (run,))

        return [layout_bracket(brackets[0]), *content, layout_bracket(brackets[1])]


def layout_equation(
    tree: Node, left_side: str, font_size: float, available_width: float
) -> list[LayoutBox]:
    """Lay out `left_side = tree`, and return one box per line.

    Lines break between terms, and within a term only if it is too wide for a line.
    """
    markup = _parse_markup(_DIALECT.write(tree))
    # Both widths leave space for the indent and a leading operator.
    typesetter = _Typesetter(font_size, available_width - 2.6 * font_size)
    max_term_width = available_width - 2.2 * font_size
    segments: list[BoxRow] = []
    for term in _split_before(markup, _SUM_OPERATORS.__contains__):
        row = typesetter.layout_row(term)
        is_too_wide = _sum_widths(row) > max_term_width
        segments += _split_before(row, lambda box: box.can_start_line) if is_too_wide else [row]
    prefix = _make_text_box(left_side, font_size, True), _make_text_box(" = ", font_size)
    lines = [[*prefix, *segments[0]]]
    for segment in segments[1:]:
        if _sum_widths(lines[-1]) + _sum_widths(segment) > available_width:
            lines.append([LayoutBox(width=font_size)])
        lines[-1] += segment
    return [_join_boxes(line) for line in lines]


def replace_numbers(lines: list[LayoutBox], texts: Mapping[str, str]) -> list[LayoutBox] | None:
    """Replace each key of `texts` in `lines` with its value, without moving any glyph run.

    Return None unless each key is the text of exactly one run, whose width stays the same.
    """
    replaced_texts, new_lines = [], []
    for line in lines:
        runs = list(line.glyph_runs)
        for index, run in enumerate(runs):
            if (text := texts.get(run.text)) is not None:
                if _make_text_box(text, run.size).width != _make_text_box(run.text, run.size).width:
                    return None
                replaced_texts.append(run.text)
                runs[index] = GlyphRun(run.x, run.y, text, *run[3:])
        new_lines.append(LayoutBox(line.width, line.ascent, line.descent, tuple(runs)))
    return new_lines if sorted(replaced_texts) == sorted(texts) else None


def _measure_height(lines: list[LayoutBox]) -> int:
    return sum(round(line.ascent + LINE_GAP_PIXELS) + round(line.descent) for line in lines) + 2


class EquationView(QWidget):
    """Displays `left_side = formula`, and asks for the height of its lines."""

    def __init__(self, name: str, left_side: str) -> None:
        super().__init__()
        self.setObjectName(name)
        self.is_animating = False
        """While true, the height never decreases, so that the widgets below stay still."""
        self._left_side = left_side
        self._tree: Node | None = None
        self._font_scale = 1.0
        self._lines_by_width: dict[int, list[LayoutBox]] = {}
        self._requested_height = 0
        size_policy = QSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
        size_policy.setHeightForWidth(True)
        self.setSizePolicy(size_policy)

    def get_text(self) -> str:
        """Return the displayed equation as source text."""
        return "" if self._tree is None else f"{self._left_side} = {to_source(self._tree)}"

    def show_tree(self, tree: Node | None, font_scale: float = 1.1) -> None:
        """Display `tree` at `font_scale` times the normal text size. None hides the widget."""
        is_checked = self.is_animating and self._tree is not None
        if tree is not None and not is_checked and _count_nodes(tree) > MAX_NODES:
            tree = None
        self._tree, self._font_scale = tree, font_scale
        self._update_layout()
        if not self.is_animating:
            self.setAccessibleName(self.get_text())
        if self.parent():
            self.setVisible(tree is not None)

    def show_changed_numbers(self, tree: Node, changes: Sequence[tuple[float, float]]) -> bool:
        """Display `tree` with the current layout, and return whether that was possible.

        It must differ from the displayed tree only by `changes`, each an old and a new number.
        """
        texts = {_format_mantissa(old): _format_mantissa(new) for old, new in changes}
        width = self.width()
        if len(texts) < len(changes) or not all(_has_same_notation(*each) for each in changes):
            return False
        if (lines := replace_numbers(self._get_lines(width), texts)) is None:
            return False
        self._tree, self._lines_by_width = tree, {width: lines}
        self.update()
        return True

    def heightForWidth(self, width: int) -> int:
        height = _measure_height(self._get_lines(width))
        return max(height, self._requested_height) if self.is_animating else height

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.FontChange:
            self._update_layout()

    def paintEvent(self, event: QPaintEvent) -> None:
        width, baseline = self.width(), 0
        with QPainter(self) as painter:
            if self.testAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent):
                painter.fillRect(event.rect(), self.palette().window())
            painter.setPen(self.palette().windowText().color())
            for line in self._get_lines(width):
                baseline += round(line.ascent + LINE_GAP_PIXELS)
                scale = min(width / line.width, 1)  # Shrink a line that cannot break.
                painter.setTransform(QTransform(scale, 0, 0, scale, 0, baseline))
                for run in line.glyph_runs:
                    _draw_run(painter, run)
                baseline += round(line.descent)

    def _get_lines(self, width: int) -> list[LayoutBox]:
        if self._tree is not None and width not in self._lines_by_width:
            font_size = round(self._font_scale * self.fontInfo().pixelSize())
            lines = layout_equation(self._tree, self._left_side, font_size, width)
            self._lines_by_width[width] = lines
        return self._lines_by_width.get(width, [])

    def _update_layout(self) -> None:
        self._lines_by_width.clear()
        height = self.heightForWidth(self.width())
        if height != self._requested_height or not self.is_animating:
            self._requested_height = height
            self.updateGeometry()
        self.update()


def _format_mantissa(value: float) -> str:
    return split_exponent(format_exact(abs(value)))[0]


def _has_same_notation(first: float, second: float) -> bool:
    """Return whether the sign and exponent are equal. A mantissa of 0 or 1 may be omitted."""
    (first_text, first_exponent), (second_text, second_exponent) = (
        split_exponent(format_exact(abs(value))) for value in (first, second)
    )
    is_same = (first < 0, first_exponent) == (second < 0, second_exponent)
    return is_same and {first_text, second_text}.isdisjoint({"0", "1"})


def _count_nodes(tree: Node) -> int:
    return reduce_tree(tree, lambda _, counts: 1 + sum(counts))


def _draw_run(painter: QPainter, run: GlyphRun) -> None:
    if not run.text:
        painter.fillRect(QRectF(run.x, round(run.y), run.size, 1), painter.pen().color())
        return
    painter.setFont(_get_font(run.size, run.is_italic))
    if run.vertical_stretch == 1:
        painter.drawText(QPointF(run.x, run.y), run.text)
    else:
        painter.save()
        painter.scale(1, run.vertical_stretch)
        painter.drawText(QPointF(run.x, run.y / run.vertical_stretch), run.text)
        painter.restore()
