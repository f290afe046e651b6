"""Waiting on trio, with no thread and no polling."""

from __future__ import annotations

import math
from contextlib import suppress

import trio

from ._native import Guard, Pending, Request, queue, try_as_task


async def hold(request: Request, task: int, scoped: bool) -> Guard:
    # Trio expects every await to be a point where a task can be cancelled and others can run.
    await trio.lowlevel.checkpoint_if_cancelled()
    granted = trio.Event()
    token = trio.lowlevel.current_trio_token()
    grants: list[Pending] = []

    def wake(grant: Pending) -> None:
        grants.append(grant)
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(granted.set)

    if (guard := try_as_task(request, task, scoped)) is not None:
        await trio.lowlevel.cancel_shielded_checkpoint()
        return guard

    pending = queue(request, wake, task, scoped)
    try:
        timeout, warn_after = pending.timeout, pending.warn_after
        with trio.move_on_after(math.inf if timeout is None else timeout):
            if not pending.granted:
                with trio.move_on_after(math.inf if warn_after is None else warn_after):
                    await granted.wait()
            if not pending.granted:
                await trio.lowlevel.checkpoint_if_cancelled()
                pending.warn()
                await granted.wait()
        await trio.lowlevel.checkpoint_if_cancelled()
        if not pending.granted:
            raise pending.timeout_error()
        return pending.collect(request, task)
    finally:
        pending.abandon()
