"""Runs tensorkeep beside its peers and a bare probe of the machine, interleaved. docs/performance.md has the method."""

import argparse
import collections
import dataclasses
import importlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import report
from model import ROOT, Row, Setting
from worker import Worker

# Every module in suites/, with the headline rows first.
SUITES = sorted((path.stem for path in (ROOT / "bench" / "suites").glob("[!_]*.py")), key=lambda n: (n != "engine", n))
OTHER_BUILD = "other-build"

# A peer this slow is not a close call, so its first run is its only one.
SLOW_SECONDS = 15


def run_row(suite: str, row: Row, workers: dict[str, Worker], options: argparse.Namespace) -> report.RowResult:
    contenders = [row.contenders[0], *(one for one in row.contenders[1:] if re.search(options.peers, one.name))]
    if options.beside:
        contenders.append(dataclasses.replace(row.contenders[0], name=OTHER_BUILD))
    serving = {one.name: workers[one.name.split()[0].rstrip(",")] for one in contenders}
    scratch = Path(tempfile.mkdtemp(prefix="tensorkeep-bench-", dir=options.folder))
    try:
        for index, one in enumerate(contenders):
            (scratch / str(index)).mkdir()
            serving[one.name].prepare(suite, row.title, one.name, Setting(scratch / str(index), options.scale))
        os.sync()
        warm_ups = {name: worker.measure(name) for name, worker in serving.items()}
        samples = {name: [first] if first.seconds > SLOW_SECONDS else [] for name, first in warm_ups.items()}
        repeated = [name for name in serving if not samples[name]]
        for turn in range(options.rounds):
            # Each round starts one further on, so that nobody always follows the same neighbour.
            for index in range(len(repeated)):
                name = repeated[(index + turn) % len(repeated)]
                samples[name].append(serving[name].measure(name))
        for worker in serving.values():
            worker.forget()
    finally:
        shutil.rmtree(scratch)
    return report.summarise(row, [(one, samples[one.name]) for one in contenders])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="RE", help="run the rows whose 'suite: title' this is found in")
    parser.add_argument("--peers", default="", metavar="RE", help="run only the peers whose names this is found in")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each contender, after one to warm up")
    parser.add_argument("--scale", type=float, default=1, help="shrink the workloads, to try a suite out")
    parser.add_argument("--folder", type=Path, default=ROOT / "build", help="a folder on the disk to measure")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="also run the tensorkeep that is built there")
    parser.add_argument("--write-docs", action="store_true", help="put the table and the chart in docs/performance.md")
    options = parser.parse_args()
    if options.write_docs and (options.scale != 1 or options.peers or options.beside):
        parser.error("the docs hold only results at full scale, with all peers and no other build")

    sys.path.insert(0, str(ROOT / "python"))
    os.environ.update(PYTHONPATH=str(ROOT / "python"), TF_CPP_MIN_LOG_LEVEL="3")
    modules = [f"suites.{name}" for name in SUITES]
    rows = [(module, row) for module in modules for row in importlib.import_module(module).ROWS]
    workers: dict[str, Worker] = collections.defaultdict(Worker)
    if options.beside:
        workers[OTHER_BUILD] = Worker(options.beside.resolve())
    try:
        for module, row in rows:
            if re.search(options.only, f"{module.removeprefix('suites.')}: {row.title}"):
                result = run_row(module, row, workers, options)
                print(report.HEADING + report.table_lines(result), flush=True)
                if options.write_docs:
                    report.write_docs(result, [row.title for _, row in rows], ROOT / "docs")
    finally:
        for worker in workers.values():
            worker.close()


if __name__ == "__main__":
    main()
