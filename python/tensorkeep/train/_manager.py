"""Folders of numbered checkpoints."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex

from tensorkeep import _native
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._types import StrPath
from tensorkeep.train._checkpoint import Checkpoint, ReadOptions, SaveArguments, SaveOptions, metadata_json
from tensorkeep.train._restore import Restore, RestoreStatus
from tensorkeep.train._stopping import StopRequest
from tensorkeep.train._walker import Walker

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass
class ManagerOptions:
    """As the engine reads them."""

    max_to_keep: int | None
    keep_checkpoint_every_n_hours: float
    keep_best: int
    higher_is_better: bool
    checkpoint_name: str
    checkpoint_interval: int | None
    step_counter: Callable[[], int] | None
    init_fn: Callable[[], object] | None
    save: SaveOptions
    incremental: bool


def _count(value: SupportsIndex, name: str) -> int:
    count = operator.index(value)
    if count < 0:
        raise InvalidArgumentError(f"{name} cannot be {count}")
    return count


def _step_reader(step_counter: Any) -> Callable[[], int] | None:
    if step_counter is None:
        return None
    if isinstance(step_counter, int):
        raise InvalidArgumentError("step_counter must be a variable or a function: a plain number never changes")
    return lambda: operator.index(step_counter() if callable(step_counter) else step_counter)


class CheckpointManager:
    """Keeps a folder of numbered checkpoints, as `tf.train.CheckpointManager` does. The two can take turns on one.

    It takes charge of what the state file lists, and changes nothing until it saves. If the state file is missing or
    damaged beside checkpoints of its name, it warns and goes by the folder. One thread at a time may use it, but any
    may read its properties.

    Args:
        checkpoint: What to save.
        directory: A folder or URL.
        max_to_keep: How many of the newest stay; at least 1. None keeps them all.
        keep_checkpoint_every_n_hours: A checkpoint that is due for deletion stays for good, unlisted, if it was saved
            at least this long after the last such one.
        checkpoint_name: Checkpoints are called this, a dash and a number.
        step_counter: An integer variable, array or tensor, or a function that gives the step.
        checkpoint_interval: `save` does nothing until the step has grown by this much.
        init_fn: Called by `restore_or_initialize` if there is no checkpoint.
        keep_best: How many of those with the best `metric` stay as well. Of equals the older is better.
        higher_is_better: Whether the metric is a score and not a loss.
        incremental: Write only what has changed, and reuse the data files of an earlier checkpoint for the rest. Each
            checkpoint is still whole, and the newest two share no file. It excludes `shard_of`.
        **how: As for `Checkpoint.write`. With a `group`, all its ranks construct the manager and call its methods; rank
            0 looks after the folder, and a failure is raised on all.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: StrPath,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], object] | None = None,
        *,
        keep_best: int = 0,
        higher_is_better: bool = False,
        incremental: bool = False,
        **how: Unpack[SaveArguments],
    ) -> None:
        if not isinstance(checkpoint, Checkpoint):
            raise TypeError(f"checkpoint must be a tensorkeep.train.Checkpoint, not a {type(checkpoint).__name__}")
        self._checkpoint = checkpoint
        self._directory = os.fsdecode(directory)
        self._options = ManagerOptions(
            None if max_to_keep is None else _count(max_to_keep, "max_to_keep"),
            float(keep_checkpoint_every_n_hours or 0),
            _count(keep_best, "keep_best"),
            bool(higher_is_better),
            checkpoint_name,
            checkpoint_interval,
            _step_reader(step_counter),
            init_fn,
            SaveOptions(**how),
            bool(incremental),
        )
        self._status: RestoreStatus | None = None
        self._stop = StopRequest(how.get("group"))
        self._core = _native.ManagerCore(checkpoint._tensorkeep_core, directory, self._options)

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint

    @property
    def directory(self) -> str:
        return self._directory

    @property
    def checkpoint_interval(self) -> int | None:
        return self._options.checkpoint_interval

    @property
    def latest_checkpoint(self) -> str | None:
        """The newest prefix. Like the lists, it changes only once a save has finished."""
        return self._core.view()[0] or None

    @property
    def checkpoints(self) -> list[str]:
        """Oldest first. The best and the pinned are among them; those kept by the hour are not."""
        return list(self._core.view()[1])

    @property
    def best_checkpoints(self) -> list[str]:
        """Best first."""
        return list(self._core.view()[2])

    @property
    def pinned_checkpoints(self) -> list[str]:
        """Those that `pin` keeps from retention."""
        return list(self._core.view()[3])

    @property
    def restore_status(self) -> RestoreStatus | None:
        """Of the last `restore_or_initialize` that found a checkpoint."""
        return self._status

    def save(
        self,
        checkpoint_number: SupportsIndex | None = None,
        check_interval: bool = True,
        *,
        metric: SupportsFloat | None = None,
        pin: bool = False,
        metadata: Any = None,
    ) -> str | None:
        """Writes a checkpoint, records it in the state file, and only then deletes the surplus.

        A failed save uses up neither its number nor its interval.

        Args:
            checkpoint_number: The default is `save_counter`, moved past the numbers in the folder.
            check_interval: False saves even if the interval has not passed, unless the step is that of the last save.
                So does any save once `should_stop` has said True.
            metric: What `keep_best`, which it needs, ranks by. With none, or NaN, a checkpoint is never among the best.
            pin: Pins it from the start.
            metadata: Anything that JSON can hold. It is stored in the checkpoint, and `history` shows it.

        Returns:
            Its prefix, or None if the interval has not passed.
        """
        self._checkpoint.save_counter  # noqa: B018
        self._options.save.for_now()
        self._checkpoint._tensorkeep_logging_core()
        path = self._core.save(
            lambda: Walker(*self._checkpoint._tensorkeep_roots(), group=self._options.save.group),
            self._options,
            None if checkpoint_number is None else operator.index(checkpoint_number),
            bool(check_interval) and not self._stop.is_agreed,
            None if metric is None else float(metric),
            bool(pin),
            metadata_json(metadata),
        )
        return None if path is None else str(path)

    def restore_or_initialize(
        self, *, strict: bool = False, exclude: str | Iterable[str] = (), cast: bool = False
    ) -> str | None:
        """Restores the newest whole checkpoint and returns its prefix. If there is none it calls `init_fn`.

        Each checkpoint is verified before any of it is assigned. A damaged one is skipped with a warning, and stays on
        disk. If there are some but none is whole, this raises CorruptError, or NotFoundError if all are gone.
        It raises MismatchError if no value matches, or if a model would get none of the weights that are stored for it,
        and it warns of other values that get nothing. The next save warns of stored values that are still unused.
        The arguments are those of `Checkpoint.read`.
        """
        self._checkpoint.save_counter  # noqa: B018
        self._checkpoint._tensorkeep_logging_core()
        resumed: Any = self._core.restore_or_initialize(
            lambda: Restore(*self._checkpoint._tensorkeep_roots(), self._options.save.group, is_resuming=True),
            self._options,
            ReadOptions(strict=strict, exclude=exclude, cast=cast),
        )
        if resumed is None:
            return None
        path, restore, native = resumed
        self._status = restore.begin(native)
        return str(path)

    def stop_on(self, *signals: int) -> None:
        """Makes these signals, such as a scheduler's SIGTERM, turn `should_stop` true instead of what they did before.

        As with any handler, only the main thread may call this. Once the manager is gone they act as before again.
        """
        if not signals:
            raise InvalidArgumentError("stop_on needs a signal, as in stop_on(signal.SIGTERM)")
        self._stop.listen_for(signals)

    def should_stop(self) -> bool:
        """Whether a signal of `stop_on` has reached any rank. From then on it stays true.

        With a group, all ranks call it at the same steps and get the same answer, for one small message from each rank
        to rank 0 and back.
        """
        return self._stop.agree()

    def wait(self) -> None:
        """Waits for a background save, and raises if it failed."""
        self._checkpoint.wait()

    sync = wait

    def pin(self, prefix: StrPath) -> None:
        """Keeps one of this manager's checkpoints, across restarts too.

        No manager or Saver deletes it, and no manager or Checkpoint overwrites it. Other calls, and TensorFlow, may.
        """
        self._core.set_pinned(prefix, True)

    def unpin(self, prefix: StrPath) -> None:
        """Lets the next save delete the checkpoint if nothing else keeps it."""
        self._core.set_pinned(prefix, False)


def checkpoints_iterator(
    checkpoint_dir: StrPath,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], object] | None = None,
) -> Iterator[str]:
    """Yields the latest checkpoint of a folder, and then each new one, looking once a second.

    Saves in between are skipped, and a rewrite under the same name is not seen.

    Args:
        checkpoint_dir: The folder, which need not exist yet.
        min_interval_secs: The least time from one result to the next.
        timeout: After this many seconds without a new one it ends. None waits for ever.
        timeout_fn: Called at each timeout. If it returns false, the waiting goes on.
    """
    watcher = _native.CheckpointWatcher(checkpoint_dir, min_interval_secs, timeout, timeout_fn)
    while (path := watcher.next()) is not None:
        yield str(path)
