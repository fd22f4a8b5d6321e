"""Converting: a plain copy against the disk's own speed, and casts and transposes against NumPy."""

import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import workloads
from model import OURS, PROGRAMS, Contender, Row, Setting, Trial, empty_folder, sync_folder


def folders_with_bert(setting: Setting) -> tuple[Path, Path]:
    import tensorkeep as tk

    source, target = setting.folder / "source", setting.folder / "target"
    tk.save(source / "model", workloads.arrays("bert", setting.scale))
    target.mkdir()
    return source, target


def our_copy(name: str, setting: Setting) -> Trial:
    source, target = folders_with_bert(setting)
    call = [PROGRAMS / "tensorkeep", "convert", source / "model", target / name]
    return Trial(partial(subprocess.run, call, capture_output=True, check=True), after=partial(empty_folder, target))


def cp_and_sync(setting: Setting) -> Trial:
    source, target = folders_with_bert(setting)

    def run() -> None:
        subprocess.run(["cp", "--reflink=never", *source.iterdir(), target], check=True)
        sync_folder(target)

    return Trial(run, after=partial(empty_folder, target))


def our_change(options: dict[str, str], setting: Setting) -> Trial:
    import tensorkeep as tk

    source, target = folders_with_bert(setting)
    run = partial(tk.convert, source / "model", target / "model", durable=False, **options)
    return Trial(run, after=partial(empty_folder, target))


def numpy_change(change: Callable[[np.ndarray], np.ndarray], setting: Setting) -> Trial:
    arrays = workloads.arrays("bert", setting.scale)
    return Trial(lambda: [change(array) for array in arrays.values()])


def to_bfloat16(array: np.ndarray) -> np.ndarray:
    import ml_dtypes

    return array.astype(ml_dtypes.bfloat16)


def copy_row(title: str, name: str) -> Row:
    contenders = [Contender(OURS, partial(our_copy, name), True, True), Contender("cp", cp_and_sync, False, True)]
    return Row(title, contenders, {"cp": 1 / 1.5})


def change_row(title: str, options: dict[str, str], change: Callable[[np.ndarray], np.ndarray]) -> Row:
    """We go from file to file, checking and making checksums. NumPy only goes from memory to memory."""
    contenders = [
        Contender(OURS, partial(our_change, options), True, False),
        Contender("NumPy, in memory", partial(numpy_change, change)),
    ]
    return Row(title, contenders, {"NumPy, in memory": 1})


ROWS = [
    copy_row("bert: convert to V2, against cp and sync", "model"),
    copy_row("bert: convert to safetensors, against cp and sync", "model.safetensors"),
    change_row("bert: cast to bfloat16, file to file", {"cast": "bfloat16"}, to_bfloat16),
    change_row("bert: transpose, file to file", {"transpose": ".*"}, lambda array: array.T.copy()),
]
