"""Many clients lock while faults strike, and a checker reads what they saw.

Usage: history.py postgres|s3 HOLDS [SEED]. All times are from one machine's steady clock.
"""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from time import monotonic, sleep

from relay import Relay
from servers import SERVERS
from stacks import session_of

TTL = 3
CLIENTS, LENDERS, KEYS = 5, 2, 4
FAULTS = [
    "kill_app",
    "kill_runner",
    "pause",
    "pause_helper",
    "black_hole",
    "lose_replies",
    "delay_requests",
    "restart",
    "freeze_runner",
]
LENDER_FAULTS = ["freeze_lender", "cut_off_lender", "kill_lender", "kill_lender_and_helper"]


def send(number, pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Client:
    PROGRAM = "history_client.py"

    def __init__(self, run, name):
        self.name, self.relay = name, run.enter_context(Relay(run.store.server.port))
        arguments = map(
            str,
            [Path(__file__).with_name(self.PROGRAM), run.log, name, TTL, run.threads, KEYS],
        )
        env = {**os.environ, **run.store.env(self.relay.port)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = run.enter_context(
            subprocess.Popen(
                [sys.executable, *arguments], env=env, text=True, start_new_session=True, **pipes
            )
        )
        run.callback(self.kill_runner)
        self.expect("ready")

    def expect(self, word):
        assert (said := self.process.stdout.readline()) == word + "\n", said

    def start_long_hold(self):
        self.process.send_signal(signal.SIGUSR1)
        self.expect("holding")

    def kill_runner(self):
        while self.process.poll() is None and (session := session_of(self.process)):
            send(signal.SIGKILL, session)

    def freeze(self):
        """As a suspend or `docker pause` does, for longer than a lease."""
        frozen = session_of(self.process)
        send(signal.SIGSTOP, frozen)
        sleep(1.5 * TTL)
        # The last to start are the first to go on, so that a borrower looks before its lender has.
        send(signal.SIGCONT, sorted(frozen, reverse=True))


class Lender(Client):
    PROGRAM = "history_lender.py"

    def __init__(self, run, name):
        super().__init__(run, name)
        self.stay = run.log.with_name(f"stay-{name}")

    def start_long_hold(self):
        self.stay.touch()
        self.expect("holding")

    def strike(self, fault):
        self.start_long_hold()
        if fault == "freeze_lender":
            return self.freeze()
        if fault == "cut_off_lender":
            self.relay.cut()
        else:
            doomed = ["run", "helper"] if fault == "kill_lender_and_helper" else ["run"]
            session = session_of(self.process)
            send(signal.SIGKILL, [pid for pid in session if session[pid].split()[1] in doomed])
        sleep(1.5 * TTL)
        self.relay.heal()


class Run(contextlib.ExitStack):
    def __init__(self, store, seed, threads):
        super().__init__()
        self.store, self.seed, self.threads, self.rng = store, seed, threads, random.Random(seed)
        self.log = Path(self.enter_context(tempfile.TemporaryDirectory()), "log")
        self.log.touch()
        self.reader, self.holds = self.enter_context(self.log.open()), {}
        self.strikes = 0

    def strike(self, fault):
        index = self.rng.randrange(CLIENTS)
        client = self.clients[index]
        if fault in ("kill_app", "kill_runner", "black_hole", "freeze_runner"):
            client.start_long_hold()
        if fault in LENDER_FAULTS:
            self.rng.choice(self.lenders).strike(fault)
        elif fault == "freeze_runner":
            client.freeze()
        elif fault.startswith("kill"):
            client.process.kill() if fault == "kill_app" else client.kill_runner()
            self.clients[index] = Client(self, f"{self.seed}-{CLIENTS + self.strikes}")
        elif fault == "pause":
            client.process.send_signal(signal.SIGSTOP)
            sleep(self.rng.uniform(0.2, 1.2) * TTL)
            client.process.send_signal(signal.SIGCONT)
        elif fault == "pause_helper":
            client.start_long_hold()
            [helper] = set(session_of(client.process)) - {client.process.pid}
            os.kill(helper, signal.SIGSTOP)
            sleep(1.5 * TTL)
            os.kill(helper, signal.SIGCONT)
        elif fault == "restart":
            getattr(self.store.server, "control", lambda _: None)("restart")
            for each in self.clients + self.lenders:
                each.relay.reset()
        else:
            relay = client.relay
            {
                "black_hole": relay.cut,
                "lose_replies": relay.replies_pass.clear,
                "delay_requests": relay.requests_pass.clear,
            }[fault]()
            sleep((1.5 if fault == "black_hole" else self.rng.uniform(0.3, 1.2)) * TTL)
            if fault == "lose_replies":
                relay.reset()
            relay.heal()
        self.strikes += 1

    def until_holds(self, count):
        partial, last_news = "", monotonic()
        while len(self.holds) < count or partial:
            partial += self.reader.readline()
            if partial.endswith("\n"):
                record, partial, last_news = json.loads(partial), "", monotonic()
                self.holds[record["client"], record["granted"]] = record
            else:
                assert monotonic() < last_news + 60, "nobody is granted any more"
                sleep(0.05)

    def go(self, holds, faults):
        """Spreads the faults evenly over the holds."""
        self.clients = [Client(self, f"{self.seed}-{number}") for number in range(CLIENTS)]
        self.lenders = [Lender(self, f"{self.seed}-lender{number}") for number in range(LENDERS)]
        for number, fault in enumerate(faults, 1):
            self.until_holds(holds * number // (len(faults) + 1))
            self.strike(fault)
            self.read_all()
        self.until_holds(max(holds, len(self.holds) + 20))
        assert all(client.process.poll() is None for client in self.clients + self.lenders)

    def read_all(self):
        end = self.log.stat().st_size
        while self.reader.tell() < end:
            record = json.loads(self.reader.readline())
            self.holds[record["client"], record["granted"]] = record


def was_overtaken(hold, earlier):
    """Whether `earlier` was granted first, though `hold` had its place before it was asked for."""
    # A waiter whose lease runs out queues again.
    if hold["queued"] is None or not hold["kept_lease"]:
        return False
    return hold["queued"] < earlier["asked"]


def has_fallen(hold, before):
    """The borrowers of one hold have its fence. Any other grant has a higher one."""
    if hold["loan"] and hold["loan"] == before["loan"]:
        return hold["fence"] < before["fence"]
    return hold["fence"] <= before["fence"]


def check(holds):
    """Returns each violation, as its kind and the holds that show it."""
    by_key, found = defaultdict(list), []
    for hold in sorted(holds, key=lambda hold: hold["granted"]):
        for key in hold["keys"]:
            by_key[key].append(hold)
    for on_key in by_key.values():
        holding, highest, highest_exclusive, last_asked = [], None, None, None
        for hold in on_key:
            holding = [other for other in holding if other["held"] > hold["granted"]] + [hold]
            if len(holding) > min(other["limit"] for other in holding):
                found.append(("overlap", holding))
            # Only a request with lent keys and others may have no fence.
            if hold["fence"] is None:
                if not (hold["loan"] and len(hold["keys"]) > 1):
                    found.append(("no fence", [hold]))
                continue
            # Holders that are granted together may start in any order.
            before = highest if hold["limit"] == 1 else highest_exclusive
            if before and has_fallen(hold, before):
                found.append(("falling fence", [before, hold]))
            if hold["limit"] == 1 and last_asked and was_overtaken(hold, last_asked):
                found.append(("out of order", [hold, last_asked]))
            highest = max(highest or hold, hold, key=lambda each: each["fence"])
            highest_exclusive = hold if hold["limit"] == 1 else highest_exclusive
            last_asked = max(last_asked or hold, hold, key=lambda each: each["asked"])
    return found


def history(store, holds, faults, seed=1, threads=2):
    with Run(store, seed, threads) as run:
        run.go(holds, faults)
    return list(run.holds.values()), check(run.holds.values())


if __name__ == "__main__":
    kind, wanted, seed = sys.argv[1], int(sys.argv[2]), int([*sys.argv, 1][3])
    faults = (FAULTS + LENDER_FAULTS) * max(1, wanted // 15_000)
    random.Random(seed).shuffle(faults)
    with SERVERS[kind]() as server:
        holds, violations = history(server.new_store(), wanted, faults, seed, threads=16)
    print(f"{kind}: {len(holds)} holds, {len(faults)} faults, {len(violations)} violations")
    borrowed = [hold for hold in holds if hold["loan"]]
    nested = sum(hold["is_nested"] for hold in borrowed)
    print(f"{len(borrowed)} holds were under keylatch run, and {nested} of those under two")
    lapses = sum(not hold["kept_lease"] for hold in holds)
    print(f"{lapses} waits outlived their lease, so their order was not checked")
    sys.exit(json.dumps(violations[0], indent=1) if violations else 0)
