"""TensorFlow's checkpoint operations: Restore, RestoreSlice, RestoreV2 and MergeV2Checkpoints."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import cast

from numpy.typing import DTypeLike

from tensorkeep import _native
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._reader import Reader
from tensorkeep._types import Array, StrPath
from tensorkeep.train._state_file import path_list


class ReaderCache:
    """Keeps the checkpoints that were used last open, so that many small reads do not each read an index again.

    Each use first asks storage whether the files are still the same. Any number of threads may share one.
    """

    def __init__(self, capacity: int = 4) -> None:
        if capacity < 0:
            raise InvalidArgumentError(f"the capacity of a cache cannot be {capacity}")
        self._native = _native.ReaderCache(capacity)

    def open(self, path: StrPath) -> Reader:
        """Like `tensorkeep.open`."""
        return Reader(self._native.open(path))

    def clear(self) -> None:
        """Lets go of every checkpoint. An open file keeps its disk space even once it is deleted."""
        self._native.clear()

    def __len__(self) -> int:
        return len(self._native)


def restore_slice(
    file_pattern: StrPath,
    tensor_name: str,
    shape_and_slice: str,
    dt: DTypeLike,
    preferred_shard: int = -1,
    *,
    cache: ReaderCache | None = None,
) -> Array:
    """Reads a tensor of the dtype `dt` from the V1 files that a pattern matches, which together are one checkpoint.

    Args:
        file_pattern: It may hold `*`, `?` and `[…]`, but a name that exists as written is taken literally.
        tensor_name: The stored name.
        shape_and_slice: "4 3 1,2:-" is rows 1 and 2 of a tensor that must be 4×3. "" is all of it, as for Restore.
        dt: What its dtype must be.
        preferred_shard: A position among the sorted matches: that file is opened first, and the others only if it
            lacks any of what is asked for. With -1, or a position past the last file, all are opened.
        cache: Keeps the files open for later calls.
    """
    request = (tensor_name, dt, shape_and_slice)
    return cast("Array", _readers(cache).restore_slice(file_pattern, request, preferred_shard))


def restore_v2(
    prefix: StrPath,
    tensor_names: Sequence[str],
    shape_and_slices: Sequence[str],
    dtypes: Sequence[DTypeLike],
    *,
    cache: ReaderCache | None = None,
) -> list[Array]:
    """Reads tensors in the order asked for from a V2 prefix or, if it has no index, a V1 file or shard pattern."""
    if not len(tensor_names) == len(shape_and_slices) == len(dtypes):
        raise InvalidArgumentError(
            f"there are {len(tensor_names)} names, {len(shape_and_slices)} slices and {len(dtypes)} dtypes"
        )
    return _readers(cache).restore_v2(prefix, list(zip(tensor_names, dtypes, shape_and_slices, strict=True)))


def merge_v2_checkpoints(
    checkpoint_prefixes: Iterable[StrPath],
    destination_prefix: StrPath,
    delete_old_dirs: bool = True,
    *,
    durable: bool = True,
) -> None:
    """Makes one V2 checkpoint of several, and only then removes them and, if asked, the folders that this empties.

    Raises:
        InvalidArgumentError: They share a tensor, or hold slices that overlap or disagree. Nothing has changed.
    """
    _native.merge_v2_checkpoints(path_list(checkpoint_prefixes), destination_prefix, delete_old_dirs, durable)


def _readers(cache: ReaderCache | None) -> _native.ReaderCache:
    return (ReaderCache() if cache is None else cache)._native
