"""AFS makes SQL faster and shows the evidence.

Each function does what the command of its name does, and returns an object whose attributes are the fields of
that command's JSON.
"""

from afs import aio
from afs._afs import __version__
from afs._apply import Applied, ApplyOptions, apply, rollback
from afs._blackboard import (
    Blackboard,
    Conditions,
    Entries,
    derive_engine_profile,
    fingerprint,
    get_benchmarks_for_engine,
    load_blackboard,
    tags_for,
)
from afs._check import Check, CheckedStatement, Step, check
from afs._decide import Contender, Decision, Scorer, Standing, decide
from afs._emit import Migration, emit
from afs._entry import CheckReport, Entry, ImportReport, Problem, Profile, QueryDiff, RunDiff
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
from afs._forks import ForkInfo, ForkList, PitrValidation, clean_forks, list_forks, validate_pitr
from afs._ideas import Evidence, Proposer, Trial, TunedStatement
from afs._models import LlmClient, Model, Prompt
from afs._optimize import Optimization, optimize
from afs._progress import Event, Phase
from afs._recommend import (
    analyze_tradeoffs,
    build_recommendations,
    calculate_costs,
    collect_workload,
    detect_patterns,
    estimate_change,
    recommend,
    synthesis_prompt,
)
from afs._recommendation import (
    CostAnalysis,
    Costs,
    DetectedPattern,
    Detection,
    FinalRecommendation,
    PrioritizedRecommendation,
    RecommendationResult,
)
from afs._record import Record
from afs._replay import Replay, ReplayedAttempt
from afs._report import report
from afs._snapshot import Snapshot, snapshot
from afs._target import TargetOptions
from afs._tune import Tuning, tune
from afs._verify import Verification, verify

__all__ = [
    "AfsError",
    "Applied",
    "ApplyOptions",
    "Blackboard",
    "BlackboardWarning",
    "Check",
    "CheckReport",
    "CheckedStatement",
    "Conditions",
    "ConnectionFailedError",
    "Contender",
    "CostAnalysis",
    "Costs",
    "DatabaseError",
    "Decision",
    "DetectedPattern",
    "Detection",
    "Entries",
    "Entry",
    "Event",
    "Evidence",
    "ExtensionError",
    "FileError",
    "FinalRecommendation",
    "ForkError",
    "ForkInfo",
    "ForkList",
    "ImportReport",
    "InputError",
    "LlmClient",
    "Migration",
    "Model",
    "Optimization",
    "Phase",
    "PitrValidation",
    "PrioritizedRecommendation",
    "Problem",
    "Profile",
    "Prompt",
    "Proposer",
    "QueryDiff",
    "RecommendationResult",
    "Record",
    "RefusedError",
    "Replay",
    "ReplayedAttempt",
    "RunDiff",
    "SchemaVersionError",
    "Scorer",
    "Snapshot",
    "Standing",
    "StatementTimeoutError",
    "Step",
    "TargetOptions",
    "Trial",
    "TunedStatement",
    "Tuning",
    "UnsupportedError",
    "Verification",
    "__version__",
    "aio",
    "analyze_tradeoffs",
    "apply",
    "build_recommendations",
    "calculate_costs",
    "check",
    "clean_forks",
    "collect_workload",
    "decide",
    "derive_engine_profile",
    "detect_patterns",
    "emit",
    "estimate_change",
    "fingerprint",
    "get_benchmarks_for_engine",
    "list_forks",
    "load_blackboard",
    "optimize",
    "recommend",
    "report",
    "rollback",
    "snapshot",
    "synthesis_prompt",
    "tags_for",
    "tune",
    "validate_pitr",
    "verify",
]
