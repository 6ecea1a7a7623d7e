"""Builds the elements of an HTML report. Every text is escaped here."""

import base64
from collections.abc import Iterable, Mapping
from html import escape

from lsqstudio.export import text_table
from lsqstudio.formatting import sanitize_line

_STYLESHEET = """
@page { margin: 18mm; }
body { max-width: 17cm; margin: 2em auto; padding: 0 1em; color: #1c2330; background: white;
  font: 10.5pt/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { font-size: 17pt; margin: 0 0 .4em; }
h2 { font-size: 12pt; margin: 1.5em 0 .4em; break-after: avoid; }
img { display: block; max-width: 100%; margin: .5em 0; }
img, table, li { break-inside: avoid; }
table { border-collapse: collapse; margin: .6em 0; font-variant-numeric: tabular-nums; }
th, td { padding: .15em 1.6em .15em 0; text-align: left; vertical-align: top; }
th { color: #5f6b80; font-weight: normal; white-space: nowrap; }
thead th { border-bottom: 1px solid #d0d5de; white-space: normal; }
.numbers :is(td, th) + * { text-align: right; padding: .15em 0 .15em 1.8em; }
code, small { color: #5f6b80; font-size: 8.5pt; }
ul { padding-left: 1.2em; margin: .4em 0; }
@media print { body { margin: 0; padding: 0; max-width: none; } }
"""


def format_page(title: str, body: Iterable[str]) -> str:
    head = (
        '<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">\n'
        f"<title>{escape_text(title)}</title>\n<style>{_STYLESHEET}</style>"
    )
    opening = ["<!doctype html>", '<html lang="en">', "<head>", head, "</head>", "<body>"]
    return "\n".join([*opening, *body, "</body>", "</html>", ""])


def format_sections(sections: Mapping[str, str]) -> list[str]:
    """Put each content under its heading, and omit the empty ones."""
    return [f"{format_elements('h2', [name])}\n{text}" for name, text in sections.items() if text]


def escape_text(text: str) -> str:
    return escape(sanitize_line(text))


def format_inline_image(image: str | bytes, alt_text: str) -> str:
    """Embed SVG text or PNG bytes as a data URL."""
    subtype, content = ("svg+xml", image.encode()) if isinstance(image, str) else ("png", image)
    url = f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"
    return f'<div><img alt="{escape_text(alt_text)}" src="{url}"></div>'


def format_elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape_text(text)}</{tag}>" for text in texts)


def format_bullet_list(items: Iterable[str]) -> str:
    elements = format_elements("li", items)
    return elements and f"<ul>{elements}</ul>"


def format_key_value_table(rows: text_table.TextTable) -> str:
    body = "".join(
        f"<tr><th>{escape_text(key)}</th><td>{escape_text(value)}</td></tr>" for key, value in rows
    )
    return f"<table>{body}</table>"


def format_table(rows: text_table.TextTable) -> str:
    """Format a table whose first row is its header, or return "" if there are no rows."""
    if not rows:
        return ""
    header = format_elements("th", rows[0])
    body = "".join(f"<tr>{format_elements('td', row)}</tr>" for row in rows[1:])
    return f'<table class="numbers"><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>'
