"""Opens and runs mutants of the given models, each within 4 GB and 10 seconds."""

from __future__ import annotations

import argparse
import faulthandler
import multiprocessing
import resource
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path

from tests.support.mutants import use, write_mutant

_BYTES, _SECONDS = 4 * 2**30, 10
_RUN_SECONDS = 8  # a valid model may ask for endless work, which the time limit must then end


def _serve(pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_BYTES, _BYTES))
    faulthandler.enable()
    from opscope.engine.kernels.jit import reporting_compiles

    with reporting_compiles(lambda _: pipe.send(None)):
        while True:
            path, seed = pipe.recv()
            faulthandler.dump_traceback_later(_SECONDS - 0.2, file=sys.__stderr__ or 2)
            try:
                pipe.send(("refused", "opened")[use(path, seed, _RUN_SECONDS) != [2]])
            except TimeoutError as error:
                pipe.send(f"ended by the time limit\n{error}")
            except AssertionError as error:
                pipe.send(f"Opscope failed\n{error}")
            except Exception:
                pipe.send("traceback\n" + traceback.format_exc(limit=-3))
            faulthandler.cancel_dump_traceback_later()


class Worker:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()

    def outcome(self, path: Path, seed: int) -> str:
        """The compiling of a kernel, which happens once on a machine, restarts the clock."""
        self._pipe.send((path, seed))
        try:
            while self._pipe.poll(_SECONDS):
                if (answer := self._pipe.recv()) is not None:
                    return str(answer)
            found = "hang" if self._process.is_alive() else "crash"
        except EOFError:
            found = "crash"
        self._process.kill()
        self._process.join()
        self._start()
        return found


def main() -> int:
    parser = argparse.ArgumentParser("scripts/fuzz mutants", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seed", type=int, action="append", help="only this one; repeatable")
    parser.add_argument("--keep", type=Path, default=Path("findings"), help="for what failed")
    options = parser.parse_args()
    worker, counts = Worker(), Counter[str]()
    for seed in options.seed or range(options.first_seed, options.first_seed + options.count):
        source = options.models[seed // 4 % len(options.models)]
        with tempfile.TemporaryDirectory() as folder:
            outcome = worker.outcome(write_mutant(source, Path(folder), seed), seed)
            counts[outcome.partition("\n")[0]] += 1
            if outcome not in ("opened", "refused"):
                shutil.copytree(folder, options.keep / str(seed), dirs_exist_ok=True)
                print(f"seed {seed}, {source.name}: {outcome}", flush=True)
    print(dict(counts))
    return int(bool(counts.keys() & {"crash", "hang", "traceback", "Opscope failed"}))


if __name__ == "__main__":
    sys.exit(main())
