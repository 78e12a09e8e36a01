import asyncio
import threading

import pytest

import afs

SLEEPING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
FORKS = "SELECT count(*) FROM pg_database WHERE datname LIKE 'afs%'"


@pytest.fixture(scope="module")
def shop(database):
    return database("CREATE TABLE ride AS SELECT generate_series(1, 10) AS id")


def test_cancelling_ends_the_statement_and_deletes_the_fork(shop):
    async def cancel():
        run = asyncio.create_task(
            afs.aio.optimize("SELECT pg_sleep(50) FROM ride", shop.url, statement_timeout="1m")
        )
        while shop.psql(SLEEPING) == "0" and not run.done():
            await asyncio.sleep(0.05)
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        return shop.psql(SLEEPING), shop.psql(FORKS)

    assert asyncio.run(cancel()) == ("0", "0")


def test_results_errors_and_progress_reach_the_loop(shop):
    heard = []

    def listen(event):
        heard.append((event.phase, threading.current_thread()))

    good = afs.aio.optimize("SELECT id FROM ride", shop.url, kinds="none", progress=listen)

    async def both():
        return await asyncio.gather(
            good, afs.aio.optimize("SELECT di FROM ride", shop.url), return_exceptions=True
        )

    result, error = asyncio.run(both())
    assert (result.baseline.rows, error.sqlstate) == (10, "42703")
    assert list(dict.fromkeys(heard)) == [
        (phase, threading.main_thread()) for phase in ["reading", "forking", "baseline", "cleaning_up"]
    ]
