"""Signals, forks, shutdown and memory, each in an interpreter of its own."""

import os
import sysconfig

import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork or POSIX signals")


@posix
def test_ctrl_c_ends_a_wait_and_the_queue_moves_up(script):
    assert script("""
        def behind():
            queued(1)
            interrupt = lambda: (queued(2), os.kill(os.getpid(), signal.SIGINT))
            threading.Thread(target=interrupt).start()
            with locks.lock("k", shared=True):
                pass
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with locks.acquire("k", shared=True):
            thread = threading.Thread(target=behind)
            thread.start()
            try:
                locks.acquire("k")
            except KeyboardInterrupt:
                thread.join()
                print("interrupted")
        print(len(locks.snapshot()))
    """) == ["interrupted", "0"]


@posix
def test_signal_handlers_run_during_a_wait_and_may_lock(script):
    assert script("""
        guard = locks.acquire("k")
        def handler(*_):
            with locks.lock("other"):
                try:
                    locks.acquire("k")
                except keylatch.DeadlockError:
                    print("handled")
            guard.release()
        signal.signal(signal.SIGUSR1, handler)
        threading.Thread(target=lambda: (queued(), os.kill(os.getpid(), signal.SIGUSR1))).start()
        with locks.lock("k"):
            print("granted")
    """) == ["handled", "granted"]


@posix
def test_ctrl_c_stops_a_batch_after_its_running_items(script):
    assert script("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def work(item):
            queued()
            os.kill(os.getpid(), signal.SIGINT)
            while any(entry.waiters for entry in locks.snapshot()):
                time.sleep(0)
            print(item)
        with locks.acquire("b"):
            try:
                locks.map(work, ["a1", "a2", "b1"], key=lambda item: item[0])
            except KeyboardInterrupt:
                print("interrupted")
        print(len(locks.snapshot()))
    """) == ["a1", "interrupted", "0"]


def test_an_interrupt_while_a_task_is_being_woken_does_not_lose_the_grant(script):
    assert script("""
        import asyncio
        loop = asyncio.new_event_loop()
        guard = locks.acquire("k")
        task = loop.create_task(locks.acquire_async("k"))
        loop.run_until_complete(asyncio.sleep(0))
        def interrupt(*args):
            del loop.call_soon_threadsafe
            raise KeyboardInterrupt
        loop.call_soon_threadsafe = interrupt
        try:
            guard.release()
        except KeyboardInterrupt:
            print("interrupted")
        loop.run_until_complete(task).release()
        loop.close()
        print(len(locks.snapshot()))
    """) == ["interrupted", "0"]


@posix
def test_a_child_forked_from_a_busy_process_starts_clean(script):
    assert script("""
        stop = False
        def churn(rounds):
            for number in rounds:
                if stop:
                    return
                with locks.lock(["hot", str(number % 50)]):
                    pass
        def start(rounds):
            threads = [threading.Thread(target=churn, args=(rounds,)) for _ in range(4)]
            for thread in threads:
                thread.start()
            return threads
        threads = start(range(10**9))
        failures = 0
        for _ in range(30):
            with locks.lock("mine"):
                pid = os.fork()
                if pid == 0:
                    clean = locks.snapshot() == []
                    own = locks.acquire("mine")
                else:
                    failures += os.waitpid(pid, 0)[1] != 0 or not locks.locked("mine")
            if pid == 0:
                kept = locks.locked("mine")
                for thread in start(range(100)):
                    thread.join()
                os._exit(0 if clean and kept else 1)
        stop = True
        print(failures)
    """) == ["0"]


@posix
def test_a_forked_childs_tasks_do_not_pass_for_one_that_the_fork_left_behind(script):
    assert script("""
        import asyncio
        inside, forked = threading.Event(), threading.Event()
        async def mid_step():
            inside.set()
            forked.wait()
        async def jobs():
            busy = []
            async def one():
                async with locks.lock("k", reentrant=True):
                    busy.append(None)
                    await asyncio.sleep(0)
                    print(len(busy), flush=True)
                    busy.pop()
            await asyncio.gather(one(), one())
        def run(main):
            thread = threading.Thread(target=asyncio.run, args=(main(),))
            thread.start()
            return thread
        run(mid_step)
        inside.wait()
        if os.fork() == 0:
            # This thread gets the stack of the one that is gone, and with it the same ident.
            run(jobs).join()
            os._exit(0)
        forked.set()
        os.wait()
    """) == ["1", "1"]


def test_daemon_threads_at_shutdown_make_no_noise(script):
    for _ in range(5):
        assert script("""
            import asyncio
            def churn(timeout):
                while True:
                    try:
                        with locks.lock("hot" if timeout is None else "held", timeout=timeout):
                            pass
                    except TimeoutError:
                        pass
            class LocksLate:
                def __del__(self, locks=locks, write=os.write):
                    with locks.lock("late"):
                        write(1, b"late")
            late = LocksLate()
            guard = locks.acquire("held")
            for timeout in (None, None, 0.001, 0.001, 1000):
                threading.Thread(target=churn, args=(timeout,), daemon=True).start()
            waiting = locks.acquire_async("held")
            threading.Thread(target=asyncio.run, args=(waiting,), daemon=True).start()
            queued(2)
            sys.modules["late"] = late
            del late
        """) == ["late"]


@pytest.mark.parametrize("where", ["listener", "keys", "task", "progress"])
def test_a_daemon_thread_may_be_in_its_own_code_under_ours_at_shutdown(script, where):
    assert script(f"""
        import asyncio, logging
        inside = threading.Event()
        def linger(*_):
            inside.set()
            while True:
                time.sleep(0)
        def listener():
            logging.getLogger("keylatch").setLevel(logging.DEBUG)
            logging.getLogger("keylatch").addFilter(linger)
            with locks.lock("k"):
                pass
        def keys():
            locks.lock(linger() for _ in "k")
        def task():
            async def wait():
                asyncio.get_running_loop().call_soon(locks.acquire("k").release)
                async with locks.lock("k"):
                    linger()
            asyncio.run(wait())
        def progress():
            locks.map(str, ["k"], key=str, progress=linger)
        class YieldsLate:
            def __del__(self, sleep=time.sleep, write=os.write):
                sleep(0.05)
                write(1, b"late")
        threading.Thread(target={where}, daemon=True).start()
        inside.wait()
        sys.modules["late"] = YieldsLate()
    """) == ["late"]


def test_importing_is_light_and_leaves_the_gil_off(script):
    output = script(
        """
        import sys
        before = set(sys.modules)
        import keylatch
        with keylatch.Locks().lock("k"):
            heavy = {"asyncio", "logging", "threading", "typing"} & set(sys.modules) - before
            print(heavy or "light", getattr(sys, "_is_gil_enabled", lambda: True)())
        """,
        prelude="",
    )
    assert output == ["light", str(not sysconfig.get_config_var("Py_GIL_DISABLED"))]


@posix
@pytest.mark.slow
def test_a_million_keys_leave_nothing_behind(script):
    assert script("""
        import asyncio, resource
        def peak_mb():
            unit = 2**20 if sys.platform == "darwin" else 2**10
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
        async def churn(numbers):
            for number in numbers:
                with locks.lock(key := f"sg-{number:017}"):
                    if number % 50 == 0:
                        task = asyncio.create_task(locks.acquire_async(key))
                        await asyncio.sleep(0)
                        task.cancel()
        asyncio.run(churn(range(100_000)))
        warm = peak_mb()
        asyncio.run(churn(range(100_000, 1_100_000)))
        print(len(locks.snapshot()), peak_mb() - warm < 3)
    """) == ["0", "True"]
