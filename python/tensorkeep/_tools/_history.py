"""The checkpoints of a training run, seen together."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from tensorkeep import _native
from tensorkeep._types import StrPath


@dataclass(frozen=True)
class WeightStatistics:
    """The floating weights of one checkpoint, taken as one vector. Optimizer state and counters are not among them."""

    norm: float
    non_finite: int
    """How many values are NaN or infinite."""
    change: float | None
    """The distance from the weights of the checkpoint before. None for the first, or if that is of another model."""
    moved_most: str | None
    """The layer with the largest share in `change`."""
    moved_most_weight: str | None
    blew_up: bool
    """Whether this is where the weights began to run away, which is usually before the first NaN."""


@dataclass(frozen=True)
class HistoryEntry:
    """One checkpoint of a run."""

    path: str
    step: int | None
    time: float
    """When it was saved, as `time.time` counts."""
    nbytes: int
    """The size of its files."""
    metric: float | None
    pinned: bool
    metadata: Any
    """What was given to its save, or None."""
    statistics: WeightStatistics | None
    """None unless they were asked for, and if the checkpoint cannot be read."""
    shared_nbytes: int = 0
    """The part of `nbytes` that is in files which it shares with another checkpoint of the folder."""

    @property
    def own_nbytes(self) -> int:
        """The rest of `nbytes`, which deleting this checkpoint would free."""
        return self.nbytes - self.shared_nbytes


def history(
    folder: StrPath,
    *,
    statistics: bool = False,
    html: StrPath | None = None,
    force: bool = False,
    threads: int | None = None,
) -> list[HistoryEntry]:
    """Lists the checkpoints of a training folder, oldest first, with or without a state file.

    Args:
        folder: The training folder.
        statistics: Read the weights, in bounded memory, for their norm and change and for where training blew up.
        html: Write a page here with the curves of those, and a histogram of each layer. It implies `statistics`.
        force: Replace the file at `html` even if it is not such a page.
        threads: The most threads to use.

    Raises:
        NotFoundError: The folder has no checkpoint.
    """
    return [
        HistoryEntry(
            path,
            step,
            time,
            nbytes,
            metric,
            pinned,
            json.loads(metadata or "null"),
            found and WeightStatistics(*found),
            shared,
        )
        for path, step, time, nbytes, metric, pinned, metadata, found, shared in _native.history(
            folder, statistics, html, force, threads
        )
    ]
