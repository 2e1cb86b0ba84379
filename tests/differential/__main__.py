"""python -m tests.differential [FIRST_SEED COUNT [REGEX]]: draws COUNT cases of each family."""

import re
import sys
import tempfile
from pathlib import Path

import tests.conftest  # noqa: F401  (it turns the runtimes' telemetry off, so it comes first)
from tests.differential.checks import FAMILIES, check

_MOST_SHOWN = 3


def main(first="0", count="100", pattern=""):
    agreed = differed = 0
    for family in filter(re.compile(pattern).search, FAMILIES):
        failures = []
        for seed in range(int(first), int(first) + int(count)):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    agreed += check(family, seed, Path(folder))
                except Exception as error:
                    text = " ".join(str(error).split())[:620]
                    failures.append(f"  seed {seed}: {type(error).__name__}: {text}")
        if failures:
            print(
                f"{family}: {len(failures)} differ", *failures[:_MOST_SHOWN], sep="\n", flush=True
            )
        differed += len(failures)
    print(f"{agreed} cases agree and {differed} differ; the runtimes refused the others")
    return bool(differed)


sys.exit(main(*sys.argv[1:]))
