"""Values that are spread over processes, and the groups that those processes form."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from tensorkeep import _groups, _native


class Sharded:
    """This process's box of a larger tensor.

    `local` holds the elements, `shape` is that of the whole tensor, and `offset` is the index in it of the first
    element of `local`. Saving writes `local` as one slice, and loading fills it in place. It may be empty.
    """

    __slots__ = ("local", "offset", "shape")

    def __init__(self, local: Any, *, shape: Iterable[int], offset: Iterable[int]) -> None:
        self.local = local
        try:
            self.shape = tuple(map(operator.index, shape))
            self.offset = tuple(map(operator.index, offset))
        except TypeError:
            raise TypeError(f"shape and offset need an integer for each axis, not {shape!r} and {offset!r}") from None

    def __repr__(self) -> str:
        return f"Sharded({self.local!r}, shape={self.shape}, offset={self.offset})"


def as_collective(group: Any) -> _native.Collective | None:
    """A Collective for an mpi4py communicator or a torch process group; None and a Collective pass through.

    Every rank must call this, in the same order. The results share one private duplicate of `group`, but each has a
    message tag of its own, so that several may be in use at once, each by one thread.
    """
    if group is None or isinstance(group, _native.Collective):
        return group
    return _native.Collective(_groups.open_channel(group))
