"""The scenarios that every language runs."""

import asyncio
import json
from pathlib import Path

import keylatch
import pytest

SCENARIOS = json.loads((Path(__file__).parents[2] / "tests/scenarios/scenarios.json").read_text())
FAILURES = {
    keylatch.LockTimeoutError: "timeout",
    keylatch.QueueFullError: "queueFull",
    ValueError: "invalid",
}


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_scenario(scenario, loop):
    loop.run_until_complete(play(scenario))


def with_sorted_holders(table):
    """In a store, readers that are let in together get their grants in any order."""
    rows = {key: row.split("|") for key, row in table.items()}
    return {key: (sorted(holders.split()), waiters) for key, (holders, waiters) in rows.items()}


async def play(scenario, shared_table=None):
    locks = shared_table or keylatch.Locks(max_waiters=scenario.get("maxWaiters"))
    requests = {}

    def labels():
        return [
            claim.label for entry in locks.snapshot() for claim in entry.holders + entry.waiters
        ]

    async def try_acquire(keys, **options):
        return locks.try_acquire(keys, **options)

    for step in scenario["steps"]:
        if name := step.get("request", step.get("try")):
            options = {option: step[option] for option in ("shared", "limit") if option in step}
            if "timeoutMs" in step:
                options["timeout"] = step["timeoutMs"] / 1000
            ask = locks.acquire_async if "request" in step else try_acquire
            task = requests[name] = asyncio.create_task(ask(step["keys"], label=name, **options))
            await asyncio.sleep(0)
            # A backend answers in its own time.
            if shared_table and ("fails" in step or "try" in step):
                await asyncio.wait([task])
            while shared_table and not task.done() and name not in labels():
                await asyncio.sleep(0)
            if "fails" in step:
                error = task.exception()
                failure = FAILURES[type(error)] if error else task.result() or "busy"
                assert failure == step["fails"]
        if "release" in step:
            (await requests[step["release"]]).release()
        if "cancel" in step:
            requests[step["cancel"]].cancel()
            with pytest.raises(asyncio.CancelledError):
                await requests[step["cancel"]]
        if "timesOut" in step:
            with pytest.raises(keylatch.LockTimeoutError):
                await requests[step["timesOut"]]
        if "expect" in step:
            table = {}
            for entry in locks.snapshot():
                holders = [holder.label for holder in entry.holders]
                waiters = [waiter.label for waiter in entry.waiters]
                table[entry.key] = " ".join([*holders, "|", *waiters])
                for holder in holders:
                    assert entry.key in (await requests[holder]).keys
                assert not any(requests[waiter].done() for waiter in waiters)
                assert locks.locked(entry.key) == bool(holders)
            if shared_table:
                assert with_sorted_holders(table) == with_sorted_holders(step["expect"])
            else:
                assert table == step["expect"]
    assert locks.snapshot() == []
