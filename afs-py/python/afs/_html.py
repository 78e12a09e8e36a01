"""Tables for Jupyter. Every text is escaped: results hold the user's SQL."""

import html
from collections.abc import Iterable, Mapping, Sequence

ROWS_SHOWN = 30
_CELL_CHARS = 400
# MathJax would take the text between `$1` and `$2` for a formula.
_NO_MATH = 'class="tex2jax_ignore mathjax_ignore"'


def text(value: object) -> str:
    """A paragraph."""
    return f'<p {_NO_MATH} style="white-space: pre-wrap">{html.escape(str(value))}</p>'


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Rows under a header; nothing if there are no rows."""
    head = "".join(f'<th style="text-align: left">{html.escape(name)}</th>' for name in header)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    return f"<table {_NO_MATH}><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>" if body else ""


def records(items: Sequence[Mapping[str, object]]) -> str:
    """One row for each record, with the fields that fit in a cell."""
    shown = items[:ROWS_SHOWN]
    names = list({name: 0 for item in shown for name, value in item.items() if not _is_nested(value)})
    more = text(f"and {len(items) - len(shown)} more") if len(items) > len(shown) else ""
    return table(names, ([item.get(name) for name in names] for item in shown)) + more


def fields(record: Mapping[str, object]) -> str:
    """One row for each field."""
    return table(["field", "value"], record.items())


def _is_nested(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(v, dict) for v in value))


def _cell(value: object) -> str:
    if isinstance(value, dict):
        content = f"<details><summary>{len(value)} fields</summary>{fields(value)}</details>" if value else ""
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        content = records(value)
    else:
        content = html.escape(_short(value))
    return f'<td style="text-align: left; white-space: pre-wrap">{content}</td>'


def _short(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
    full = ", ".join(map(_short, value)) if isinstance(value, list) else str(value)
    return full if len(full) <= _CELL_CHARS else full[:_CELL_CHARS] + "..."
