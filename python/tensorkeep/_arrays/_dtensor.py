"""Which box of a PyTorch DTensor this process holds."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from tensorkeep._arrays._adapter import Index
from tensorkeep._errors import UnsupportedError


def is_dtensor(value: object) -> bool:
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return kind is not None and isinstance(value, kind)


def local_box(tensor: Any) -> tuple[Any, tuple[Index, Index]]:
    """The local tensor, over the same memory, and the whole shape with its offset in that."""
    mesh, shape = tensor.device_mesh, tuple(tensor.shape)
    with sys.modules["torch"].no_grad():
        local = tensor.to_local().detach()
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        if tensor.ndim == 0:
            raise UnsupportedError("this process is outside the mesh of a scalar DTensor; leave it out here")
        origin = (0,) * tensor.ndim
        return local.new_empty(origin), (shape, origin)
    offset, lengths = box_on_mesh(shape, tensor.placements, tuple(mesh.shape), coordinate)
    if lengths != tuple(local.shape) and (local.numel() != 0 or 0 not in lengths):
        raise UnsupportedError(
            f"a DTensor of shape {list(shape)} placed as {tensor.placements} should have {list(lengths)} elements "
            f"here, but has {list(local.shape)}; redistribute it first"
        )
    return local, (shape, offset if local.numel() else (0,) * len(shape))


def box_on_mesh(shape: Index, placements: Sequence[Any], mesh: Index, coordinate: Sequence[int]) -> tuple[Index, Index]:
    """The offset and the shape of the box at one coordinate of a mesh.

    Each mesh axis cuts what the ones before it left, as `torch.chunk` does. PyTorch's own offsets are not used, since
    they are wrong for a strided placement when the sizes do not divide evenly.
    """
    offset, lengths = [0] * len(shape), list(shape)
    for axis in _order_of_cuts(placements, mesh):
        dim = placements[axis].dim
        chunk = -(-lengths[dim] // mesh[axis])
        start = min(chunk * coordinate[axis], lengths[dim])
        offset[dim] += start
        lengths[dim] = min(chunk, lengths[dim] - start)
    return tuple(offset), tuple(lengths)


def _order_of_cuts(placements: Sequence[Any], mesh: Index) -> list[int]:
    """Mesh axes cut from left to right, but a strided one waits for those that make up its split factor.

    That is how FSDP2 says that it shards what tensor parallelism has already sharded.
    """
    order: list[int] = []
    for axis, placement in reversed(list(enumerate(placements))):
        if placement.is_partial():
            raise UnsupportedError(
                f"a DTensor placed as {placements} holds partial results, not values; redistribute it first"
            )
        if placement.is_replicate():
            continue
        position, splits, wanted = 0, 1, getattr(placement, "split_factor", 1)
        while splits < wanted and position < len(order):
            splits *= mesh[order[position]] if placements[order[position]].dim == placement.dim else 1
            position += 1
        if splits != wanted or not hasattr(placement, "dim"):
            raise UnsupportedError(
                f"the local elements of a DTensor placed as {placements} are not one box; redistribute it first"
            )
        order.insert(position, axis)
    return order
