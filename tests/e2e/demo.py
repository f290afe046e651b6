"""Applies examples/module-loop three ways, with real Terraform against an API on loopback."""

import sys
import tempfile
import time
from pathlib import Path

from rig import WRAPPER, Rig, packed_mirror, serving

WAYS = {
    "terraform apply": ("terraform", "apply"),
    "terraform apply -parallelism=1": ("terraform", "apply", "-parallelism=1"),
    "keylatch-terraform apply": (WRAPPER, "apply"),
}


def main(home):
    print("\nA loop of modules makes 5 children on each of 4 parents. A write takes 0.3 s, and the")
    print("API answers 409 to a second write on one parent. There is no keylatch.json.\n")
    print(f"{'':<32}{'409s':>6}{'created':>11}{'wall time':>11}")
    rig = Rig(home, packed_mirror(home / "mirror"))
    stack = rig.copy_example("module-loop")
    rig.run(stack, WRAPPER, "init")
    created = []
    for way, command in WAYS.items():
        with serving() as api:
            start = time.monotonic()
            apply = rig.start(stack, *command, "-auto-approve", TF_VAR_api_url=api.url)
            output = apply.communicate()[0]
            seconds = time.monotonic() - start
            print(
                f"  {way:<30}{api.conflicts:>6}{len(api.children):>5} of 20{seconds:>9.2f} s",
                flush=True,
            )
            created.append(apply.returncode == 0 and len(api.children) == 20)
        (stack / "terraform.tfstate").unlink()
    print("\nWhat keylatch said:\n")
    for line in output.splitlines():
        if line.startswith("keylatch:"):
            print(f"  {line}")
    if created != [False, True, True]:
        sys.exit("expected the plain apply to fail, and the others to make all 20")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
