"""A client of the history test that works under `keylatch run`, in rounds.

In each round two borrowers lock at once, inside one run or two nested ones, and append what they
saw to a file. The one that finds the file `stay` holds until a loss, or for two leases.
"""

import contextlib
import itertools
import json
import logging
import os
import random
import signal
import subprocess
import sys
from pathlib import Path
from time import monotonic, sleep

import keylatch

log_path, name, ttl, key_count = sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[5])
KEYS = [f"0-{number}" for number in range(key_count)]
STAY = Path(log_path).with_name(f"stay-{name}")
# Two runs that each hold what the other's step needs end only by a timeout.
PATIENCE = 0.5
# Success, an error of the store or a deadlock, a timeout, a loss, and a killed run.
EXITS = {0, 2, 75, 76, -signal.SIGKILL}


def lend() -> None:
    rng = random.Random(name)
    run = [Path(sys.executable).with_name("keylatch"), "run", f"--ttl={ttl}"]
    for number in itertools.count():
        lent, other = rng.sample(KEYS, 2)
        inner_keys = rng.choice([[], [lent], [lent, other]])
        inner = [*run, f"--timeout={PATIENCE}", *inner_keys, "--"] if inner_keys else []
        loan = json.dumps([f"{name}/{number}", monotonic(), lent, other, len(inner_keys)])
        borrower = [sys.executable, *sys.argv, loan]
        twice = ["sh", "-c", '"$@" 1 & "$@" 2 && wait $!', "-"]
        command = [*run, lent, "--", *inner, *twice, *borrower]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        assert done.returncode in EXITS, done
        # Otherwise the lenders would keep the keys for most of the time.
        sleep(0.2)


def is_asked_to_stay() -> bool:
    try:
        STAY.unlink()
    except FileNotFoundError:
        return False
    print("holding", flush=True)
    return True


def borrow(loan: str, asked: float, lent: str, other: str, inner_key_count: int) -> None:
    # Only the guard may tell this process of a loss.
    signal.signal(signal.SIGINT, lambda *_: None)
    logging.getLogger("keylatch").disabled = True
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    locks, client = keylatch.Locks.connect(ttl=ttl), f"{loan}/{sys.argv[7]}"
    common = {"client": client, "loan": loan, "is_nested": inner_key_count > 0, "limit": 1}
    common |= {"asked": asked, "queued": None, "kept_lease": True}
    failures = (keylatch.LockTimeoutError, keylatch.LockLostError, keylatch.LockBackendError)
    for keys in [lent], [lent, other], [other], [lent]:
        with (
            contextlib.suppress(*failures, keylatch.DeadlockError),
            locks.lock(keys, timeout=PATIENCE) as guard,
        ):
            record = {**common, "keys": keys, "fence": guard.fence, "granted": monotonic()}
            until = record["granted"] + 0.002
            if keys == [lent] and is_asked_to_stay():
                until += 2 * ttl
            # A time counts as held only if the guard was still good after it.
            while (now := monotonic()) and not guard.lost:
                os.write(log, json.dumps({**record, "held": now}).encode() + b"\n")
                if now > until:
                    break
                sleep(0.002)


if len(sys.argv) > 6:
    borrow(*json.loads(sys.argv[6]))
else:
    print("ready", flush=True)
    lend()
