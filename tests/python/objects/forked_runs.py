"""Runs an example several times for the price of one import: `forked_runs.py MODULES EXAMPLE RUNS`.

RUNS is JSON, a list of the number of ranks, a free port and the arguments of each run. It prints, as JSON, each run's
exit statuses and what its first rank printed.
"""

import importlib
import json
import os
import runpy
import signal
import sys
import tempfile
import traceback
import warnings

import numpy  # noqa: F401

import tensorkeep as tk


def run_rank(example, arguments, rank, ranks, port, output):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.dup2(output.fileno() if rank == 0 else 2, 1)
    signal.alarm(240)
    warnings.simplefilter("error", tk.CheckpointWarning)
    sys.argv = [example, *map(str, arguments)]
    try:
        runpy.run_path(example, run_name="__main__")
        sys.stdout.flush()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def run(example, ranks, port, arguments):
    with tempfile.TemporaryFile("w+") as output:
        children = [os.fork() or run_rank(example, arguments, rank, ranks, port, output) for rank in range(ranks)]
        statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        output.seek(0)
        return statuses, output.read()


if __name__ == "__main__":
    for module in sys.argv[1].split(","):
        importlib.import_module(module)
    print(json.dumps([run(sys.argv[2], *one) for one in json.loads(sys.argv[3])]))
