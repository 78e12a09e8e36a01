"""Exceptions. Each is also the built-in exception that a caller would think of catching."""


class AfsError(Exception):
    """Any failure of AFS."""

    hint: str | None = None
    """The next step, where one is known."""
    sqlstate: str | None = None
    """The server's five-character code, where it gave one."""


class InputError(AfsError, ValueError):
    """An option, a file or the SQL is at fault."""


class RefusedError(InputError):
    """A proposal or an action is outside what AFS allows."""


class SchemaVersionError(InputError):
    """A blackboard entry is of a later major schema than this release reads."""


class ConnectionFailedError(AfsError, ConnectionError):
    """The server could not be reached, turned the login down or went away."""


class DatabaseError(AfsError):
    """The server rejected a statement."""


class StatementTimeoutError(DatabaseError, TimeoutError):
    """A statement ran past its time limit."""


class ForkError(AfsError):
    """A fork could not be made or removed."""


class UnsupportedError(AfsError, NotImplementedError):
    """The engine or the fork provider lacks a capability."""


class FileError(AfsError, OSError):
    """A local file or program failed."""


class ExtensionError(AfsError):
    """A scorer of the caller's failed. What it raised is the `__cause__`."""


class BlackboardWarning(UserWarning):
    """Some lines could not be read, and were left out."""
