"""Usage: main.py FIRST_SEED COUNT. Compares the wrapper with plain Terraform on so many cases."""

import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import case_for
from play import differences, linked_mirror


def main(first, count, folder):
    mirror = linked_mirror(folder / "mirror")

    def compare(seed):
        case = case_for(seed)
        found, resent, codes = differences(case, folder / str(seed), mirror)
        shutil.rmtree(folder / str(seed))
        for difference in found:
            print(f"seed {seed}, {case.program}: {difference}", flush=True)
        counts = Counter([*case.features, *(f"exit code {code}" for code in codes)])
        return counts + Counter({"differing": bool(found), "writes sent again": resent})

    with ThreadPoolExecutor(4) as pool:
        counts = sum(pool.map(compare, range(first, first + count)), Counter())
    print(", ".join(f"{name}: {number}" for name, number in sorted(counts.items())))
    print(f"{count - counts['differing']} passed, {counts['differing']} failed")
    return counts["differing"] > 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), Path(folder)))
