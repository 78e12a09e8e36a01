"""Advice as a migration file."""

from collections.abc import Iterable, Mapping
from typing import Literal

from afs import _afs
from afs._connections import Db, source
from afs._files import document
from afs._record import StrPath, Typed, load


class Migration(Typed):
    """A migration file's name and contents."""

    framework: str
    file_name: str
    outside_transaction: bool
    text: str
    format_version: int
    command: str
    status: str


def emit(
    result: Mapping[str, object] | StrPath,
    framework: Literal["sql", "django", "alembic", "rails"],
    db: Db | None = None,
    *,
    after: str | None = None,
    only: Iterable[int] = (),
) -> Migration:
    """A result's changes and their undo, as a migration. Nothing is changed or written.

    Args:
        result: What `optimize`, `tune` or a measured `recommend` returned, or the file that it saved.
        framework: The migration's format.
        db: The database against whose catalog the statements are checked again.
        after: The migration before this one: `app.0007_name` for Django, a revision for Alembic.
        only: Of measured recommendations, those with these numbers, which count from 1.
    """
    return load(
        Migration, _afs.emit(document(result, "the result"), framework, source(db).address, after, list(only))
    )
