"""The name-based Saver."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterable
from typing import SupportsIndex

from tensorkeep._errors import InvalidArgumentError
from tensorkeep._log import log_blocking_save
from tensorkeep._types import StrPath
from tensorkeep.train._builders import BaseSaverBuilder, BuilderCalls
from tensorkeep.train._saveables import VarList
from tensorkeep.train._saver_binding import Engine, Settings
from tensorkeep.train._saver_def import SaverDef
from tensorkeep.train._state_file import path_list, state_file_name


class Saver:
    """Saves named arrays as numbered checkpoints, records them in a state file, and deletes old ones.

    It is `tf.compat.v1.train.Saver` with no graph and no session: values are restored in place.

    Args:
        var_list: A dict from keys to arrays, variables, lists of slices or saveables; or a list of variables and
            saveables, which are stored under their own names.
        reshape: Accept a stored tensor of another shape with as many elements. It does not apply to slices.
        sharded: Write one data file for each device, in parallel.
        max_to_keep: How many of the newest checkpoints to keep. 0 or None deletes none, and lists only the newest.
        keep_checkpoint_every_n_hours: Besides those, keep one checkpoint for good about this often.
        name: The scope of the names in the SaverDef.
        restore_sequentially: Finish each saveable before reading the next, so that only one is ever held twice.
        saver_def: An earlier build, whose version, sharding and retention replace those given here.
        builder: Replaces the default `BulkSaverBuilder`. Its own version replaces `write_version`.
        defer_build: Look at `var_list` only in `build`, so that it may grow until then.
        allow_empty: Accept having nothing to save. Saving and restoring then do nothing.
        write_version: 1 or 2. Either is restored.
        pad_step_number: Pad the step to eight characters with zeros.
        save_relative_paths: Record paths relative to their folder, so that it can be moved.
        filename: The path that the graph in a `.meta` uses when given none.
        durable: Sync files and folders, so that a save that has returned survives a power loss.
        threads: The most threads to use.
        clock: The time for retention, in Unix seconds; by default the system's.

    Raises:
        InvalidArgumentError: `var_list` is empty, gives one name to two things or two names to one thing, or an option
            is out of range.
        TypeError: `var_list` holds something that cannot be restored in place, or a key that is not a string.
    """

    def __init__(
        self,
        var_list: VarList | None = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: SaverDef | None = None,
        builder: BaseSaverBuilder | None = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = 2,
        pad_step_number: bool = False,
        save_relative_paths: bool = True,
        filename: StrPath | None = None,
        *,
        durable: bool = True,
        threads: int | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        if var_list is None and not allow_empty:
            raise InvalidArgumentError("there is no global collection of variables: give var_list")
        self._var_list = [] if var_list is None else var_list
        self._engine = Engine(
            Settings(
                reshape=bool(reshape),
                sharded=bool(sharded),
                max_to_keep=operator.index(max_to_keep or 0),
                keep_checkpoint_every_n_hours=float(keep_checkpoint_every_n_hours),
                name=name or "",
                restore_sequentially=bool(restore_sequentially),
                filename="model" if filename is None else filename,
                durable=bool(durable),
                threads=None if threads is None else operator.index(threads),
                builder_calls=None if builder is None else BuilderCalls(builder, bool(durable), threads),
                saver_def=saver_def,
                allow_empty=bool(allow_empty),
                write_version=operator.index(write_version),
                pad_step_number=bool(pad_step_number),
                save_relative_paths=bool(save_relative_paths),
                clock=clock,
            )
        )
        if not defer_build:
            self.build()

    def build(self) -> None:
        """Takes the variables of a Saver made with `defer_build`. It does nothing the second time."""
        with self._engine.lock:
            if not self._engine.is_built:
                self._engine.build(self._var_list)

    @property
    def saver_def(self) -> SaverDef:
        """How it was built."""
        return self._engine.saver_def()

    def as_saver_def(self) -> SaverDef:
        """The same as `saver_def`."""
        return self.saver_def

    def save(
        self,
        save_path: StrPath,
        global_step: SupportsIndex | None = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = False,
        write_state: bool = True,
    ) -> str | None:
        """Writes the checkpoint, then the state file, and then deletes what is no longer kept.

        The first save of a name in a folder takes charge of the checkpoints of that name which the state file lists.
        Each save also deletes what failed or killed saves of that name left, whatever `max_to_keep` is.

        Args:
            save_path: The prefix. Its folder must exist.
            global_step: An integer or an integer variable, appended after a dash.
            latest_filename: The name of the state file, which lies beside the checkpoint; "checkpoint" by default.
            meta_graph_suffix: The file with this suffix is deleted with its checkpoint, whoever wrote it.
            write_meta_graph: Also write that file: the smallest graph that TensorFlow can restore and save with.
            write_state: False leaves the state file and `last_checkpoints` as they are, and deletes nothing.

        Returns:
            The path that opens it, which for sharded V1 is a pattern; None if there is nothing to save.
        """
        step = None if global_step is None else operator.index(global_step)
        name = state_file_name(latest_filename)
        started = time.monotonic()
        with self._engine.lock:
            native = self._engine.bound()
            saved = native.save(save_path, step, name, meta_graph_suffix, bool(write_meta_graph), bool(write_state))
        if saved is None:
            return None
        log_blocking_save(str(saved), None, started)
        return str(saved)

    def restore(self, save_path: StrPath | None) -> None:
        """Fills every variable in place. Stored tensors that nothing asks for are ignored.

        `save_path` is anything that `tensorkeep.open` takes. In an object-based checkpoint, a variable is also found by
        its own name. An error that comes once values are being read says that the variables are partly restored.

        Raises:
            NotFoundError: A tensor is missing. It lists every difference, and nothing has been assigned. Where there is
                no checkpoint at all, it is a ValueError too, as in TensorFlow.
            MismatchError: Likewise, when only dtypes or shapes differ.
        """
        self._engine.restore(save_path)

    @property
    def last_checkpoints(self) -> list[str]:
        """Those that are kept, oldest first."""
        with self._engine.lock:
            return self._engine.native.last_checkpoints()

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[StrPath]) -> None:
        """Replaces `last_checkpoints` with those of the paths that exist, dated by their files."""
        with self._engine.lock:
            self._engine.native.recover_last_checkpoints(path_list(checkpoint_paths))

    def set_last_checkpoints(self, last_checkpoints: Iterable[StrPath]) -> None:
        """The same as `recover_last_checkpoints`."""
        self.recover_last_checkpoints(last_checkpoints)

    def set_last_checkpoints_with_time(self, last_checkpoints_with_time: Iterable[tuple[StrPath, float]]) -> None:
        """Replaces `last_checkpoints` with pairs of a path and its time in Unix seconds."""
        with self._engine.lock:
            self._engine.native.set_last_checkpoints_with_time(list(last_checkpoints_with_time))
