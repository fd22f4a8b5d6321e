"""Tensors of every kind, in the form in which the engine takes an object's values."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorkeep._arrays._distributed import Sharded, local_part
from tensorkeep._errors import UnsupportedError
from tensorkeep._types import Array
from tensorkeep.train._variable import Variable

# The engine's Purpose and Fit. Plain integers, since they are passed once for each variable.
LIST, SAVE, RESTORE = range(3)
EXACT, ANY_SHAPE, ANYTHING, SETTLED = range(4)

VARIABLE_VALUE = "VARIABLE_VALUE"
UNNAMED = "Variable"

# Any other dtype of PyTorch is stored as unsigned integers with the same bits.
_STORABLE_TORCH_DTYPES = frozenset(
    f"torch.{name}"
    for names in (
        ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        ("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
        ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    )
    for name in names
)


class Value(NamedTuple):
    """The engine's LiveValue. `box` is a `shape_and_slice` string, or the whole shape and an offset."""

    attribute: str
    suffix: str
    full_name: str
    array: Any = None
    box: Any = None
    fit: int = EXACT
    assign: Callable[[Array], object] | None = None


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | Variable | Sharded) or is_torch_tensor(value)


def value_in_place(tensor: Any, name: str, purpose: int) -> Value:
    """A tensor that is saved from where it lies, and restored to there."""
    if purpose == LIST:
        return Value(VARIABLE_VALUE, "", name)
    box: Any = None
    if (part := local_part(tensor)) is not None:
        tensor, box = part.local, (part.shape, part.offset)
    if isinstance(tensor, Variable):
        tensor, box = tensor.numpy(), box or tensor.slice_spec or None
    assign = None
    if is_torch_tensor(tensor):
        tensor, assign = _torch_in_place(tensor, purpose)
    elif not isinstance(tensor, np.ndarray) and hasattr(tensor, "assign"):
        # A variable of TensorFlow or Keras, whose memory is its own affair.
        tensor, assign = tensor.numpy(), tensor.assign
    return Value(VARIABLE_VALUE, "", name, tensor, box, EXACT, assign)


def blank_like(tensor: Any) -> Any:
    """Something on the CPU with the stored dtype and the shape of `tensor`, at no cost."""
    if not is_torch_tensor(tensor):
        return tensor
    return _storable(sys.modules["torch"].empty((), dtype=tensor.dtype, device="cpu")).expand(tensor.shape)


def to_torch(array: Array, dtype: Any) -> Any:
    """A tensor over the bits of `array`. It goes through integers, because PyTorch does not know ml_dtypes."""
    bits = array if array.dtype.kind == "c" else array.view(f"i{array.itemsize}")
    return sys.modules["torch"].from_numpy(bits).view(dtype)


def _storable(tensor: Any) -> Any:
    if str(tensor.dtype) in _STORABLE_TORCH_DTYPES:
        return tensor
    return tensor.view(getattr(sys.modules["torch"], f"uint{8 * tensor.element_size()}"))


def _torch_in_place(tensor: Any, purpose: int) -> tuple[Any, Callable[[Array], object] | None]:
    if tensor.is_meta:
        raise UnsupportedError("a tensor on the meta device has no values; give it memory first, as with to_empty")
    if tensor.is_quantized or tensor.is_nested or tensor.layout != sys.modules["torch"].strided:
        raise UnsupportedError("a checkpoint holds dense tensors, not sparse, nested or quantized ones")
    if purpose == SAVE:
        return _storable(tensor if tensor.is_cpu else tensor.detach().cpu()), None
    if tensor.is_cpu and not tensor.is_conj() and not tensor.is_neg():
        return _storable(tensor), None
    return blank_like(tensor), lambda stored: tensor.detach().copy_(to_torch(stored, tensor.dtype))
