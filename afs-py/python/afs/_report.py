"""Results as pages to share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from afs import _afs
from afs._errors import FileError
from afs._files import document
from afs._record import StrPath, Typed

_FORMATS = {".md": "markdown", ".markdown": "markdown", ".xml": "junit"}


def report(
    result: Mapping[str, object] | StrPath,
    output: StrPath | None = None,
    *,
    format: Literal["html", "html_fragment", "markdown", "junit"] | None = None,
    redact: bool = False,
) -> str:
    """A result as one self-contained page, or as Markdown. It holds no table's rows.

    Args:
        result: What `optimize`, `verify`, `tune`, `check`, `recommend`, `apply`, `rollback`, `validate_pitr` or
            a replay returned, or a file with its JSON.
        output: A file to write it to as well.
        format: By default Markdown for an `output` that ends in `.md`, JUnit for `.xml`, else HTML. A fragment
            has no document around it, and no script. Only a check has JUnit XML.
        redact: Hide every literal and comment too, in SQL and in prose.
    """
    named = _FORMATS.get(Path(output or "").suffix.lower(), "html")
    text = _afs.report(document(result, "the result"), format or named, redact)
    if output is not None:
        try:
            Path(output).write_text(text, encoding="utf-8")
        except OSError as cause:
            raise FileError(f"could not write the report: {cause}") from cause
    return text


class Reportable(Typed):
    """A result that has a report, which is also how a notebook shows it."""

    def to_html(self, output: StrPath | None = None, *, redact: bool = False) -> str:
        """One self-contained page; see `report`."""
        return report(self, output, format="html", redact=redact)

    def to_markdown(self, output: StrPath | None = None, *, redact: bool = False) -> str:
        """The same as GitHub-flavoured Markdown."""
        return report(self, output, format="markdown", redact=redact)

    def __str__(self) -> str:
        """The text that the command prints, which hides no value."""
        return _afs.text(self.to_json())

    def _repr_html_(self) -> str:
        return report(self, format="html_fragment")
