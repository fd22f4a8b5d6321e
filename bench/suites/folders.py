"""Whether work on a folder grows in step with its checkpoints, and what unrelated files cost a save."""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from model import OURS, PROBE, Contender, Row, Setting, Trial
from suites.reliability import LEAST_RATIO, TENTH

CHECKPOINTS = 10_000
UNRELATED_FILES = 200_000


def fill(folder: Path, count: int) -> None:
    """A run that has kept `count` checkpoints, and in which every tenth save died once."""
    from tensorkeep import train

    shutil.rmtree(folder, ignore_errors=True)
    train.Checkpoint(w=np.zeros(4)).write(folder / "ckpt-1", durable=False)
    for step in range(2, count + 1):
        for suffix in (".index", ".data-00000-of-00001"):
            os.link(folder / f"ckpt-1{suffix}", folder / f"ckpt-{step}{suffix}")
    for step in range(1, count, 10):
        (folder / f"ckpt-{step}.tk-lock").touch()
    paths = [folder / f"ckpt-{step}" for step in range(1, count + 1)]
    start = time.time() - 2 * count
    times = [start + step for step in range(1, count + 1)]
    train.update_checkpoint_state(folder, paths[-1], paths, None, times, start)


def lower_the_limit(folder: Path) -> None:
    from tensorkeep import train

    train.CheckpointManager(train.Checkpoint(w=np.zeros(4)), folder, 3, durable=False).save()


def tidy(folder: Path) -> None:
    import tensorkeep as tk

    tk.tidy(folder, apply=True)


def scaling_trial(work: Callable[[Path], None], times: int, setting: Setting) -> Trial:
    count = max(5, round(CHECKPOINTS * setting.scale) // times)
    folders = [setting.folder / str(copy) for copy in range(times)]
    return Trial(lambda: [work(one) for one in folders], before=lambda: [fill(one, count) for one in folders])


def scaling_row(title: str, work: Callable[[Path], None]) -> Row:
    contenders = [Contender(name, partial(scaling_trial, work, times)) for name, times in ((OURS, 1), (TENTH, 10))]
    return Row(f"{CHECKPOINTS:,} checkpoints: {title}", contenders, {TENTH: LEAST_RATIO})


def crowd(setting: Setting) -> None:
    for number in range(round(UNRELATED_FILES * setting.scale)):
        (setting.folder / f"sample-{number}.jpg").touch()


def crowded_save(setting: Setting) -> Trial:
    from tensorkeep import train

    crowd(setting)
    manager = train.CheckpointManager(train.Checkpoint(w=np.zeros(4)), setting.folder, 1, durable=False)
    manager.save()
    return Trial(manager.save, before=lambda: None)


def three_listings(setting: Setting) -> Trial:
    crowd(setting)
    return Trial(lambda: [len(os.listdir(setting.folder)) for _ in range(3)], before=lambda: None)


ROWS = [
    scaling_row("a manager's save that deletes all but 3", lower_the_limit),
    scaling_row("tidy", tidy),
    Row(
        f"A manager's save beside {UNRELATED_FILES:,} other files",
        [Contender(OURS, crowded_save), Contender(f"{PROBE}, three listings", three_listings)],
        {f"{PROBE}, three listings": 0.85},
    ),
]
