"""`afs mcp`, through the official Python client."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path

import duckdb
import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

import afs

RIDES = """
CREATE TABLE ride AS SELECT g AS id, g % 5000 AS dock, 'private' || g AS rider FROM generate_series(1, 100000) g;
ANALYZE
"""
BY_DOCK = "SELECT rider FROM ride WHERE dock = 7"
FORKS = "SELECT count(*) FROM pg_database WHERE datname LIKE 'afs%'"


@pytest.fixture(scope="module")
def rides(database):
    return database(RIDES)


@contextlib.asynccontextmanager
async def connected(db):
    program = str(Path(sys.executable).with_name("afs"))
    server = StdioServerParameters(
        command=program, args=["mcp", "--db", db], cwd=Path.cwd(), env=dict(os.environ)
    )
    async with stdio_client(server, sys.__stderr__) as streams, ClientSession(*streams) as session:
        await session.initialize()
        yield session


async def call(session, tool, progress=None, **arguments):
    text = (await session.call_tool(tool, arguments, progress_callback=progress)).content[0].text
    assert "private" not in text
    return json.loads(text) if text.startswith("{") else text


def test_a_client_lists_the_tools_and_uses_each(rides):
    steps = []

    async def on_step(count, total, message):
        steps.append(message)

    async def use():
        async with connected(rides.url) as session:
            names = [tool.name for tool in (await session.list_tools()).tools]
            assert names == [
                "optimize",
                "verify",
                "tune",
                "check",
                "snapshot",
                "recommend",
                "search_blackboard",
            ]

            result = await call(session, "optimize", on_step, sql=BY_DOCK, kinds="index")
            assert "ride (dock" in result["winner"]["setup"][0]
            assert any(step.startswith("Trying") for step in steps)
            wins = await call(session, "search_blackboard", tag="winner")
            assert wins["entries"][0]["setup"] == result["winner"]["setup"]

            result = await call(session, "verify", original=BY_DOCK, rewrite=BY_DOCK.replace("=", "<="))
            assert result["verdict"] == "different"
            result = await call(session, "tune", statements=[BY_DOCK], kinds="index")
            assert "ride (dock" in result["setup"][0]
            result = await call(session, "check", migration="DROP TABLE ride", statements=[BY_DOCK])
            assert (result["verdict"], result["statements"][0]["status"]) == ("regression", "failed")
            refusal = await call(session, "check", migration="SELECT rider::int FROM ride")
            assert "22P02" in refusal
            assert '"' not in refusal
            result = await call(session, "snapshot", statements=[BY_DOCK])
            assert afs.Snapshot.read(result["saved_to"]).statements[0].id == "s1"
            assert "pg_stat_statements" in await call(session, "recommend")

            assert "unknown field `db`" in await call(session, "optimize", sql=BY_DOCK, db="other")
            assert "not allowed" in await call(session, "optimize", sql="SELECT pg_reload_conf()")
            assert "22P02" in await call(session, "optimize", sql="SELECT rider::int FROM ride")

    asyncio.run(use())
    assert rides.psql("SELECT count(*) FROM pg_indexes WHERE tablename = 'ride'") == "0"


async def start_endless_call(session):
    measuring = asyncio.Event()

    async def on_step(count, total, message):
        if message.startswith("Measuring"):
            measuring.set()

    endless = call(session, "optimize", on_step, sql="SELECT pg_sleep(900)", time_budget_seconds=9000)
    running = asyncio.create_task(endless)
    await asyncio.wait_for(measuring.wait(), 120)
    return running


def test_a_cancelled_call_leaves_no_fork_and_the_server_goes_on(rides):
    async def use():
        async with connected(rides.url) as session:
            running = await start_endless_call(session)
            assert rides.psql(FORKS) == "1"
            running.cancel()
            # Calls take turns, so this one answers once the first has let go.
            assert await asyncio.wait_for(call(session, "search_blackboard"), 120) == {"entries": []}
            assert rides.psql(FORKS) == "0"

    asyncio.run(use())


def test_a_client_that_leaves_during_a_call_leaves_no_fork(rides):
    async def use():
        async with connected(rides.url) as session:
            await start_endless_call(session)
            assert rides.psql(FORKS) == "1"

    asyncio.run(use())
    assert rides.psql(FORKS) == "0"


def test_a_client_works_on_a_duckdb_file_and_sees_none_of_its_values():
    with duckdb.connect("rides.duckdb") as connection:
        connection.execute(
            "CREATE TABLE ride AS SELECT range % 50 AS dock, 'private' || range AS rider FROM range(200000)"
        )
    before = Path("rides.duckdb").read_bytes()
    slow = "SELECT count(*) AS n FROM ride WHERE md5(md5(dock::text)) IS NOT NULL"
    right, wrong = "SELECT count(dock) AS n FROM ride", "SELECT count(*) AS n FROM ride"

    async def use():
        async with connected("rides.duckdb") as session:
            ideas = [{"query": wrong}, {"query": right}, {"setup": ["COPY ride TO 'ride.csv'"]}]
            result = await call(session, "optimize", sql=slow, kinds="none", proposals=ideas)
            assert result["winner"]["query"] == right
            wins = await call(session, "search_blackboard", tag="winner")
            assert len(wins["entries"]) == 1
            assert (await call(session, "verify", original=slow, rewrite=wrong))["verdict"] == "different"
            assert "22000" in await call(session, "optimize", sql="SELECT rider::int FROM ride")
            tuned = await call(session, "tune", statements=[slow])
            assert tuned["speedup"] > tuned["setup_speedup"] == 1

    asyncio.run(use())
    assert Path("rides.duckdb").read_bytes() == before
    assert sorted(path.name for path in Path.cwd().iterdir()) == [".afs", "rides.duckdb"]
