"""Describing a database without its rows' values."""

import os
from collections.abc import Iterable, Mapping

from afs import _afs
from afs._connections import Db, source
from afs._progress import Listener
from afs._record import Record, StrPath, Typed, listed, load
from afs._target import path, target
from afs._tune import WorkloadChoice, sources


class Snapshot(Typed):
    """A database's schema, settings and workload, and the shape of its rows. Printed, it lists every value in it."""

    taken_at: str
    database: Record
    kept_columns: list[str]
    warnings: list[str]
    server: Record
    schema: Record
    tables: list[Record]
    statements: list[Record]
    format_version: int
    command: str
    nested: list[str]

    @classmethod
    def read(cls, file: StrPath) -> "Snapshot":
        """The snapshot in a file."""
        return load(cls, _afs.read_snapshot(os.fspath(file)))

    def __str__(self) -> str:
        return _afs.snapshot_text(self.to_json())

    def __repr__(self) -> str:
        return f"<Snapshot of {self.database.name}: {len(self.tables)} tables, {len(self.statements)} statements>"


def snapshot(
    workload: WorkloadChoice = None,
    db: Db | None = None,
    output: StrPath | None = None,
    *,
    keep_values: str | Iterable[str] | None = None,
    role: str | None = None,
    settings: Mapping[str, object] | None = None,
    progress: Listener | None = None,
) -> Snapshot:
    """Describes a database from its catalog and small samples, in a file that other functions take as `db`.

    Args:
        workload: The application's statements, as for `tune`. By default `pg_stat_statements`.
        db: As for `optimize`.
        output: The file to write.
        keep_values: The columns, each as `table.column`, whose commonest values it may hold.
        role: The role that runs the statements.
        settings: What they run under. The snapshot holds these.
        progress: Called with a few words at each step; `print` will do.
    """
    found = source(db)
    # A snapshot is made to be handed on, and a custom setting, such as the tenant, is data.
    found = found._replace(settings={name: it for name, it in found.settings.items() if "." not in name})
    request = {
        "workload": sources(workload, db),
        "output": path(output),
        "keep_values": listed(keep_values),
        "target": target(found, {"role": role, "settings": settings}),
    }
    return load(Snapshot, _afs.snapshot(request, progress))
