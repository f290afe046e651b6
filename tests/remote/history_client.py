"""One client of the history test. Each thread locks in a loop, and appends what it saw to a file.

After SIGUSR1, its next hold lasts until it is lost, or for two leases.
"""

import contextlib
import itertools
import json
import logging
import os
import random
import select
import signal
import sys
import threading
from time import monotonic, sleep

import keylatch

path, seed, ttl, threads, key_count = (
    sys.argv[1],
    sys.argv[2],
    float(sys.argv[3]),
    int(sys.argv[4]),
    int(sys.argv[5]),
)
log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
stays, mine = threading.Semaphore(0), threading.local()
lease, has_lease = None, threading.Event()


def on_event(event):
    # The store has answered, so the claim has its place there.
    if event.type == "slow" and " on " in event.message:
        mine.queued = monotonic()


def watch_the_lease():
    """Always holds a key that nobody else wants. Its guard is lost when the session is."""
    global lease
    for number in itertools.count():
        with (
            contextlib.suppress(keylatch.LockBackendError, keylatch.LockLostError),
            locks.lock(f"lease {seed} {number}") as lease,
        ):
            has_lease.set()
            while not lease.lost:
                sleep(0.05)


def hold(rng, keys):
    keys, limit = rng.sample(keys, rng.choice([1, 1, 2])), rng.choice([1, 1, 1, 2, 1000])
    lease_at_start = lease
    mine.queued, asked = None, monotonic()
    with locks.lock(keys, limit=limit, timeout=rng.choice([None, None, None, 0, 0.01])) as guard:
        record = {
            "client": seed,
            "loan": None,
            "keys": keys,
            "limit": limit,
            "fence": guard.fence,
            "asked": asked,
            "queued": mine.queued,
            "granted": monotonic(),
            "kept_lease": not lease_at_start.lost,
        }
        until = record["granted"] + rng.random() / 500
        if stays.acquire(blocking=False):
            until += 2 * ttl
            print("holding", flush=True)
        # A time counts as held only if the guard was still good after it.
        while (now := monotonic()) and not guard.lost:
            os.write(log, json.dumps({**record, "held": now}).encode() + b"\n")
            if now > until:
                break
            sleep(min(until - now, 0.02))


def work(number):
    # Threads of one client queue in the process first, so each has keys of its own.
    rng, keys = random.Random(f"{seed} {number}"), [f"{number}-{n}" for n in range(key_count)]
    while True:
        with contextlib.suppress(keylatch.LockTimeoutError, keylatch.LockLostError):
            try:
                hold(rng, keys)
            except keylatch.LockBackendError:
                sleep(0.05)


def crash(failure):
    print(repr(failure.exc_value), flush=True)
    os._exit(1)


logging.getLogger("keylatch").disabled = True
threading.excepthook = crash
locks = keylatch.Locks.connect(ttl=ttl, warn_after=0, on_event=on_event)
signal.signal(signal.SIGUSR1, lambda *_: stays.release())
threading.Thread(target=watch_the_lease, daemon=True).start()
has_lease.wait()
for number in range(threads):
    threading.Thread(target=work, args=(number,), daemon=True).start()
print("ready", flush=True)
# Python runs a signal's handler only between calls, so this one must not block for good.
while not select.select([sys.stdin], [], [], 0.1)[0]:
    pass
os._exit(0)
