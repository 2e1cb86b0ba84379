"""Usage: scripts/bench [NAME ...]. Exits 1 if a figure misses its target.

Each `bench_NAME.py` has a `measure()` that yields figures, and runs in a process of its own.
"""

from __future__ import annotations

import importlib
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import Skipped


def report(name: str) -> bool:
    print(f"\n{name}", flush=True)
    all_met = True
    try:
        for figure in importlib.import_module(f"benchmarks.bench_{name}").measure():
            target, met = "", True
            if figure.at_most is not None:
                target, met = f"<= {figure.at_most:g}", figure.value <= figure.at_most
            elif figure.at_least is not None:
                target, met = f">= {figure.at_least:g}", figure.value >= figure.at_least
            all_met &= met
            verdict = f"{target} {'' if met else 'MISSED'}"
            measured = f"{figure.value:9.3f} {figure.unit}"
            print(f"  {figure.name:52} {measured:30} {verdict:15} {figure.detail}", flush=True)
    except Skipped as reason:
        print(f"  skipped: {reason}")
    return all_met


def main() -> int:
    known = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
    names = sys.argv[1:] or known
    if not set(names) <= set(known):
        print(f"{__doc__}\nNames: {' '.join(known)}", file=sys.stderr)
        return 2
    if len(names) == 1:
        return 0 if report(names[0]) else 1
    return max(subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in names)


if __name__ == "__main__":
    sys.exit(main())
