"""What an adapter does for the arrays of its framework, and the forms in which the engine takes them."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorkeep._types import Array

Index = tuple[int, ...]
# What JSON has to remember about an array so that one of the same kind can be made from its elements.
Traits = dict[str, Any]


class DeviceArray(abc.ABC):
    """Elements that the engine cannot address. It moves them a few megabytes at a time, on several threads at once."""

    def __init__(self, dtype: str, shape: Index) -> None:
        self.dtype = dtype
        self.shape = tuple(shape)

    @abc.abstractmethod
    def copy_out(self, offset: Index, out: Array) -> None:
        """Fills `out`, which is valid only during the call, from the box that starts at `offset`."""

    @abc.abstractmethod
    def copy_in(self, offset: Index, values: Array) -> None:
        """The reverse of `copy_out`."""

    @abc.abstractmethod
    def on_host(self) -> Any:
        """All the elements at once, in a form that the engine can address."""


class Piece(NamedTuple):
    """A tensor, or one box of one."""

    array: Any
    """A NumPy array, a DLPack array on the CPU, or a DeviceArray."""
    box: tuple[Index, Index] | None = None
    """The shape of the whole tensor and the offset in it."""


class Filling(NamedTuple):
    """How one value is restored: its pieces are filled, and then `finish` is called."""

    pieces: list[Piece]
    finish: Callable[[], Any]
    """Returns what now holds the values. If that is a new object, the caller puts it in the place of the old."""


class Adapter(abc.ABC):
    """Reads and fills one kind of array. Its methods raise UnsupportedError for one that a checkpoint cannot hold."""

    @abc.abstractmethod
    def pieces(self, value: Any) -> list[Piece]:
        """The present elements of all of `value` that this process holds, with no copy where that is possible."""

    @abc.abstractmethod
    def filling(self, value: Any) -> Filling:
        """Fills `value` in place, or a new array like it if it is immutable."""

    def filling_like(self, template: Any) -> Filling:
        """Fills a new array like `template`. A variable, which is known by its identity, is filled in place."""
        return self.filling(template)

    def is_immutable(self, value: Any) -> bool:
        return False

    def may_be_replaced(self, value: Any) -> bool:
        """Whether `filling` may end with a new object."""
        return self.is_immutable(value)

    def name(self, value: Any) -> str | None:
        """The name that the value has of its own, if any."""
        return None

    def traits(self, value: Any) -> Traits:
        return {}


class HostVariable(abc.ABC):
    """One of this package's own variables, which holds a NumPy array."""

    name: str

    @abc.abstractmethod
    def numpy(self) -> Array: ...


def slices_at(offset: Index, shape: Index) -> tuple[Any, ...]:
    """The index of a box. It ends in an ellipsis, so that it gives a view of an array without axes too."""
    return (*(slice(start, start + length) for start, length in zip(offset, shape, strict=True)), ...)


def aligned_empty(shape: Index, dtype: Any) -> Array:
    """An uninitialised array that starts on a cache line, which JAX and TensorFlow ask of memory that they adopt."""
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        return np.empty(shape, dtype)
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    block = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, block, -block.__array_interface__["data"][0] % 64)
