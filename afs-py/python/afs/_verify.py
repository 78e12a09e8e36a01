"""Checking that a rewrite keeps the answer."""

import os
from typing import ClassVar, Literal

from afs import _afs
from afs._connections import Db, database_of
from afs._errors import InputError
from afs._files import sql_text
from afs._progress import Listener
from afs._record import Record, load
from afs._report import Reportable
from afs._statements import Params, Sql, pair
from afs._target import Duration, TargetOptions, duration, target
from afs._typing import Unpack


class Verification(Reportable):
    """A verdict and its evidence. It is true only where the answers are the same. `data.difference` holds real rows."""

    original: Record
    rewrite: Record
    verdict: Literal["proven", "tested", "different", "inconclusive"]
    reason: str
    witness: list[str] | None
    witness_has_real_values: bool
    witness_params: list[str | None]
    witness_answers: Record | None
    data: Record
    undetermined: list[str]
    search: Record | None
    fork: Record | None
    warnings: list[str]
    format_version: int
    command: str
    witness_answers_are_generated: bool
    elapsed_ms: float

    _nested: ClassVar = dict.fromkeys(["witness_answers", "data", "search", "fork"], Record)

    def __bool__(self) -> bool:
        return self.verdict in ("proven", "tested")

    def __repr__(self) -> str:
        # A notebook saves this beside the report, and in full it would hold real rows.
        return f"<Verification: {self.verdict}>"


def verify(
    original: Sql,
    rewrite: Sql,
    db: Db | None = None,
    *,
    schema: str | os.PathLike[str] | None = None,
    params: Params | None = None,
    seed: int = 0,
    databases: int | None = None,
    time_budget: Duration | None = None,
    statement_timeout: Duration | None = None,
    progress: Listener | None = None,
    **options: Unpack[TargetOptions],
) -> Verification:
    """Compares two statements on a fork, and searches for a few generated rows on which they differ.

    Args:
        original: A statement, as for `optimize`.
        rewrite: The text that should give the same answer.
        db: As for `optimize`.
        schema: In place of `db`, the text or `Path` of a script that is run on a private server.
        params: The values of `$1`, `$2` and so on for the real rows. The search tries others too.
        seed: The seed of the search.
        databases: How many databases to generate; by default 1,500, and more for a long statement.
        time_budget: When to stop generating them; 20 s by default.
        statement_timeout: When to cut off a statement on the real rows; 60 s by default.
        progress: Called with a few words at each step; `print` will do.
        options: `fork`, `role`, `settings` and the rest of `TargetOptions`.
    """
    if schema is not None and (db is not None or any(name.startswith("fork") for name in options)):
        raise InputError("schema takes the place of db and its fork: give one or the other")
    first, second, values = pair(original, rewrite, params, db)
    request = {
        "original": first,
        "rewrite": second,
        "target": target(database_of(original) if db is None and schema is None else db, options),
        "schema": None if schema is None else sql_text(schema, "the schema"),
        "params": values,
        "seed": seed,
        "databases": databases,
        "time_budget": duration(time_budget),
        "statement_timeout": duration(statement_timeout),
    }
    return load(Verification, _afs.verify(request, progress))
