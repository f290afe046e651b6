"""Applies examples/module-loop in four ways, with real Terraform against an API on loopback."""

import sys
import tempfile
import time
from pathlib import Path

from rig import WRAPPER, Rig, packed_mirror, serving

INTRODUCTION = """
A loop of modules makes 5 children on each of 4 parents. A write takes 0.3 s, and the API
answers 409 to a second write on one parent. There is no keylatch.json.
"""
NO_PROOF = "-var=has_proof=false"


def apply(rig, stack, api, name, *command):
    """Prints a row. Returns whether all 20 are made, and what keylatch said."""
    start, conflicts = time.monotonic(), api.conflicts
    process = rig.start(stack, *command, "-auto-approve", TF_VAR_api_url=api.url)
    lines = process.communicate()[0].splitlines()
    seconds = time.monotonic() - start
    row = f"  {name:<42}{api.conflicts - conflicts:>4}{len(api.children):>5} of 20{seconds:>8.2f} s"
    print(row, flush=True)
    said = [line for line in lines if line.startswith("keylatch:")]
    return process.returncode == 0 and len(api.children) == 20, said


def main(home):
    print(INTRODUCTION)
    print(f"{'':<44}{'409s':>4}{'created':>11}{'time':>10}")
    rig = Rig(home, packed_mirror(home / "mirror"))
    stack = rig.copy_example("module-loop")
    rig.run(stack, WRAPPER, "init")
    stories = [
        {"terraform apply": ("terraform", "apply")},
        {"terraform apply -parallelism=1": ("terraform", "apply", "-parallelism=1")},
        {"keylatch, where a 409 is proof": (WRAPPER, "apply")},
        {
            "keylatch, with no proof: first apply": (WRAPPER, "apply", NO_PROOF),
            "keylatch, with no proof: second apply": (WRAPPER, "apply", NO_PROOF),
        },
    ]
    outcomes = {}
    for story in stories:
        with serving() as api:
            for name, command in story.items():
                outcomes[name] = apply(rig, stack, api, name, *command)
        for file in stack / "terraform.tfstate", *stack.glob(".terraform/keylatch-*"):
            file.unlink()
    for name, (_, said) in outcomes.items():
        if said:
            print(f"\n{name}:", *said, sep="\n  ")
    if [is_made for is_made, _ in outcomes.values()] != [False, True, True, False, True]:
        sys.exit("expected only the plain apply, and the first one with no proof, to fail")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
