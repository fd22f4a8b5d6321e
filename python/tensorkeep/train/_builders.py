"""Builders, and the save and restore that they make of a `var_list`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkeep import _native
from tensorkeep._types import Array, StrPath
from tensorkeep.train._saveables import Leaf, SaveableObject, SaveSpec, VariableSaveable, VarList
from tensorkeep.train._saver_binding import Engine, Settings
from tensorkeep.train._saver_def import SaverDef


class BaseSaverBuilder:
    """Decides how saveables reach their files and come back. Derive from it to log, rename, transform or fetch values.

    Pass the `filename` that a method is given on unchanged, and it keeps the Saver's settings and its open checkpoint.

    Args:
        write_version: 1 or 2. It replaces the Saver's.
    """

    def __init__(self, write_version: int = 2) -> None:
        self.write_version = write_version

    def save_op(self, filename: str, saveables: Sequence[SaveableObject]) -> None:
        """Writes one shard as an unsharded checkpoint at `filename`.

        The shards of a save are written at the same time, from several threads. For sharded V2, `filename` is a part
        that is then merged.
        """
        durable, threads = (filename.durable, filename.threads) if isinstance(filename, _Destination) else (True, None)
        _native.save_saveables(filename, list(saveables), self.write_version, durable, threads)

    def restore_op(self, filename: str, saveable: SaveableObject, preferred_shard: int) -> list[Array]:
        """One array for each spec of `saveable`. `preferred_shard` is the number of its shard, or -1 if unsharded."""
        return _read(filename, [saveable])

    def bulk_restore(
        self, filename: str, saveables: Sequence[SaveableObject], preferred_shard: int, restore_sequentially: bool
    ) -> list[Array]:
        """One array for each spec of one shard's saveables, in order. Whatever it returns is assigned.

        This one calls `restore_op` for each. With `restore_sequentially` it is given one saveable at a time.
        """
        return [array for saveable in saveables for array in self.restore_op(filename, saveable, preferred_shard)]

    def build(
        self,
        var_list: VarList,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int = 5,
        keep_checkpoint_every_n_hours: float = 10000,
        name: str | None = None,
        restore_sequentially: bool = False,
        filename: StrPath = "model",
        *,
        build_save: bool = True,
        build_restore: bool = True,
        durable: bool = True,
        threads: int | None = None,
    ) -> SaverOps:
        """Makes a save, a restore or both of `var_list`. The other arguments are as for `Saver`."""
        engine = Engine(
            Settings(
                reshape=bool(reshape),
                sharded=bool(sharded),
                max_to_keep=max_to_keep or 0,
                keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours,
                name=name or "",
                restore_sequentially=bool(restore_sequentially),
                filename=filename,
                durable=bool(durable),
                threads=threads,
                builder_calls=BuilderCalls(self, bool(durable), threads),
                build_save=bool(build_save),
                build_restore=bool(build_restore),
            )
        )
        engine.build(var_list)
        return SaverOps(engine)


class BulkSaverBuilder(BaseSaverBuilder):
    """The default builder: it fetches a whole shard in one read, and never calls `restore_op`.

    Unless it is derived from, variables are read straight into their own memory.
    """

    def bulk_restore(
        self, filename: str, saveables: Sequence[SaveableObject], preferred_shard: int, restore_sequentially: bool
    ) -> list[Array]:
        """One array for each spec of the saveables, all fetched by one read."""
        return _read(filename, saveables)


class SaverOps:
    """What a builder's `build` returns: a save and a restore, with no steps, state file or retention."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def saver_def(self) -> SaverDef:
        return self._engine.saver_def()

    def save(self, filename: StrPath | None = None) -> str:
        """Writes a checkpoint, by default at the `filename` of the build, and returns the path that opens it."""
        with self._engine.lock:
            return self._engine.bound().write(self._engine.settings.filename if filename is None else filename)

    def restore(self, filename: StrPath | None = None) -> None:
        """As `Saver.restore`, by default from the `filename` of the build."""
        self._engine.restore(self._engine.settings.filename if filename is None else filename)


class _Destination(str):
    durable: bool
    threads: int | None


class _Source(str):
    reader: _native.Reader


def _read(filename: str, saveables: Sequence[SaveableObject]) -> list[Array]:
    reader = filename.reader if isinstance(filename, _Source) else _native.Reader(filename, None, True)
    return _native.read_saveables(reader, list(saveables))


class BuilderCalls:
    """What the extension calls in order to reach a builder."""

    def __init__(self, builder: BaseSaverBuilder, durable: bool, threads: int | None) -> None:
        if not isinstance(builder, BaseSaverBuilder):
            raise TypeError(f"a builder must be a BaseSaverBuilder, not a {type(builder).__name__}")
        self._builder = builder
        self._durable = durable
        self._threads = threads
        self.write_version = builder.write_version
        self.is_stock_bulk = type(builder) is BulkSaverBuilder and vars(builder).keys() == {"write_version"}

    def saveable(self, key: str, slice_spec: str, dtype: str, leaf: Leaf) -> SaveableObject:
        return VariableSaveable(leaf.owner, [SaveSpec(leaf.array, slice_spec, key, dtype, leaf.device)], key)

    def save(self, path: str, saveables: list[SaveableObject]) -> None:
        filename = _Destination(path)
        filename.durable, filename.threads = self._durable, self._threads
        self._builder.save_op(filename, saveables)

    def restore(self, reader: _native.Reader, saveables: list[SaveableObject], shard: int, sequentially: bool) -> Any:
        filename = _Source(reader.path)
        filename.reader = reader
        return self._builder.bulk_restore(filename, saveables, shard, sequentially)
