"""The pipelines for `asyncio`. Each takes and returns what the function of its name in `afs` does.

Cancelling one cancels its statement and deletes its fork, and then raises `CancelledError`. `progress` is called
on the event loop.
"""

import asyncio
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from afs import _apply, _blackboard, _check, _emit, _forks, _optimize, _recommend, _snapshot, _tune, _verify
from afs._connections import is_async, source
from afs._progress import Event, Listener, cancellation

__all__ = [
    "apply",
    "check",
    "clean_forks",
    "collect_workload",
    "emit",
    "list_forks",
    "optimize",
    "recommend",
    "replay",
    "rollback",
    "snapshot",
    "tune",
    "validate_pitr",
    "verify",
]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _awaitable(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, Coroutine[Any, Any, _Result]]:
    @functools.wraps(call)
    async def run(*args: Any, **keywords: Any) -> _Result:
        loop, cancelled, context = asyncio.get_running_loop(), threading.Event(), contextvars.copy_context()
        context.run(cancellation.set, cancelled)
        if listener := keywords.get("progress"):
            keywords["progress"] = _on_loop(listener, loop)
        args = tuple(source(it) if is_async(it) else it for it in args)
        keywords = {name: source(it) if is_async(it) else it for name, it in keywords.items()}
        # A run takes minutes, and must not hold a thread of the pool that the loop resolves names with.
        thread = ThreadPoolExecutor(1, thread_name_prefix="afs")
        work = loop.run_in_executor(thread, context.run, functools.partial(call, *args, **keywords))
        thread.shutdown(wait=False)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            cancelled.set()
            await asyncio.shield(asyncio.gather(work, return_exceptions=True))
            raise

    return run


def _on_loop(listener: Listener, loop: asyncio.AbstractEventLoop) -> Listener:
    def send(event: Event) -> None:
        if inspect.iscoroutinefunction(listener):
            asyncio.run_coroutine_threadsafe(listener(event), loop)
        else:
            loop.call_soon_threadsafe(listener, event)

    return send


apply = _awaitable(_apply.apply)
check = _awaitable(_check.check)
clean_forks = _awaitable(_forks.clean_forks)
collect_workload = _awaitable(_recommend.collect_workload)
emit = _awaitable(_emit.emit)
list_forks = _awaitable(_forks.list_forks)
optimize = _awaitable(_optimize.optimize)
recommend = _awaitable(_recommend.recommend)
replay = _awaitable(_blackboard.Blackboard.replay)
rollback = _awaitable(_apply.rollback)
snapshot = _awaitable(_snapshot.snapshot)
tune = _awaitable(_tune.tune)
validate_pitr = _awaitable(_forks.validate_pitr)
verify = _awaitable(_verify.verify)
