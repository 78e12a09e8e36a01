"""AFS makes SQL faster and shows the evidence.

Each function does what the command of its name does, and returns an object whose attributes are the fields of
that command's JSON.
"""

from afs._afs import __version__
from afs._blackboard import (
    Blackboard,
    Entries,
    derive_engine_profile,
    get_benchmarks_for_engine,
    load_blackboard,
    tags_for,
)
from afs._decide import Contender, Decision, Scorer, Standing, decide
from afs._entry import CheckReport, Entry, ImportReport, Problem, Profile
from afs._errors import (
    AfsError,
    BlackboardWarning,
    ConnectionFailedError,
    DatabaseError,
    ExtensionError,
    FileError,
    ForkError,
    InputError,
    RefusedError,
    SchemaVersionError,
    StatementTimeoutError,
    UnsupportedError,
)
from afs._optimize import Evidence, Optimization, Proposer, Trial, optimize
from afs._record import Record
from afs._target import TargetOptions

__all__ = [
    "AfsError",
    "Blackboard",
    "BlackboardWarning",
    "CheckReport",
    "ConnectionFailedError",
    "Contender",
    "DatabaseError",
    "Decision",
    "Entries",
    "Entry",
    "Evidence",
    "ExtensionError",
    "FileError",
    "ForkError",
    "ImportReport",
    "InputError",
    "Optimization",
    "Problem",
    "Profile",
    "Proposer",
    "Record",
    "RefusedError",
    "SchemaVersionError",
    "Scorer",
    "Standing",
    "StatementTimeoutError",
    "TargetOptions",
    "Trial",
    "UnsupportedError",
    "__version__",
    "decide",
    "derive_engine_profile",
    "get_benchmarks_for_engine",
    "load_blackboard",
    "optimize",
    "tags_for",
]
