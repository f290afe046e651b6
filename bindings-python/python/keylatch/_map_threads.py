"""`map`: the calling thread coordinates, and a pool of threads runs the items."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any

from ._batch import Batch, Job, Turn
from ._native import Pending, interlude
from ._synchronized import refuse_coroutine


def run(batch: Batch) -> list[Any]:
    jobs: SimpleQueue[Job] = SimpleQueue()
    pool = ThreadPoolExecutor(batch.concurrency, thread_name_prefix="keylatch-map")

    def start(index: int, grant: Pending) -> None:
        grant.hand_over()
        pool.submit(copy_context().run, _work, batch, index, grant)

    def coordinate() -> None:
        try:
            while True:
                patience = batch.advance()
                if not batch.busy:
                    return
                try:
                    # Windows does not interrupt an endless wait for Ctrl-C.
                    job = jobs.get(timeout=1.0 if patience is None else min(patience, 1.0))
                except Empty:
                    continue
                job()
        except BaseException as error:
            batch.stop(error)

    batch.bind(jobs.put, start, None)
    with pool:
        interlude(coordinate)
    return batch.results()


def _work(batch: Batch, index: int, grant: Pending) -> None:
    with Turn(batch, index, grant, None) as turn:
        if turn.begin():
            turn.succeed(refuse_coroutine(batch.fn(batch.items[index]), "use map_async"))
