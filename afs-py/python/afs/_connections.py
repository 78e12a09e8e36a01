"""Databases as psycopg, SQLAlchemy and Django hold them. AFS opens connections of its own with the same login."""

import asyncio
import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, NamedTuple, Protocol

from afs._errors import InputError
from afs._record import StrPath, comes_from


class _HasCursor(Protocol):
    def cursor(self, *args: Any, **kwargs: Any) -> Any: ...


class _HasUrl(Protocol):
    @property
    def url(self) -> Any: ...


class _HasInfo(Protocol):
    @property
    def info(self) -> Any: ...


class _Url(Protocol):
    def render_as_string(self, hide_password: bool = ...) -> str: ...


Db = StrPath | _HasCursor | _HasUrl | _HasInfo | _Url
"""A URL, a key=value string or a file; a psycopg or Django connection; or a SQLAlchemy engine, session or URL."""

# libpq has more, which tune its own client or are not for AFS to pass on.
_KEYWORDS = """host hostaddr port dbname user password passfile service options connect_timeout target_session_attrs
    sslmode sslrootcert sslcrl sslcrldir sslcert sslkey channel_binding require_auth requirepeer gssencmode"""
# What a connection has set that changes which rows a statement sees, or its plan. Custom settings are not listed, so
# those are looked for in policies and their functions.
_SESSION = """SELECT (SELECT json_object_agg(name, current_setting(name)) FROM (
        SELECT name FROM pg_settings WHERE source IN ({sources})
            AND (category ~ '^Query Tuning' OR name IN ('search_path', 'TimeZone', 'DateStyle', 'work_mem'))
        UNION SELECT lower(found[1]) FROM (
            SELECT concat(qual, with_check) FROM pg_policies
            UNION ALL SELECT pg_get_functiondef(pg_proc.oid) FROM pg_proc JOIN pg_depend ON refobjid = pg_proc.oid
            WHERE classid = 'pg_policy'::regclass AND refclassid = 'pg_proc'::regclass AND prokind = 'f'
        ) AS texts (body), regexp_matches(body, 'current_setting[[:space:](]+''([^'']+[.][^'']+)''', 'gi') AS found
    ) AS names WHERE current_setting(name, true) <> '')::text AS settings, current_user::text AS role /* afs */"""
_SET_SINCE_LOGIN = _SESSION.format(sources="'session'")
# Other drivers do not tell which options they logged in with.
_SET_AT_ALL = _SESSION.format(sources="'session', 'client'")
_IDLE, _IN_TRANSACTION = 0, 2


class Source(NamedTuple):
    address: str | None
    role: str | None = None
    settings: Mapping[str, str] = {}


def source(db: Any, what: str = "db") -> Source:
    """Where a database is, and what its connection has set."""
    if isinstance(db, Source):
        return db
    if isinstance(db, str | os.PathLike | None):
        return Source(None if db is None else os.fspath(db))
    if comes_from(db, "psycopg", "psycopg2") and hasattr(db, "info"):
        return _of_psycopg(db)
    if comes_from(db, "sqlalchemy") and any(
        hasattr(db, name) for name in ("drivername", "engine", "url", "get_bind")
    ):
        return _of_sqlalchemy(db)
    if comes_from(db, "django") and getattr(db, "vendor", None) == "postgresql":
        return _of_django(db)
    # The object itself is not shown: it may hold a password.
    raise InputError(
        f"{what} must be a URL or a key=value string, a file's path, a psycopg or Django connection, or a"
        f" SQLAlchemy engine or URL, not a {type(db).__name__}"
    )


def is_async(db: object) -> bool:
    """Whether it is a connection that only its event loop's thread may use."""
    return comes_from(db, "psycopg") and hasattr(db, "__aenter__") and hasattr(db, "pgconn")


def database_of(sql: Any) -> Any:
    """The connection that a Django queryset would run on, where that is PostgreSQL's."""
    if not comes_from(sql, "django.db"):
        return None
    from django.db import connections

    return connections[sql.db] if connections[sql.db].vendor == "postgresql" else None


def _conninfo(given: Mapping[str, object]) -> str:
    values = {key: str(given[key]) for key in _KEYWORDS.split() if given.get(key)}
    escaped = {key: value.replace("\\", "\\\\").replace("'", "\\'") for key, value in values.items()}
    return " ".join(f"{key}='{value}'" for key, value in escaped.items())


def _of_psycopg(connection: Any) -> Source:
    if connection.closed:
        raise InputError("the connection is closed")
    info = connection.info
    given = info.get_parameters() if hasattr(info, "get_parameters") else info.dsn_parameters
    # Of several hosts, the one that it reached.
    reached = {
        name: getattr(info, name, None) for name in ("host", "hostaddr", "port", "dbname", "user", "password")
    }
    address, status = _conninfo({**given, **reached}), info.transaction_status
    if status not in (_IDLE, _IN_TRANSACTION):
        raise InputError(
            "the connection is busy or its transaction has failed, so it cannot say what it has set"
        )
    return _with_session(address, info.user, *_session(connection, status))


def _with_session(address: str, login: str | None, settings: str | None, role: str) -> Source:
    return Source(address, None if role == login else role, json.loads(settings or "{}"))


def _session(connection: Any, status: int) -> Any:
    if is_async(connection):
        result = connection.pgconn.exec_(_SET_SINCE_LOGIN.encode())
        return [(result.get_value(0, at) or b"").decode(connection.info.encoding) for at in (0, 1)]
    try:
        with connection.cursor() as cursor:
            cursor.execute(_SET_SINCE_LOGIN)
            row = cursor.fetchone()
    finally:
        if status == _IDLE and not connection.autocommit:
            connection.rollback()
    return row.values() if isinstance(row, Mapping) else row


def _of_sqlalchemy(db: Any) -> Source:
    bound = db.get_bind() if hasattr(db, "get_bind") else db
    engine = getattr(bound, "engine", bound)
    url = getattr(engine, "url", engine)
    if url.get_backend_name() == "duckdb":
        return Source(f"duckdb:{url.database or ''}")
    if url.get_backend_name() != "postgresql":
        raise InputError(f"AFS works on PostgreSQL and DuckDB, and this database is {url.get_backend_name()}")
    if engine is url:
        return Source(_address(url))
    is_plain_psycopg = not engine.dialect.is_async and engine.driver.startswith("psycopg")
    if hasattr(type(db), "connection"):
        if not is_plain_psycopg:
            raise InputError(
                "what this connection has set cannot be read; give its engine, with role= and settings="
            )
        live = db.connection() if callable(db.connection) else db
        return _of_psycopg(live.connection.driver_connection)
    # Only a connection knows the engine's `connect_args`, and what its listeners set. Where none can be made, AFS
    # meets the same failure, and says what to do about it.
    with suppress(Exception):
        if not is_plain_psycopg:
            return _with_session(_address(url), url.username, *_new_session(engine))
        with engine.connect() as opened:
            return _of_psycopg(opened.connection.driver_connection)
    return Source(_address(url))


def _new_session(engine: Any) -> Any:
    """Through a pool of its own, since an asynchronous driver's connections belong to one event loop."""

    def read() -> Any:
        pool = engine.pool.recreate()
        try:
            with closing(pool.connect()) as connection:
                cursor = connection.cursor()
                cursor.execute(_SET_AT_ALL)
                return cursor.fetchone()
        finally:
            pool.dispose()

    if not engine.dialect.is_async:
        return read()
    from sqlalchemy.util import greenlet_spawn

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, greenlet_spawn(read)).result()


def _address(url: Any) -> str:
    named = url.translate_connect_args(username="user", database="dbname")
    given = {**named, "sslmode": url.query.get("ssl"), **url.query}
    if isinstance(given.get("host"), tuple):
        places = [host.partition(":") for host in given["host"]]
        given["host"] = ",".join(host for host, _, _ in places)
        given["port"] = ",".join(port or "5432" for _, _, port in places)
    return _conninfo(given)


def _of_django(connection: Any) -> Source:
    with suppress(Exception):
        connection.ensure_connection()
    if connection.connection:
        return _of_psycopg(connection.connection)
    return Source(_conninfo(connection.get_connection_params()))
