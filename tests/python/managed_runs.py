"""A small training run under a CheckpointManager, and ways to look at its folder and to harm it."""

import numpy as np

from tensorkeep.train import Checkpoint, CheckpointManager, Variable


def manage(folder, max_to_keep=3, **options):
    checkpoint = Checkpoint(a=np.zeros(4), b=np.zeros(4), step=Variable(0))
    return CheckpointManager(checkpoint, folder, max_to_keep, **{"durable": False} | options)


def save(manager, value, **options):
    manager.checkpoint.a[:] = manager.checkpoint.b[:] = value
    return manager.save(**options)


def filled(folder, count=3, **options):
    manager = manage(folder, **options)
    for value in range(1, count + 1):
        save(manager, value)
    return manager


def values(manager):
    return {*manager.checkpoint.a, *manager.checkpoint.b}


def numbers(paths):
    return [int(str(path).removesuffix(".index").rpartition("-")[2]) for path in paths]


def on_disk(folder):
    return sorted(numbers(folder.glob("ckpt-*.index")))


def replace(path, contents):
    """Many times faster than writing over the file, which some file systems follow with a flush."""
    path.unlink(missing_ok=True)
    path.write_bytes(contents)


def flip(path, bit):
    contents = bytearray(path.read_bytes())
    contents[bit // 8] ^= 1 << bit % 8
    replace(path, contents)
