"""What the interpreter may do to a lock at any moment: fork, interrupt, collect and exit."""

import gc
import sys
import weakref

import keylatch
import pytest

on_posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs fork or setitimer")


def test_nothing_that_locks_waits_warns_or_raises_imports_a_module(script):
    """A child that is forked while another thread imports would wait for that import for ever."""
    code = """
    import io, tempfile
    class Refuse:
        def find_spec(self, name, *_):
            print(name)
    def exercise(locks):
        with locks.lock("k", label="x"):
            for attempt in ({}, {"timeout": 0.01}, {"limit": 0}):
                try:
                    locks.acquire("k", **attempt)
                except (keylatch.KeylatchError, ValueError) as error:
                    str(error), str(locks.snapshot())
            waiter = threading.Thread(target=lambda: locks.acquire("k").release())
            waiter.start()
            while not locks.snapshot()[0].waiters:
                time.sleep(0)
        waiter.join()
        locks.map(str, "ab", key=str), list(locks.stream(str, "ab", key=str))
    with tempfile.TemporaryDirectory() as folder:
        sys.stderr = io.StringIO()
        sys.meta_path.insert(0, Refuse())
        exercise(keylatch.Locks(warn_after=0, call_sites=True))
        exercise(keylatch.Locks.in_directory(folder, warn_after=0))
        del sys.meta_path[0]
    print("done")
    """
    assert script(code) == ["done"]


@on_posix
def test_a_child_forked_during_the_first_contention_can_lock(script):
    code = """
    def spin():
        while True:
            with locks.lock("hot"):
                pass
    for _ in range(3):
        threading.Thread(target=spin, daemon=True).start()
    if not (child := os.fork()):
        signal.alarm(20)
        with locks.lock("other"):
            os._exit(0)
    print(os.waitpid(child, 0)[1], flush=True)
    # CPython 3.10 itself can crash if it shuts down under threads that run Python code.
    os._exit(0)
    """
    assert [script(code) for _ in range(5)] == [["0"]] * 5


def test_ctrl_c_at_any_call_of_a_map_raises_and_holds_nothing(script):
    code = """
    def interrupt_at(step):
        def trace(frame, event, _):
            nonlocal step
            counts = "keylatch" in frame.f_code.co_filename and event in ("call", "return")
            if counts and (step := step - 1) == 0:
                raise KeyboardInterrupt
            return trace
        return trace
    sys.unraisablehook = lambda _: None
    interrupted = 0
    for step in range(1, 300):
        sys.settrace(interrupt_at(step))
        try:
            locks.map(str, range(4), key=lambda n: str(n % 2))
        except KeyboardInterrupt:
            interrupted += 1
        sys.settrace(None)
        assert locks.snapshot() == [], step
    print(interrupted > 50)
    """
    assert script(code) == ["True"]


def test_daemon_threads_that_convert_arguments_do_not_abort_the_exit(script):
    code = """
    import fractions
    started = threading.Barrier(5)
    def spin(key):
        started.wait()
        while True:
            with locks.lock(key, timeout=fractions.Fraction(1, 2)):
                pass
    for key in "abcd":
        threading.Thread(target=spin, args=(key,), daemon=True).start()
    started.wait()
    """
    assert [script(code) for _ in range(5)] == [[]] * 5


def test_cycles_through_a_request_or_a_listener_are_collected():
    class Service(keylatch.Locks):
        pass

    box = []
    locks = Service(on_event=box.append)
    locks.request = locks.lock("k")
    box.append(locks)
    alive = weakref.ref(locks)
    del locks, box
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("kind", [keylatch.Guard, keylatch.Request])
def test_native_objects_cannot_be_made_empty(kind):
    with pytest.raises(TypeError):
        kind.__new__(kind)
