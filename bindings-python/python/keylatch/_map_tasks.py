"""`map_async`: the calling task coordinates, and each item runs in a task of its own."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ._batch import Batch, Job, Turn
from ._native import Pending
from ._owners import current_task
from ._tasks import on_asyncio


async def run(batch: Batch) -> list[Any]:
    await (_on_asyncio if on_asyncio() else _on_trio)(batch)
    return batch.results()


async def _coordinate(
    batch: Batch, jobs: deque[Job], nap: Callable[[float | None], Awaitable[None]]
) -> None:
    while batch.busy:
        try:
            while jobs:
                jobs.popleft()()
            patience = batch.advance()
            if batch.busy and not jobs:
                await nap(patience)
        except GeneratorExit as error:
            batch.stop(error)
            raise
        except BaseException as error:
            batch.stop(error)


async def _work(batch: Batch, index: int, grant: Pending) -> None:
    with Turn(batch, index, grant, current_task()) as turn:
        if turn.begin():
            value = batch.fn(batch.items[index])
            turn.succeed(await value if inspect.isawaitable(value) else value)


async def _on_asyncio(batch: Batch) -> None:
    loop = asyncio.get_running_loop()
    jobs: deque[Job] = deque()
    news = asyncio.Event()
    tasks = set()

    def receive(job: Job) -> None:
        jobs.append(job)
        news.set()

    def post(job: Job) -> None:
        if asyncio._get_running_loop() is loop:
            receive(job)
        else:
            with suppress(RuntimeError):  # The loop is closed; dropping a grant passes it on.
                loop.call_soon_threadsafe(receive, job)

    def start(index: int, grant: Pending) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            tasks.discard(task)
            if task.cancelled():  # From outside, before its first step.
                batch.stop(asyncio.CancelledError())
                post(lambda: batch.ended(index, None))

        task = loop.create_task(_work(batch, index, grant))
        tasks.add(task)
        task.add_done_callback(ended)

    async def nap(patience: float | None) -> None:
        news.clear()
        timer = None if patience is None else loop.call_later(patience, news.set)
        try:
            await news.wait()
        finally:
            if timer is not None:
                timer.cancel()

    batch.bind(post, start, current_task())
    await _coordinate(batch, jobs, nap)


async def _on_trio(batch: Batch) -> None:
    import trio

    token = trio.lowlevel.current_trio_token()
    jobs: deque[Job] = deque()
    sleepers = trio.lowlevel.ParkingLot()

    def post(job: Job) -> None:
        jobs.append(job)
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(sleepers.unpark)

    async def work(index: int, grant: Pending) -> None:
        with trio.CancelScope(shield=True):
            await _work(batch, index, grant)

    async def nap(patience: float | None) -> None:
        with trio.move_on_after(math.inf if patience is None else patience, shield=batch.stopped):
            await sleepers.park()

    async with trio.open_nursery() as nursery:
        batch.bind(post, lambda *item: nursery.start_soon(work, *item), current_task())
        await _coordinate(batch, jobs, nap)
