"""The `checkpoint` file of a training folder, and the checkpoints that it names."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from tensorkeep import _native
from tensorkeep._types import StrPath


@dataclass
class CheckpointState:
    """What a state file says."""

    model_checkpoint_path: str
    """The newest checkpoint."""
    all_model_checkpoint_paths: list[str]
    """Those that are kept, oldest first."""
    all_model_checkpoint_timestamps: list[float]
    """When each of those was saved, in Unix seconds; or empty."""
    last_preserved_timestamp: float
    """When the last checkpoint that is kept by the hour was saved; 0 if not recorded."""


def get_checkpoint_state(checkpoint_dir: StrPath, latest_filename: str | None = None) -> CheckpointState | None:
    """The state file of a folder, or None if there is none. The checkpoints need not exist.

    Relative paths are joined to the folder. For a path that was recorded somewhere else, Windows included, a checkpoint
    of that name in the folder takes its place.

    Raises:
        CorruptError: The file cannot be parsed, or names no checkpoint.
    """
    fields = _native.get_checkpoint_state(checkpoint_dir, state_file_name(latest_filename))
    return None if fields is None else CheckpointState(*cast("tuple[str, list[str], list[float], float]", fields))


def latest_checkpoint(checkpoint_dir: StrPath, latest_filename: str | None = None) -> str | None:
    """The newest checkpoint that the folder's state file names, or None if there is no such file or all are gone.

    If files of that checkpoint are missing, it warns and gives the newest listed one that has them all, or failing that
    the newest of which anything is left, so that damage never passes for a fresh start. Tensor data is not read.

    Raises:
        CorruptError: The state file is damaged.
    """
    return cast("str | None", _native.latest_checkpoint(checkpoint_dir, state_file_name(latest_filename)))


def update_checkpoint_state(
    save_dir: StrPath,
    model_checkpoint_path: StrPath,
    all_model_checkpoint_paths: Iterable[StrPath] | None = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Iterable[float] | None = None,
    last_preserved_timestamp: float | None = None,
    *,
    save_relative_paths: bool = True,
    durable: bool = True,
) -> None:
    """Replaces the state file in one step.

    The paths are as the caller would open them, and the newest is added to the list unless it is already last.
    """
    _native.update_checkpoint_state(
        save_dir,
        model_checkpoint_path,
        [] if all_model_checkpoint_paths is None else path_list(all_model_checkpoint_paths),
        [] if all_model_checkpoint_timestamps is None else list(all_model_checkpoint_timestamps),
        last_preserved_timestamp or 0,
        state_file_name(latest_filename),
        bool(save_relative_paths),
        bool(durable),
    )


def checkpoint_exists(checkpoint_prefix: StrPath) -> bool:
    """Whether a checkpoint of any format is there with all its files. Tensor data is not read."""
    return _native.checkpoint_exists(checkpoint_prefix)


def remove_checkpoint(checkpoint_prefix: StrPath, *, meta_graph_suffix: str = "meta") -> None:
    """Deletes a checkpoint's files, in whichever format they are, and its `.meta`. The state file stays as it is."""
    _native.remove_checkpoint(checkpoint_prefix, meta_graph_suffix)


def state_file_name(latest_filename: str | None) -> str:
    return "checkpoint" if latest_filename is None else latest_filename


def path_list(paths: Iterable[StrPath]) -> list[StrPath]:
    """Refuses a single path, whose letters would each be taken for one."""
    if isinstance(paths, str | bytes | os.PathLike):
        raise TypeError(f"expected a list of paths, not the one path {paths!r}")
    return list(paths)
