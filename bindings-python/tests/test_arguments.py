import copy
import enum
import math
import pickle

import keylatch
import pytest


@pytest.mark.parametrize(
    ("keys", "options", "error", "names"),
    [
        (None, {}, TypeError, "key"),
        (7, {}, TypeError, "key"),
        (b"", {}, TypeError, "key"),
        ({}, {}, TypeError, "key"),
        (["a", None], {}, TypeError, "key"),
        (["a", ["b"]], {}, TypeError, "key"),
        pytest.param("é" * 32769, {}, ValueError, "key", id="long"),
        pytest.param(["a", "x" * 65537], {}, ValueError, "key", id="one long"),
        ([str(n) for n in range(4097)], {}, ValueError, "keys"),
        ("a", {"limit": 0}, ValueError, "limit"),
        ("a", {"limit": -1}, ValueError, "limit"),
        ("a", {"limit": 1.5}, TypeError, "limit"),
        ("a", {"limit": True}, TypeError, "limit"),
        ("a", {"limit": 1, "shared": True}, ValueError, "shared and limit"),
        ("a", {"shared": "no"}, TypeError, "shared"),
        ("a", {"timeout": -1}, ValueError, "timeout"),
        ("a", {"timeout": -(10**400)}, ValueError, "timeout"),
        ("a", {"timeout": math.nan}, ValueError, "timeout"),
        ("a", {"timeout": "1"}, TypeError, "timeout"),
        ("a", {"label": 1}, TypeError, "label"),
        ("a", {"reentrant": 1}, TypeError, "reentrant"),
        ("a", {"timout": 1}, TypeError, "timout"),
    ],
)
def test_bad_input_is_named_and_holds_nothing(locks, keys, options, error, names):
    for form in (locks.lock, locks.acquire, locks.synchronized):
        with pytest.raises(error, match=names):
            form(keys, **options)
    with pytest.raises(error, match=names):
        locks.acquire_async(keys, **options).send(None)


@pytest.mark.parametrize(
    "settings", [{"max_waiters": -1}, {"warn_after": -1}, {"detect_deadlocks": 0}, {"size": 1}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        keylatch.Locks(**settings)


def test_the_limits_themselves_are_allowed(locks):
    with locks.lock("x" * 65536), locks.lock(map(str, range(4096)), limit=10**30):
        assert len(locks.snapshot()) == 4097


@pytest.mark.parametrize("timeout", [math.inf, 1e300, 10**400, 2**32])
def test_a_huge_timeout_is_a_long_wait(locks, spawn, queued, timeout):
    with locks.lock("k"):
        waiter = spawn(locks.acquire, "k", timeout=timeout)
        queued(locks)
    waiter.result().release()


def test_every_string_is_its_own_key_and_comes_back_unchanged(locks):
    keys = ["\ud800", "\ud801", "\ufffd", "\ud83d\ude00", "\U0001f600", "?", "", "\0"]
    guards = [locks.try_acquire(key, label=key) for key in keys]
    assert [guard.keys for guard in guards] == [(key,) for key in keys]
    assert {(e.key, e.holders[0].label) for e in locks.snapshot()} == {(k, k) for k in keys}
    str(locks.snapshot()).encode()
    for guard in guards:
        guard.release()


def test_a_request_keeps_the_keys_it_was_given(locks):
    keys = ["b", "a", "b"]
    request = locks.lock(keys)
    keys.clear()
    with request as guard:
        assert guard.keys == ("b", "a")


def test_mutex_kv_compares_text_and_refuses_a_stray_unlock():
    class Group(str, enum.Enum):
        WEB = "sg-1"

    kv = keylatch.MutexKV()
    kv.lock(Group.WEB)
    kv.unlock("sg-1")
    with pytest.raises(keylatch.NotLockedError, match="'sg-1'") as caught:
        kv.unlock("sg-1")
    assert (caught.value.code, caught.value.keys) == ("KEYLATCH_NOT_LOCKED", ("sg-1",))
    with pytest.raises(TypeError, match="key"):
        kv.lock(["a"])


def test_a_name_is_one_table():
    locks = keylatch.Locks.named("arguments", max_waiters=3)
    assert keylatch.Locks.named("arguments") is locks
    assert keylatch.Locks.named("arguments", max_waiters=3) is locks
    assert keylatch.Locks.named("Arguments") is not locks
    assert copy.deepcopy(locks) is locks
    with pytest.raises(TypeError, match=r"Locks\.default"):
        pickle.dumps(locks)
    with pytest.raises(ValueError, match="other settings"):
        keylatch.Locks.named("arguments", max_waiters=4)


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_a_private_table_cannot_be_copied(locks, duplicate):
    with pytest.raises(TypeError, match="would not exclude"):
        duplicate(locks)


def test_errors_cross_a_process_boundary(locks):
    with locks.lock("k", label="deploy"), pytest.raises(TimeoutError) as caught:
        locks.acquire("k", timeout=0)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error)) == (keylatch.LockTimeoutError, str(caught.value))
    assert (error.keys, error.holders[0].label) == (("k",), "deploy")
