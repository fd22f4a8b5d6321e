"""NumPy's basic indexing, as a box to read and the steps within it."""

import operator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class IndexedBox:
    """The smallest box around the elements that an index selects."""

    axes: tuple[range | int, ...]
    """For each axis, the indices selected; a bare integer drops the axis from the result."""

    @property
    def offset(self) -> tuple[int, ...]:
        return tuple(axis if isinstance(axis, int) else min(axis[0], axis[-1]) if axis else 0 for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(1 if isinstance(axis, int) else abs(axis[-1] - axis[0]) + 1 if axis else 0 for axis in self.axes)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes if isinstance(axis, range))

    @property
    def is_dense(self) -> bool:
        """Whether the result has every element of the box, in the same order."""
        return all(isinstance(axis, int) or axis.step == 1 for axis in self.axes)

    @property
    def steps(self) -> list[tuple[int, int, int]]:
        """The start, count and step along each axis. Python's steps may be of any size, so an unused one is 1."""
        ranges = (range(axis, axis + 1) if isinstance(axis, int) else axis for axis in self.axes)
        return [(axis.start, len(axis), axis.step if len(axis) > 1 else 1) for axis in ranges]

    def with_all_axes(self, result: Any) -> Any:
        """A view of `result` with the dropped axes put back."""
        if len(self.result_shape) == len(self.axes):
            return result
        return result[tuple(None if isinstance(axis, int) else slice(None) for axis in self.axes)]


def box_of_index(index: Any, shape: tuple[int, ...]) -> IndexedBox:
    """Raises IndexError or TypeError, as NumPy would."""
    items = list(index) if isinstance(index, tuple) else [index]
    rest = next((position for position, item in enumerate(items) if item is ...), len(items))
    del items[rest : rest + 1]
    if len(items) > len(shape):
        raise IndexError(f"there are {len(items)} indices for the shape {shape}")
    items[rest:rest] = [slice(None)] * (len(shape) - len(items))
    return IndexedBox(tuple(_select(item, size) for item, size in zip(items, shape, strict=True)))


def _select(item: Any, size: int) -> range | int:
    if isinstance(item, slice):
        return range(size)[item]
    if isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "ndim", 0) != 0:
        raise TypeError(f"an index is made of integers, slices and one '...', not of {type(item).__name__}")
    if not -size <= operator.index(item) < size:
        raise IndexError(f"the index {item} is outside an axis of size {size}")
    return operator.index(item) % size
