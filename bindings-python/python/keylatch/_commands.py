"""The entry points of the installed commands."""

import signal
import sys

from ._native import run_command


def _run(program: str) -> int:
    # Undo what Python did at start-up, so that these signals act as they do on any program.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(program, sys.argv[1:])


def keylatch() -> int:
    return _run("keylatch")


def keylatch_terraform() -> int:
    return _run("keylatch-terraform")
