import os
import sys

from ._executable import find_executable

command = [find_executable(), *sys.argv[1:]]
if os.name == "posix":
    os.execv(command[0], command)

import signal  # noqa: E402
import subprocess  # noqa: E402

# The console sends Ctrl-C to the command too; this process only has to outlive it.
signal.signal(signal.SIGINT, lambda *_: None)
sys.exit(subprocess.call(command))
