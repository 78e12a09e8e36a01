"""What passes between a run and its caller while it works."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal

Phase = Literal[
    "reading",
    "forking",
    "baseline",
    "proposing",
    "measuring",
    "verifying",
    "applying",
    "undoing",
    "cleaning_up",
]


class Event(str):
    """A few words on what a run is doing. They may change between releases, and `phase` does not."""

    phase: Phase

    def __new__(cls, message: str, phase: Phase) -> "Event":
        event = super().__new__(cls, message)
        event.phase = phase
        return event

    def __reduce__(self) -> tuple[type["Event"], tuple[str, Phase]]:
        return Event, (str(self), self.phase)


Listener = Callable[[Event], object]

cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)
"""Set for a call that another thread may cancel."""


class Cancelled(BaseException):
    """Ends such a call, as `KeyboardInterrupt` would."""


def check_cancelled() -> None:
    """The native module calls this while it waits."""
    if (flag := cancellation.get()) and flag.is_set():
        raise Cancelled
