"""Keys from parts, and the means to find the cause of a hang."""

import json
import sys
import uuid
from pathlib import Path

import keylatch
import pytest

KEYS = json.loads((Path(__file__).parents[2] / "tests/scenarios/keys.json").read_text("utf-8"))


def test_key_gives_what_every_language_gives():
    assert [keylatch.key(*case["parts"]) for case in KEYS] == [case["key"] for case in KEYS]
    assert keylatch.key(uuid.UUID(int=1)) == "00000000-0000-0000-0000-000000000001"
    for bad in (), (None,), (1.5,), (True,), (b"a",):
        with pytest.raises(TypeError):
            keylatch.key(*bad)


def test_call_sites_reach_snapshots_warnings_and_errors():
    events = []
    locks = keylatch.Locks(call_sites=True, warn_after=0, on_event=events.append)
    here = f"{__file__}:{sys._getframe().f_lineno + 1}"
    with locks.lock("k", label="first"):
        [entry] = json.loads(json.dumps(locks.snapshot().to_json()))
        assert (entry["key"], entry["holders"][0]["call_site"], entry["waiters"]) == ("k", here, [])
        for options, error in (
            ({}, keylatch.DeadlockError),
            ({"timeout": 0.05}, keylatch.LockTimeoutError),
        ):
            with pytest.raises(error) as raised:
                locks.acquire("k", **options)
            assert repr(here)[1:-1] in str(raised.value)
    assert [event.type for event in events][-4:] == ["waiting", "slow", "gave_up", "released"]
    assert repr(here)[1:-1] in events[-3].message
    assert (events[-1].keys, events[-1].label) == (("k",), "first")


@pytest.mark.parametrize(("setting", "site"), [("1", "<string>:9"), ("", "None")])
def test_call_sites_can_be_switched_on_from_outside(script, monkeypatch, setting, site):
    monkeypatch.setenv("KEYLATCH_CALL_SITES", setting)
    assert script('\nwith locks.lock("k"): print(locks.snapshot()[0].holders[0].call_site)') == [
        site
    ]


def test_a_listener_that_fails_leaves_the_lock_working(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", reported.append)
    locks = keylatch.Locks(on_event=lambda event: 1 / 0)
    with locks.lock("k"):
        pass
    assert (len(reported), locks.snapshot()) == (2, [])
