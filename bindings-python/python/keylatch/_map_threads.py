"""`map`: the calling thread coordinates, and a pool of threads runs the items."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any

from ._batch import Batch, Job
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
    outcome = None
    try:
        if (guard := None if batch.stopped else grant.adopt(None)) is not None:
            with guard:
                batch.report_start(index)
                try:
                    value = batch.fn(batch.items[index])
                    outcome = refuse_coroutine(value, "use map_async"), False
                except BaseException as error:
                    batch.report_failure(error)
                    outcome = error, True
    finally:
        batch.report_end(index, outcome)
