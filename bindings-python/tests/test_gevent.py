"""Each runs in a process of its own, because importing gevent changes the interpreter."""

import sysconfig

import pytest

pytestmark = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="gevent needs the GIL"
)

PATCHED = "from gevent import monkey; monkey.patch_all()\n"
TABLES = ["keylatch.Locks()", "keylatch.Locks.in_directory(folder)"]


@pytest.fixture(params=["", PATCHED], ids=["plain", "patched"])
def greenlets(request, script, tmp_path):
    def run(code, table=TABLES[0]):
        prelude = f"import gevent, keylatch\nfolder = {str(tmp_path)!r}\nlocks = {table}\n"
        return script(code, request.param + prelude)

    return run


@pytest.mark.parametrize("table", TABLES)
def test_greenlets_take_turns(greenlets, table):
    code = """
    def job(enter):
        with enter("k"):
            inside.append(1)
            gevent.idle()
            print(len(inside))
            inside.pop()
    inside = []
    for enter in (locks.lock, lambda key: locks.lock(key, reentrant=True), locks.acquire):
        gevent.joinall([gevent.spawn(job, enter) for _ in range(3)], raise_error=True)
    """
    assert greenlets(code, table) == ["1"] * 9


def test_the_greenlet_is_the_owner(greenlets):
    code = """
    def job():
        with locks.lock("k"), locks.lock("k", reentrant=True):
            try:
                locks.acquire("k")
            except keylatch.DeadlockError as error:
                print("greenlet" in str(error))
    gevent.spawn(job).get()
    """
    assert greenlets(code) == ["True"]


def test_a_killed_or_timed_out_wait_leaves_no_trace(greenlets):
    code = """
    with locks.lock("k"):
        waiter = gevent.spawn(locks.acquire, "k")
        gevent.idle()
        print(len(locks.snapshot()[0].waiters))
        waiter.kill()
        with gevent.Timeout(0.001, False):
            locks.acquire("k", timeout=60)
    print(locks.snapshot() == [])
    print(locks.map(lambda n: gevent.idle() or n, range(3), key=str) == [0, 1, 2])
    """
    assert greenlets(code) == ["1", "True", "True"]
