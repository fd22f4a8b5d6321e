"""Values that are spread over processes, and the groups that those processes form."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterable
from typing import Any

from tensorkeep import _groups, _native
from tensorkeep._errors import UnsupportedError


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


def local_part(value: object) -> Sharded | None:
    """`value` as a Sharded over the same memory if it is one or a PyTorch DTensor, and otherwise None."""
    if isinstance(value, Sharded):
        return value
    dtensor_type = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    if dtensor_type is not None and isinstance(value, dtensor_type):
        return _part_of_dtensor(value)
    return None


def as_collective(group: Any) -> _native.Collective | None:
    """A Collective for an mpi4py communicator or a torch process group; None and a Collective pass through.

    Every rank must call this, in the same order. The results share one private duplicate of `group`, but each has a
    message tag of its own, so that several may be in use at once, each by one thread.
    """
    if group is None or isinstance(group, _native.Collective):
        return group
    return _native.Collective(_groups.open_channel(group))


# PyTorch takes time in proportion to the length of an axis to work an offset out.
_dtensor_offsets: dict[tuple[object, ...], tuple[int, ...]] = {}


def _part_of_dtensor(tensor: Any) -> Sharded:
    mesh = tensor.device_mesh
    with sys.modules["torch"].no_grad():
        local = tensor.to_local().detach()
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        if tensor.ndim == 0:
            raise UnsupportedError("this process is outside the mesh of a scalar DTensor; leave it out here")
        origin = (0,) * tensor.ndim
        return Sharded(local.new_empty(origin), shape=tensor.shape, offset=origin)
    layout = (tensor.shape, tensor.placements, tuple(mesh.shape), tuple(coordinate))
    if layout not in _dtensor_offsets:
        _require_one_box(tensor.placements, mesh.shape)
        _dtensor_offsets[layout] = tuple(tensor.__create_chunk_list__()[0].offsets)
    return Sharded(local, shape=tensor.shape, offset=_dtensor_offsets[layout])


def _require_one_box(placements: tuple[Any, ...], mesh_shape: tuple[int, ...]) -> None:
    for position, placement in enumerate(placements):
        if placement.is_partial():
            raise UnsupportedError(
                f"a DTensor placed as {placements} holds partial results, not values; redistribute it first"
            )
        # FSDP2 over tensor parallelism is strided, but the later splits of the same axis undo that exactly.
        if hasattr(placement, "split_factor"):
            later = zip(placements[position + 1 :], mesh_shape[position + 1 :], strict=True)
            splits = math.prod(size for other, size in later if getattr(other, "dim", None) == placement.dim)
            if placement.split_factor != splits:
                raise UnsupportedError(
                    f"the local elements of a DTensor placed as {placements} are not one box; redistribute it first"
                )
