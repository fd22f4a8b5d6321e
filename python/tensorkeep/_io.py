"""Saving and loading a dict of arrays."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from tensorkeep import _native
from tensorkeep._arrays._distributed import as_collective, local_part
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._reader import Reader
from tensorkeep._types import Array, StrPath

_Part = tuple[Any, tuple[int, ...], tuple[int, ...]]


def save(
    path: StrPath,
    tensors: Mapping[str, Any],
    *,
    durable: bool = True,
    format: Literal["v1", "v2", "safetensors", "npz"] | None = None,
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    group: Any = None,
    threads: int | None = None,
) -> str:
    """Writes `tensors` as one checkpoint, and returns the path that opens it.

    Any checkpoint at `path` is replaced in one step: whatever fails, the old one or the new one is whole. Missing
    folders are made. The arrays must not change until the call returns.

    Args:
        path: A prefix such as "run/model", or a file that ends in ".safetensors" or ".npz".
        tensors: Each value is a NumPy array, a DLPack array on the CPU, or anything that `numpy.asarray` takes. A
            `Sharded`, a list of them or a PyTorch DTensor is stored as slices of a larger tensor.
        durable: False skips the syncs. The save is then still atomic if the process dies, but not if the machine does.
        format: By default V2, unless `path` ends like another format.
        shards: How many data files to spread the tensors over.
        max_shard_bytes: The largest size of a data file, instead of their number.
        group: An mpi4py communicator or a torch process group, all of whose ranks make this call together.
        threads: The most threads to use. By default TENSORKEEP_THREADS, or one for each usable processor.

    Raises:
        InvalidArgumentError: A name is empty, or slices overlap or leave a hole.
        UnsupportedError: The format cannot hold a value.
        IoError: Storage failed, or another save to `path` is running.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save takes a path and then a dict from names to arrays, not a {type(tensors).__name__}")
    for option, count in (("shards", shards), ("max_shard_bytes", max_shard_bytes)):
        if count is not None and count < 1:
            raise InvalidArgumentError(f"{option} must be at least 1, not {count}")
    by_name = tensors if type(tensors) is dict else dict(tensors.items())
    collective = as_collective(group)
    return _native.save(
        path, by_name, _parts_of, format, shards or 0, max_shard_bytes or 0, durable, collective, threads
    )


def load(
    path: StrPath, names: Iterable[str] | None = None, *, mmap: bool = False, threads: int | None = None
) -> dict[str, Array]:
    """Reads every tensor of a checkpoint, or those in `names`, as writable NumPy arrays. Checksums are verified.

    `path` is as for `open`. `mmap` is as for `Reader.read_many`.
    """
    with open(path, threads=threads) as reader:
        return reader.read_many(names, mmap=mmap)


def load_into(path: StrPath, tensors: Mapping[str, Any], *, threads: int | None = None) -> None:
    """Fills arrays in place from the tensors of the same names. Other tensors in the checkpoint are left alone.

    A value is a writable NumPy array or DLPack array on the CPU. A `Sharded`, a list of them or a PyTorch DTensor gets
    just its own part, however the tensor was split when it was saved. Every name, dtype and shape is checked before
    anything is filled; if a checksum or storage fails after that, the contents of the arrays are unspecified.
    """
    targets: list[tuple[Any, ...]] = []
    for name, value in tensors.items():
        parts = _parts_of(value)
        targets += [(name, value, None, None)] if parts is None else [(name, *part) for part in parts]
    _native.Reader(path, threads, True).fill(targets)


def open(path: StrPath, *, verify_partial_reads: bool = True, threads: int | None = None) -> Reader:
    """Opens a checkpoint as a lazy, read-only mapping from names to arrays. Only its index is read now.

    Args:
        path: A prefix, any one file of a checkpoint, a V1 shard pattern, a training folder (meaning its latest
            checkpoint), a SavedModel, or safetensors. It may be a URL that fsspec can open.
        verify_partial_reads: TensorFlow stores one checksum for a whole tensor, so the first read of a part has to
            stream all of it. False reads only the part, unchecked. Large tensors that tensorkeep wrote have finer
            checksums, and are checked either way.
        threads: The most threads to use. By default TENSORKEEP_THREADS, or one for each usable processor.

    Raises:
        NotFoundError: No checkpoint is there.
        CorruptError: Its index is damaged.
    """
    return Reader(_native.Reader(path, threads, verify_partial_reads))


def _parts_of(value: object) -> list[_Part] | None:
    """The (array, full shape, offset) of each slice that `value` stands for, or None if it is a whole tensor."""
    if type(value).__name__ == "MaskedArray":
        raise TypeError("a checkpoint cannot hold the mask of a masked array; give its `filled()` or its `data`")
    candidates = value if isinstance(value, list | tuple) and value else [value]
    parts = []
    for candidate in candidates:
        part = local_part(candidate)
        if part is None:
            return None
        parts.append((part.local, part.shape, part.offset))
    return parts
