"""A process that locks on command, and the measurements that drive such processes.

Usage: lock_server.py KIND PLACE. It answers each line with a time in nanoseconds.
"""

import contextlib
import random
import statistics
import subprocess
import sys
import time


def make_lock(kind, place):
    """A function that gives a context manager. Each peer is at its defaults."""
    if kind == "keylatch":
        import keylatch

        locks = (
            keylatch.Locks.connect(place) if "://" in place else keylatch.Locks.in_directory(place)
        )
        return lambda: locks.lock("k")
    if kind == "filelock":
        import filelock

        lock = filelock.FileLock(f"{place}/filelock")
    elif kind == "tooz":
        from tooz import coordination

        coordinator = coordination.get_coordinator(
            place.replace("postgres:", "postgresql:"), str(random.random()).encode()
        )
        coordinator.start()
        lock = coordinator.get_lock(b"k")
    elif kind == "python-redis-lock":
        import redis
        import redis_lock

        lock = redis_lock.Lock(redis.Redis.from_url(place), "k", expire=60)
    else:
        return advisory_lock(place)
    return lambda: lock


def advisory_lock(url):
    import psycopg2

    connection = psycopg2.connect(url)
    connection.autocommit = True
    cursor = connection.cursor()

    @contextlib.contextmanager
    def lock():
        cursor.execute("SELECT pg_advisory_lock(1)")
        yield
        cursor.execute("SELECT pg_advisory_unlock(1)")

    return lock


def serve(lock):
    held = contextlib.ExitStack()
    for line in sys.stdin:
        stamp = time.monotonic_ns()
        if line == "take\n":
            held.enter_context(lock())
            stamp = time.monotonic_ns()
        elif line == "give\n":
            held.close()
        else:
            for _ in range(int(line)):
                with lock():
                    pass
            stamp = time.monotonic_ns() - stamp
        print(stamp, flush=True)


@contextlib.contextmanager
def servers(count, *command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(count)]
        loop(started, 5)
        yield started


def ask(process, command):
    process.stdin.write(f"{command}\n")
    return int(process.stdout.readline())


def loop(processes, count):
    """Milliseconds for each lock and release, with all the processes at it together."""
    for process in processes:
        process.stdin.write(f"{count}\n")
    return (
        max(int(process.stdout.readline()) for process in processes) / 1e6 / count / len(processes)
    )


def hand_over(first, second, *_):
    """Milliseconds from one process's release until the waiting one holds."""
    delays = []
    for _ in range(3):
        ask(first, "take")
        second.stdin.write("take\n")
        time.sleep(0.05 + random.random() / 10)
        released = ask(first, "give")
        delays.append((int(second.stdout.readline()) - released) / 1e6)
        ask(second, "give")
    return statistics.median(delays)


if __name__ == "__main__":
    serve(make_lock(*sys.argv[1:]))
