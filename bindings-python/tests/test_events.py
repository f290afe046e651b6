import logging
import sys
import threading

import keylatch
import pytest


@pytest.fixture
def listen():
    """Calls a function with every record, at debug level."""
    logger = logging.getLogger("keylatch")

    def listen(function):
        logger.setLevel(logging.DEBUG)
        logger.addFilter(function)

    yield listen
    logger.filters.clear()
    logger.setLevel(logging.NOTSET)


def test_debug_level_shows_every_step_and_can_change_at_any_time(locks, caplog):
    locks.acquire("unseen").release()
    times_out = pytest.raises(keylatch.LockTimeoutError)
    with caplog.at_level(logging.DEBUG), locks.lock("100%s\n", label="deploy"), times_out:
        locks.acquire("100%s\n", timeout=0.01)
    locks.acquire("unseen").release()
    assert [(r.event, r.keys, r.label) for r in caplog.records] == [
        ("acquired", ("100%s\n",), "deploy"),
        ("waiting", ("100%s\n",), None),
        ("gave_up", ("100%s\n",), None),
        ("released", ("100%s\n",), "deploy"),
    ]
    assert caplog.messages[0] == "acquired '100%s\\n' as 'deploy' after 0.000 s"
    assert caplog.records[3].duration >= caplog.records[2].duration >= 0.01


def test_debugging_follows_logging_disable_and_a_parents_level(locks, caplog):
    def logged():
        caplog.clear()
        for _ in range(2):
            with locks.lock("k"):
                pass
        return len(caplog.records)

    assert logged() == 0
    caplog.set_level(logging.DEBUG)
    assert logged() == 4
    logging.disable(logging.INFO)
    assert logged() == 0
    logging.disable(logging.NOTSET)
    assert logged() == 4


@pytest.mark.parametrize(("warn_after", "warnings"), [(0.005, 1), (None, 0)])
def test_a_long_wait_warns_once_and_names_the_holder(caplog, warn_after, warnings):
    locks = keylatch.Locks(warn_after=warn_after)
    with locks.acquire("k", label="50%d"), pytest.raises(keylatch.LockTimeoutError):
        locks.acquire("k", timeout=0.2)
    assert ["held by '50%d'" in message for message in caplog.messages] == [True] * warnings


def test_a_listener_that_throws_or_takes_the_same_key_harms_nothing(locks, listen, monkeypatch):
    failures, seen = [], []
    monkeypatch.setattr(sys, "unraisablehook", lambda failure: failures.append(failure.exc_type))

    def listener(record):
        with locks.lock("k"):
            seen.append(record.event)
        raise ZeroDivisionError

    listen(listener)
    guard = locks.acquire("k")
    assert locks.snapshot()[0].holders[0].owner is None
    guard.release()
    assert (seen, failures) == (["released"], [keylatch.DeadlockError, ZeroDivisionError])


def test_what_a_listener_holds_during_a_wait_is_no_false_alarm(locks, listen, spawn, queued):
    logging_now = threading.Event()

    def listener(record):
        if (record.event, record.keys) == ("waiting", ("k",)):
            with locks.lock("log"):
                logging_now.set()
                queued(locks, 2)

    listen(listener)
    with locks.lock("k"):
        other = spawn(lambda: locks.acquire("k").release())
        logging_now.wait()
        locks.acquire("log").release()
    other.result()


def test_an_interrupt_inside_a_listener_holds_nothing(locks, listen):
    def listener(record):
        raise KeyboardInterrupt

    listen(listener)
    with pytest.raises(KeyboardInterrupt):
        locks.acquire("k")
