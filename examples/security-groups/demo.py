"""Runs the security-group race from Python and TypeScript against moto's EC2, on loopback."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

GROUPS = 5
JOBS_PER_GROUP = 8
LATENCY_MS = 50
HERE = Path(__file__).parent
CLIENTS = {
    "Python, boto3 and threads": [sys.executable, str(HERE / "race.py")],
    "TypeScript, the AWS SDK": ["node", "--no-warnings", str(HERE / "race.js")],
}


def report(client: str, command: list[str]) -> bool:
    """Prints one client's table. Returns whether the race showed, and the locks cured it."""
    print(f"\n{client:<28}{'errors':>8}{'wrong groups':>14}{'wall time':>11}", flush=True)
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    as_expected = True
    for run in map(json.loads, output.splitlines()):
        wrong = f"{run['wrong']} of {GROUPS}"
        print(f"  {run['way']:<26}{run['errors']:>8}{wrong:>14}{run['seconds']:>9.2f} s")
        has_faults = run["errors"] + run["wrong"] > 0
        is_unlocked = run["way"] == "no lock"
        if has_faults != is_unlocked:
            as_expected = False
    return as_expected


def main() -> None:
    # The user's own AWS settings and credentials play no part.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        MOTO_EC2_LOAD_DEFAULT_AMIS="false",
    )
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        print(
            f"{JOBS_PER_GROUP} jobs on each of {GROUPS} security groups start together. Each "
            "describes its group and opens the next\nfree port. An error is "
            "InvalidPermission.Duplicate; a wrong group is missing a port at the end.\n"
            f"The server is moto, on loopback. To stand for a real API, {LATENCY_MS} ms of latency "
            "is added to every call."
        )
        args = [endpoint, str(GROUPS), str(JOBS_PER_GROUP), str(LATENCY_MS)]
        verdicts = [report(client, command + args) for client, command in CLIENTS.items()]
    finally:
        server.stop()
    if not all(verdicts):
        sys.exit("expected faults with no lock, and none with a lock")


if __name__ == "__main__":
    main()
