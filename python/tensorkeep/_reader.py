"""A checkpoint that is open for reading."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

from tensorkeep import _native
from tensorkeep._arrays._filling import fill_one
from tensorkeep._arrays._indexing import IndexedBox, box_of_index
from tensorkeep._errors import InvalidArgumentError, MismatchError
from tensorkeep._types import Array


@dataclass(frozen=True)
class TensorInfo:
    """What the index of a checkpoint says about one tensor."""

    name: str
    dtype: str
    """TensorFlow's name for it, such as "float32", "bfloat16" or "string"."""
    shape: tuple[int, ...]
    nbytes: int
    """The size of the values; for strings, about what they take on disk."""


class Reader(Mapping[str, Array]):
    """A checkpoint as a lazy, read-only mapping from names, in sorted order, to arrays. `tensorkeep.open` makes one.

    Every read verifies checksums and returns new memory. Any number of threads may share a Reader. If the checkpoint is
    overwritten or removed meanwhile, it goes on returning the values that it opened, or raises a NotFoundError that
    says what happened.

    Iterating gives the keys under which tensors are stored. A tensor can also be asked for by its readable name, such
    as "dense/kernel", or by its path through the model.

    Strings come as arrays of `bytes` objects, bfloat16 and the narrow types with the dtypes of ml_dtypes, and quantized
    types as plain integers that are saved again as what they were.
    """

    def __init__(self, native: _native.Reader) -> None:
        self._native: _native.Reader | None = native
        self._names: _native.TensorNames | None = _native.TensorNames(native)
        self._path = native.path
        self._format = native.format

    @property
    def path(self) -> str:
        """The prefix, file or pattern that the path given to `open` led to."""
        return self._path

    @property
    def format(self) -> str:
        """Such as "v2", "safetensors", "keras" or "pytorch". For an archive, the format of what it holds."""
        return self._format

    def info(self, name: str) -> TensorInfo:
        """Describes a tensor without reading it."""
        key = self._key_of(name)
        return TensorInfo(key, *self._opened().describe(key))

    def readable_name(self, name: str) -> str:
        """What the tools call a tensor: its variable's own name if that is unique, and otherwise its path."""
        return str(self._known_names().readable_name(name))

    def read(self, name: str, index: Any = None, out: Any = None) -> Any:
        """Reads a tensor, or a part of it, whatever pieces it is stored in.

        Args:
            name: The tensor.
            index: Integers, slices and `...` as in NumPy, such as `np.s_[:1024, 3]`, or one of TensorFlow's
                `shape_and_slice` strings. Only the stored chunks that it touches are read, and a read needs about
                the memory of its result, with steps too.
            out: A mutable array or variable on any device to fill, of the result's dtype and shape.

        Returns:
            `out` if given, and otherwise a new NumPy array.
        """
        native, name = self._opened(), self._key_of(name)
        if index is None or (isinstance(index, str) and not index):
            if out is None:
                return native.read_box(name, None, None)
            fill_one(native, name, out)
            return out

        shape = self.info(name).shape
        box = self._box_of(name, index, shape)
        if out is None:
            part = native.read_box(name, box.offset, box.shape) if box.is_dense else native.read_steps(name, box.steps)
            return cast(Array, part).reshape(box.result_shape)
        if tuple(out.shape) != box.result_shape:
            raise MismatchError(
                f"{self._path}: tensor {name!r}: the part has the shape {box.result_shape}, "
                f"but the destination has {tuple(out.shape)}"
            )
        if not box.is_dense:
            raise InvalidArgumentError(f"{self._path}: tensor {name!r}: an index with steps cannot be read into `out`")
        fill_one(native, name, box.with_all_axes(out), (shape, box.offset))
        return out

    def read_many(self, names: Iterable[str] | None = None, *, mmap: bool = False) -> dict[str, Array]:
        """Reads the tensors in `names`, or all, in one call. That is much faster than a loop.

        With `mmap`, the arrays are read-only, and where possible they are the file's own pages instead of a copy. Their
        checksums are verified once, now. Saves and retention never disturb them, but if another program writes into the
        file the values change unchecked, and if it cuts the file or the disk fails, touching them kills the process.
        """
        if isinstance(names, str):
            raise TypeError(f"names must be a list of names; for one tensor, give [{names!r}]")
        return self._opened().read_many(names, mmap)

    def close(self) -> None:
        """Lets go of the files. Arrays that were read stay valid."""
        self._native = self._names = None

    def get(self, name: str, default: Any = None) -> Any:
        """Reads the tensor, or gives `default` if there is no such name. A missing file still raises."""
        # The inherited one would take a missing data file, which is a KeyError too, for a missing name.
        return self.read(name) if name in self else default

    def __getitem__(self, name: str) -> Array:
        array: Array = self.read(name)
        return array

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self._opened() or name in self._known_names())

    def __iter__(self) -> Iterator[str]:
        return iter(self._opened().names())

    def __len__(self) -> int:
        return len(self._opened())

    # A Mapping would compare by reading everything.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._native is None else f"{len(self)} tensors"
        return f"<tensorkeep.Reader {self._path!r}, {self._format}, {state}>"

    def _opened(self) -> _native.Reader:
        if self._native is None:
            raise InvalidArgumentError(f"{self._path}: the reader is closed")
        return self._native

    def _known_names(self) -> _native.TensorNames:
        if self._names is None:
            raise InvalidArgumentError(f"{self._path}: the reader is closed")
        return self._names

    def _key_of(self, name: str) -> str:
        return name if name in self._opened() else str(self._known_names().key_of(name))

    def _box_of(self, name: str, index: Any, shape: tuple[int, ...]) -> IndexedBox:
        if isinstance(index, str):
            full_shape, extents = _native.parse_shape_and_slice(index)
            if full_shape != shape:
                raise MismatchError(
                    f"{self._path}: tensor {name!r}: its shape is {shape}, but {index!r} is a slice of {full_shape}"
                )
            index = tuple(slice(start, start + length) for start, length in extents)
        try:
            return box_of_index(index, shape)
        except (IndexError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{self._path}: tensor {name!r}: {error}") from None
