"""Runs tensorkeep beside its peers and a bare probe of the machine, interleaved. docs/performance.md has the method."""

import argparse
import collections
import concurrent.futures
import dataclasses
import importlib
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import report
import results
from model import PROBE, ROOT, Contender, Reported, Row, Setting
from worker import ContenderError, Worker

# Every module in suites/, with plain saves and loads first.
SUITES = sorted((path.stem for path in (ROOT / "bench" / "suites").glob("[!_]*.py")), key=lambda n: (n != "engine", n))
OTHER_BUILD = "other-build"

HEADLINE_ROUNDS, OTHER_ROUNDS = 5, 3
SLOW_SECONDS = 4
# A peer this slow is not a close call, so its first run is its only one.
VERY_SLOW_SECONDS = 10


def rounds_for(row: Row, name: str, warm_ups: dict[str, Reported]) -> int:
    """Slow contenders sit out two rounds, as does a peer that took a second and twice what our target asks."""
    rounds = HEADLINE_ROUNDS if row.title in report.HEADLINES else OTHER_ROUNDS
    far_behind = max(1, 2 * max(1, row.targets.get(name, 1)) * warm_ups[row.contenders[0].name].seconds)
    return rounds - 2 if warm_ups[name].seconds > min(far_behind, SLOW_SECONDS) else rounds


def prepare_all(suite: str, row: Row, serving: dict[str, Worker], scratch: Path, scale: float) -> None:
    """Workers prepare side by side. A probe times its ways of working as it prepares, so it has the machine alone."""

    def prepare(worker: Worker) -> None:
        for index, name in enumerate(serving):
            if serving[name] is worker:
                (scratch / str(index)).mkdir()
                worker.prepare(suite, row.title, name, Setting(scratch / str(index), scale))

    probes = {worker for name, worker in serving.items() if name.startswith(PROBE)}
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        list(threads.map(prepare, set(serving.values()) - probes))
    os.sync()
    for worker in probes:
        prepare(worker)
    os.sync()


def forget_all(serving: dict[str, Worker]) -> None:
    for worker in set(serving.values()):
        worker.forget()


def run_row(
    suite: str, row: Row, workers: dict[str, Worker], options: argparse.Namespace
) -> list[tuple[Contender, list[Reported]]]:
    contenders = [row.contenders[0], *(one for one in row.contenders[1:] if re.search(options.peers, one.name))]
    if options.beside:
        contenders.append(dataclasses.replace(row.contenders[0], name=OTHER_BUILD))
    libraries = {one.name: one.name.split()[0].rstrip(",") for one in contenders}
    # Some libraries keep gigabytes from their last row, which this one may need.
    for idle in workers.keys() - libraries.values():
        workers.pop(idle).close()
    serving = {name: workers[library] for name, library in libraries.items()}
    scratch = Path(tempfile.mkdtemp(prefix="tensorkeep-bench-", dir=options.folder))
    try:
        prepare_all(suite, row, serving, scratch, options.scale)
        warm_ups = {name: worker.measure(name) for name, worker in serving.items()}
        samples = {name: [first] if first.seconds > VERY_SLOW_SECONDS else [] for name, first in warm_ups.items()}
        rounds = {name: options.rounds or rounds_for(row, name, warm_ups) for name in serving if not samples[name]}
        for turn in range(max(rounds.values(), default=0)):
            # Each round starts one further on, so that nobody always follows the same neighbour.
            racing = collections.deque(name for name in rounds if turn < rounds[name])
            racing.rotate(-turn)
            for name in racing:
                samples[name].append(serving[name].measure(name))
        forget_all(serving)
    except ContenderError:
        forget_all(serving)
        raise
    finally:
        shutil.rmtree(scratch)
    return [(one, samples[one.name]) for one in contenders]


def record(lines: list[results.Line], titles: list[str]) -> None:
    """Replaces one row in the data, and keeps the last results of the other `titles`."""
    known = results.read(report.DATA) | {lines[0].work: lines}
    results.write(report.DATA, {title: known[title] for title in titles if title in known})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="RE", help="run the rows whose 'suite: title' this is found in")
    parser.add_argument("--peers", default="", metavar="RE", help="run only the peers whose names this is found in")
    parser.add_argument("--rounds", type=int, help="timed runs of every contender; by default 5 or 3, see the docs")
    parser.add_argument("--scale", type=float, default=1, help="shrink the workloads, to try a suite out")
    parser.add_argument("--folder", type=Path, default=ROOT / "build", help="a folder on the disk to measure")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="also run the tensorkeep that is built there")
    parser.add_argument(
        "--write-docs", action="store_true", help="rewrite the data, the chart, the page and the README"
    )
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no row after this many minutes")
    parser.add_argument("--resume", action="store_true", help="skip the rows whose results are of this commit")
    options = parser.parse_args()
    if options.write_docs and (options.scale != 1 or options.peers or options.beside):
        parser.error("the docs hold only results at full scale, with all peers and no other build")

    sys.path.insert(0, str(ROOT / "python"))
    os.environ.update(PYTHONPATH=str(ROOT / "python"), TF_CPP_MIN_LOG_LEVEL="3")
    modules = [f"suites.{name}" for name in SUITES]
    rows = [(module, row) for module in modules for row in importlib.import_module(module).ROWS]
    titles = [row.title for _, row in rows]
    describe = ["git", "-C", ROOT, "describe", "--always", "--exclude=*"]
    commit = subprocess.run(describe, capture_output=True, text=True).stdout.strip() or "unknown"
    workers: dict[str, Worker] = collections.defaultdict(Worker)
    if options.beside:
        workers[OTHER_BUILD] = Worker(options.beside.resolve())
    last = {title: lines[0].commit for title, lines in results.read(report.DATA).items()}
    failed = []
    began = time.monotonic()
    try:
        # In case the run is cut short, the headline rows go first, and then those that have no results yet.
        for module, row in sorted(rows, key=lambda one: (one[1].title not in report.HEADLINES, one[1].title in last)):
            name = f"{module.removeprefix('suites.')}: {row.title}"
            if not re.search(options.only, name) or (options.resume and last.get(row.title) == commit):
                continue
            start = time.monotonic()
            if start - began > 60 * options.minutes:
                print(f"{name}: not run, since the time is up")
                continue
            try:
                lines = results.summarise(row, run_row(module, row, workers, options), commit)
            except ContenderError:
                traceback.print_exc()
                failed.append(name)
                continue
            now = time.monotonic()
            print(f"{name} (took {now - start:.0f} s, {now - began:.0f} s so far)")
            print(report.for_terminal(lines), flush=True)
            if options.write_docs:
                record(lines, titles)
    finally:
        if options.write_docs:
            report.name_the_machine()
            report.redraw()
        for worker in workers.values():
            worker.close()
    if failed:
        sys.exit(f"These rows failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
