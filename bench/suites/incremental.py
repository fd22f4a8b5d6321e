"""A manager that writes only what changed, beside one that writes everything."""

import os
import re
import time
from functools import partial
from pathlib import Path

import probes
import workloads
from libraries import Tensorkeep
from model import OURS, PROBE, Contender, Reported, Row, Setting, Trial

FULL = f"{OURS} (full)"


def bytes_written() -> int:
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])


def disk_space(folder: Path) -> int:
    """A file with several names counts once. Reflinks would count in full."""
    return sum({path.stat().st_ino: 512 * path.stat().st_blocks for path in folder.iterdir()}.values())


def verdict(what: str, ratio: float, most: float) -> str:
    return f"{what} {ratio:.3g}×, at most {most}: {'met' if ratio <= most else 'missed'}"


def manager_trial(incremental: bool, trains_all: bool, synced: bool, setting: Setting) -> Trial:
    """Old checkpoints are deleted off the clock. The incremental run of 1% keeps 10, and is timed from save 11 on."""
    train = Tensorkeep().tk.train
    arrays = workloads.arrays("bert", setting.scale)
    # One layer's query and value kernels with their slots are 1.08% of the bytes.
    trained = [
        array for name, array in arrays.items() if trains_all or re.search("layer_0/.*(query|value)/kernel", name)
    ]
    is_sparing = incremental and not trains_all
    kept = 10 if is_sparing else 2 if incremental else 1
    manager = train.CheckpointManager(
        train.Checkpoint(model=arrays), setting.folder, None, incremental=incremental, durable=synced
    )
    saved = []
    # For each save, its seconds and the bytes that it wrote.
    costs = []

    def step() -> None:
        while len(saved) > kept - is_sparing:
            train.remove_checkpoint(saved.pop(0))
        for array in trained:
            array += 1
        os.sync()

    def save() -> Reported | None:
        before, start = bytes_written(), time.perf_counter()
        saved.append(manager.save())
        seconds = time.perf_counter() - start
        costs.append((seconds, bytes_written() - before))
        if not is_sparing or len(costs) <= kept:
            return None
        written = max(size for _, size in costs[4:])
        changed, full = (sum(array.nbytes for array in some) for some in (trained, arrays.values()))
        notes = [
            verdict("bytes written over changed", written / changed, 1.2),
            verdict("space of 10 over a full one", disk_space(setting.folder) / full, 2.2),
            f"the fourth save, which verifies its file, took {costs[3][0] * 1000:.0f} ms",
        ]
        return Reported(seconds, note="; ".join(notes))

    for _ in range(kept if incremental else 0):
        step()
        save()
    return Trial(save, before=step)


def contenders(trains_all: bool, synced: bool) -> list[Contender]:
    return [
        Contender(name, partial(manager_trial, name == OURS, trains_all, synced), True, synced) for name in (OURS, FULL)
    ]


def hash_probe(setting: Setting) -> Trial:
    return probes.hash_trial(setting, workloads.size_of("bert", setting.scale))


ROWS = [
    Row(
        "bert, 1% trained: incremental save, synced",
        [*contenders(trains_all=False, synced=True), Contender(f"{PROBE} (hash only)", hash_probe, True)],
        {FULL: 3},
    ),
    Row("bert, all trained: incremental save, synced", contenders(trains_all=True, synced=True), {FULL: 1 / 1.1}),
    Row("bert, all trained: incremental save, not synced", contenders(trains_all=True, synced=False), {FULL: 1 / 1.1}),
]
