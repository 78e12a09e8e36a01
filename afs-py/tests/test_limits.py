"""No argument ends the interpreter, and what is past a limit is refused before it is copied."""

import dataclasses
import os
import sys
import tracemalloc
from pathlib import Path

import pytest

import afs

TAKE_SQL = {
    "optimize": afs.optimize,
    "original": lambda sql: afs.verify(sql, "SELECT 1"),
    "rewrite": lambda sql: afs.verify("SELECT 1", sql),
    "schema": lambda sql: afs.verify("SELECT 1", "SELECT 1", schema=sql),
}
TAKE_DOCUMENTS = {
    "proposal": lambda value: afs.optimize("SELECT 1", proposals=[value]),
    "recommend": afs.recommend,
    "apply": afs.apply,
    "report": afs.report,
}
TAKE_OBJECTS = TAKE_DOCUMENTS | {
    "params": lambda value: afs.optimize("SELECT $1", params=[value]),
    "settings": lambda value: afs.optimize("SELECT 1", settings={"app.a": value}),
    "tune": lambda value: afs.tune({"a": value}),
    "append": lambda value: afs.Blackboard().append(value),
    "query": lambda value: afs.Blackboard().query(tag=[value]),
}


def each(calls):
    return pytest.mark.parametrize("call", calls.values(), ids=calls.keys())


@dataclasses.dataclass
class Holder:
    query: object


@pytest.fixture(scope="module")
def large():
    return "SELECT é".ljust(129 << 20)


def refuses_without_a_copy(call, value):
    tracemalloc.start()
    try:
        with pytest.raises(afs.InputError, match=r"over the limit of (8|128) MB"):
            call(value)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@each(TAKE_SQL | {"tune": afs.tune})
def test_a_large_statement_is_refused_without_a_copy(call, large):
    refuses_without_a_copy(call, large)


@each(TAKE_OBJECTS)
def test_large_text_inside_an_object_is_refused_without_a_copy(call, large):
    refuses_without_a_copy(call, {"query": large})
    refuses_without_a_copy(call, Holder(large))


@each(TAKE_DOCUMENTS)
def test_a_file_of_a_gigabyte_is_not_read(call):
    Path("big.json").touch()
    os.truncate("big.json", 1 << 30)
    refuses_without_a_copy(call, "big.json")


@each(TAKE_SQL)
def test_deep_sql_is_refused(call):
    for opening, closing in [("(", ")"), ("NOT ", ""), ("", " + 1")]:
        with pytest.raises(afs.InputError, match="nests deeper"):
            call("SELECT " + opening * 100_000 + "1" + closing * 100_000)


@each(TAKE_OBJECTS)
def test_a_deep_or_circular_object_is_refused_whatever_the_recursion_limit(call):
    deep, circular = {}, {}
    for _ in range(100_000):
        deep = {"a": [deep]}
    circular["a"] = [circular]
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000_000)
    try:
        for value in (deep, circular):
            with pytest.raises(afs.InputError, match="nests deeper than the limit of 500"):
                call(value)
    finally:
        sys.setrecursionlimit(limit)


def test_shared_items_count_each_time():
    shared = "x" * 100_000
    for _ in range(100):
        shared = [shared, shared]
    refuses_without_a_copy(afs.recommend, {"schema": shared})


@each(TAKE_SQL)
def test_half_a_surrogate_pair_is_bad_input(call):
    with pytest.raises(afs.InputError, match="surrogate"):
        call("SELECT '\ud800'")


@pytest.mark.parametrize("time", [float("nan"), float("inf"), -1, 1e300, "soon"])
def test_a_time_that_is_none_is_bad_input(time):
    with pytest.raises(afs.InputError, match="time_budget"):
        afs.optimize("SELECT 1", time_budget=time)
