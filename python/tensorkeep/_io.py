"""Saving and loading a dict of arrays."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tensorkeep import _native
from tensorkeep._arrays._adapter import Piece
from tensorkeep._arrays._adapters import pieces_of
from tensorkeep._arrays._distributed import Sharded, as_collective
from tensorkeep._arrays._dtensor import is_dtensor
from tensorkeep._arrays._filling import Target, about, fill, planned
from tensorkeep._arrays._jax import is_key
from tensorkeep._arrays._numpy import MASK_IS_LOST, is_masked
from tensorkeep._errors import InvalidArgumentError, UnsupportedError
from tensorkeep._log import log_blocking_save
from tensorkeep._reader import Reader
from tensorkeep._types import Array, StrPath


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
    base: StrPath | None = None,
) -> str:
    """Writes `tensors` as one checkpoint, and returns the path that opens it.

    Any checkpoint at `path` is replaced in one step: whatever fails, the old one or the new one is whole. Missing
    folders are made. An array that changes meanwhile is saved as a mix of old and new values.

    Args:
        path: A prefix such as "run/model", or a file that ends in ".safetensors" or ".npz".
        tensors: Each value is an array or variable of NumPy, PyTorch, JAX, TensorFlow or Keras on any device, a DLPack
            array on the CPU, or anything that `numpy.asarray` takes. A `Sharded`, a list of them, a PyTorch DTensor or
            a sharded JAX array is stored as slices of a larger tensor.
        durable: False skips the syncs. The save is then still atomic if the process dies, but not if the machine does.
        format: By default V2, unless `path` ends like another format.
        shards: How many data files to spread the tensors over.
        max_shard_bytes: The largest size of a data file, instead of their number.
        group: An mpi4py communicator or a torch process group, all of whose ranks make this call together.
        threads: The most threads to use. By default TENSORKEEP_THREADS, or one for each usable processor.
        base: An older V2 checkpoint. Its data files are reused as far as they hold what is being saved, and become
            read-only. The new checkpoint is whole all the same. It excludes `shards`.

    Raises:
        NotFoundError: There is no checkpoint at `base`.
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
    started = time.monotonic()
    saved, size = _native.save(
        path, by_name, _pieces_to_save, format, shards or 0, max_shard_bytes or 0, durable, collective, threads, base
    )
    log_blocking_save(saved, size, started)
    return str(saved)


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

    A value is any array or variable that `save` takes; a NumPy array must be writable. An immutable array of JAX or
    TensorFlow is left as it is, and a new one takes its place in `tensors`. A value that is spread over processes or
    devices gets just its own part, however the tensor was split when it was saved. Every name, dtype and shape is
    checked before anything is filled; if a checksum or storage fails after that, the contents of the arrays are
    unspecified. From an object store all is downloaded and checked first, so a failure changes nothing.
    """
    if not hasattr(tensors, "items"):
        raise TypeError(
            f"load_into takes a path and then a dict from names to arrays, not a {type(tensors).__name__}; for a "
            "PyTorch module, pass its state_dict(), or restore it with tensorkeep.train.Checkpoint"
        )
    reader = _native.Reader(path, threads, True)
    targets: list[Target] = []
    finishes = []
    for name, value in tensors.items():
        if type(value) is np.ndarray:
            targets.append((name, value, None))
            continue
        with about(f"{reader.path}: tensor {name!r}"):
            for one in _boxes_in(value):
                pieces, finish = planned(one, tensors, name)
                targets += [(name, *piece) for piece in pieces]
                finishes.append(finish)
    fill(reader, targets, download_first=True)
    for finish in finishes:
        finish()


def open(path: StrPath, *, verify_partial_reads: bool = True, threads: int | None = None) -> Reader:
    """Opens a checkpoint as a lazy, read-only mapping from names to arrays. Only its index is read now.

    Args:
        path: A prefix, any one file of a checkpoint, a V1 shard pattern, a training folder (meaning its latest
            checkpoint), a SavedModel, safetensors, a file of Keras, PyTorch, NumPy or TensorFlow Lite, a frozen graph,
            or an archive with one of these. It may be a URL that fsspec can open.
        verify_partial_reads: TensorFlow stores one checksum for a whole tensor, so the first read of a part has to
            stream all of it. False reads only the part, unchecked. Large tensors that tensorkeep wrote have finer
            checksums, and are checked either way.
        threads: The most threads to use. By default TENSORKEEP_THREADS, or one for each usable processor.

    Raises:
        NotFoundError: No checkpoint is there.
        CorruptError: Its index is damaged.
    """
    return Reader(_native.Reader(path, threads, verify_partial_reads))


def _boxes_in(value: Any) -> list[Any]:
    """The items of a list of boxes, or else `value` alone."""
    is_list = isinstance(value, list | tuple) and len(value) > 0
    return list(value) if is_list and all(isinstance(one, Sharded) or is_dtensor(one) for one in value) else [value]


def _has_mask(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(_has_mask(item) for item in value if type(item) not in (int, float))
    return is_masked(value.local if isinstance(value, Sharded) else value)


def _pieces_to_save(value: Any) -> Sequence[tuple[Any, Any]]:
    """Each item has the fields of a Piece."""
    boxes = _boxes_in(value)
    # A tensor may come in many thousands of boxes, and the engine takes plain arrays as they are.
    if all(type(one) is Sharded and type(one.local) is np.ndarray for one in boxes):
        return [(one.local, (one.shape, one.offset)) for one in boxes]
    if _has_mask(value):
        raise TypeError(MASK_IS_LOST)
    if is_key(value):
        raise UnsupportedError("a typed random key would come back as integers; use save_tree, or save its key_data")
    # Whatever a NumPy array holds, `load` is documented to return it as numbers or as bytes.
    if isinstance(value, np.ndarray):
        return [Piece(value)]
    return [piece for one in boxes for piece in pieces_of(one)]
