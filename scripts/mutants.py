"""Breaks a copy of the core, the stores' client or the proxy's machine, in one way after another.

The named suite must then fail. `ONLY=apply` picks one suite.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
COPY = ROOT / "build/mutants"

# The suite, the file, the right code and the wrong code.
MUTANTS = [
    ("scenarios", "state/key_state.rs", "self.queue_len() == 0 && ", ""),
    ("scenarios", "state/locked_shards.rs", "keys.extend_from_slice(&ids);", ""),
    ("model", "state/holders.rs", "smallest.min(limit)", "smallest"),
    ("api", "state/shard.rs", " && sole.lending == Lending::No", ""),
    ("model", "state/key_state.rs", ".filter(|head| self.admits(head.limit))", ""),
    ("model", "state/key_state.rs", "admit(limit.min(most))", "admit(limit.min(most.max(limit)))"),
    ("model", "state/lending.rs", "newest.claim < holder.id", "newest.claim > holder.id"),
    ("model", "state/lending.rs", " && holder.limit <= hold.limit", ""),
    ("model", "state/lending.rs", "== Lending::Yes {", "!= Lending::No {"),
    ("model", "state/revoke.rs", "found.push(loan.id_of(borrower));", "_ = borrower;"),
    ("model", "state/locked_shards.rs", "self.add_as_actor(*id, &mut suspends);", "_ = id;"),
    (
        "model",
        "state/locked_shards.rs",
        "self.departed_lender(*id)",
        "self.departed_lender(*id).filter(|_| false)",
    ),
    ("model", "state/deadlock.rs", "held_up.push(lender);", "_ = lender;"),
    ("model", "state/deadlock.rs", "next.push(loan.id_of(borrower));", "_ = borrower;"),
    ("model", "state/key_state.rs", "queue.count_threads();", "_ = queue;"),
    ("model", "state/shard.rs", "state.add_to_index(&mut self.wait_index)", "_ = state"),
    ("model", "state/deadlock.rs", "if state.has_multi_key_waiters() {", "if false {"),
    ("model", "state/deadlock.rs", "Stage::Waiting =>", "Stage::Waiting | Stage::WaitingTimed =>"),
    ("model", "state/deadlock.rs", "if waiters > 1", "if waiters > 9"),
    ("loom", "wait/thread.rs", "self.thread.unpark();", ""),
    ("loom", "wait/thread.rs", "self.notified.swap(true, AcqRel);", ""),
    ("loom", "wait/task.rs", "waker.wake();", ""),
    (
        "loom",
        "wait/task.rs",
        "std::mem::swap(&mut *self.0.lock(), &mut waker);",
        "_ = self.0.lock().get_or_insert(waker.take().unwrap());",
    ),
    (
        "loom",
        "table/acquire.rs",
        "if let Some(ticket) = shards.try_hold(&keys, hold) {",
        "if let Some(ticket) = None {",
    ),
    ("loom_backend", "backend/link.rs", "submission.is_granted_here = true", "_ = submission"),
    ("loom_backend", "backend/link.rs", "claim.keep_only(&kept);", ""),
    (
        "loom_backend",
        "backend/link.rs",
        "hold.answers.lock().callbacks.push(callback.clone());",
        "",
    ),
    (
        "loom_backend",
        "backend/link.rs",
        "Answer::Granted(_) | Answer::Failed(_), _",
        "Answer::Granted(_), _",
    ),
    ("directory", "backend/replay.rs", "limit: record.limit,", ""),
    ("simulation", "backend.rs", "if now >= deadline", "if now.is_zero() && deadline.is_zero()"),
    ("simulation", "retry.rs", "_ if self.has_reached_store => false,", ""),
    ("simulation", "session.rs", "(Some(ids), Some(_)) =>", "(Some(ids), Some(_)) if false =>"),
    # A create is sent again on the strength of its error's words.
    ("apply", "judge.rs", "is_lost || !each_is_proven ||", "is_lost || each_is_proven && false ||"),
    # Each change has a budget of its own.
    (
        "apply",
        "machine/resend.rs",
        "self.conclude(id, Answer::FirstReply, last);",
        "self.conclude(id, Answer::FirstReply, last); self.budget.resend_worked();",
    ),
    # One refusal makes a whole type take turns.
    (
        "apply",
        "learner.rs",
        "if collided < self.collisions_needed(&votes) || collided <= votes.doubted.len()",
        "if collided + votes.doubted.len() == 0",
    ),
    # Failures keep the slots that a running change's dependency needs.
    ("apply", "machine/resend.rs", "is_in_the_way.then_some", "false.then_some"),
    # An error in unknown words is never cured.
    ("apply", "machine/resend.rs", "_ => Ok(Remedy::Experiment)", "_ => Err(NotResent::NoProof)"),
    # The second apply collides again.
    ("apply", "machine/keys.rs", "self.add_suspicion(call, change, &mut keys);", ""),
]
FOLDERS = {"simulation": "remote/src", "apply": "terraform/src/decide"}


def cargo(suite: str, *args: str) -> int:
    env = {**os.environ, "RUSTFLAGS": "--cfg loom" if "loom" in suite else ""}
    target = ROOT / "target" / ("mutants-loom" if "loom" in suite else "mutants")
    tests = ["-p", "keylatch", "--test", suite]
    if suite == "simulation":
        tests = ["-p", "keylatch-remote", "--lib", suite]
    if suite == "apply":
        tests = ["-p", "keylatch-terraform", "--test", "simulation"]
    command = ["cargo", "test", *tests, "--target-dir", str(target)]
    return subprocess.run([*command, *args], cwd=COPY, env=env, capture_output=True).returncode


def main() -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        (COPY / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, COPY / name)
    chosen = [mutant for mutant in MUTANTS if os.environ.get("ONLY", "") in mutant[0]]
    for suite in sorted({mutant[0] for mutant in chosen}):
        if cargo(suite) != 0:
            sys.exit(f"{suite} fails with no mutant, so it would seem to catch them all")
    survivors = 0
    for suite, file, right, wrong in chosen:
        path = COPY / FOLDERS.get(suite, "core/src") / file
        source = path.read_text()
        path.write_text(source.replace(right, wrong, 1))
        if right not in source or cargo(suite, "--no-run") != 0:
            sys.exit(f"the mutant of {right!r} in {file} is out of date")
        caught = cargo(suite) != 0
        path.write_text(source)
        survivors += not caught
        print("caught" if caught else "SURVIVED", f"by {suite}: {file}: {right}", flush=True)
    sys.exit(survivors)


if __name__ == "__main__":
    main()
