"""Which adapter serves a value, and the adapters of objects that hold another framework's array."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensorkeep._arrays import _jax, _numpy, _tensorflow, _torch
from tensorkeep._arrays._adapter import Adapter, DeviceArray, Filling, HostVariable, Piece, Traits
from tensorkeep._arrays._distributed import Sharded
from tensorkeep._errors import UnsupportedError
from tensorkeep._types import Array

_Answer = TypeVar("_Answer")


class _HolderAdapter(Adapter):
    """For an object that holds one array, and keeps its identity when that is replaced."""

    def held(self, holder: Any) -> Any:
        raise NotImplementedError

    def hold(self, holder: Any, array: Any) -> None:
        raise NotImplementedError

    def pieces(self, value: Any) -> list[Piece]:
        return pieces_of(self.held(value))

    def filling(self, value: Any) -> Filling:
        array = self.held(value)
        pieces, make = (adapter_for(array) or _AS_IT_IS).filling(array)

        def finish() -> Any:
            if (made := make()) is not array:
                self.hold(value, made)
            return value

        return Filling(pieces, finish)


class _ShardedAdapter(_HolderAdapter):
    def held(self, holder: Sharded) -> Any:
        return holder.local

    def hold(self, holder: Sharded, array: Any) -> None:
        holder.local = array

    def pieces(self, value: Sharded) -> list[Piece]:
        return self._placed(super().pieces(value), value)

    def filling(self, value: Sharded) -> Filling:
        pieces, finish = super().filling(value)
        return Filling(self._placed(pieces, value), finish)

    @staticmethod
    def _placed(pieces: list[Piece], value: Sharded) -> list[Piece]:
        def offset(inner: Any) -> tuple[int, ...]:
            return value.offset if inner is None else tuple(map(sum, zip(value.offset, inner[1], strict=False)))

        return [Piece(piece.array, (value.shape, offset(piece.box))) for piece in pieces]


class _KerasVariableAdapter(_HolderAdapter):
    def held(self, holder: Any) -> Any:
        # In that case `value` would make up a placeholder from the initializer.
        if holder._value is None:
            raise UnsupportedError(
                f"the Keras variable {holder.path!r} has no value at the moment; during `fit`, give the checkpoint "
                "the model that it belongs to"
            )
        return holder._value

    def hold(self, holder: Any, array: Any) -> None:
        holder.assign(array)

    def name(self, value: Any) -> str:
        return str(value.path)


class _NnxVariableAdapter(_HolderAdapter):
    def held(self, holder: Any) -> Any:
        return raw_value(holder)

    def hold(self, holder: Any, array: Any) -> None:
        set_raw_value(holder, array)


def set_raw_value(nnx_variable: Any, array: Any) -> None:
    """The raw value, because the hooks of a variable have already had their say about what was saved."""
    if hasattr(nnx_variable, "set_raw_value"):
        nnx_variable.set_raw_value(array)
    else:
        nnx_variable.raw_value = array


def is_nnx_variable(value: Any) -> bool:
    return is_of(type(value), "flax.nnx", "Variable")


def raw_value(nnx_variable: Any) -> Any:
    return nnx_variable.get_raw_value() if hasattr(type(nnx_variable), "get_raw_value") else nnx_variable.raw_value


_AS_IT_IS = _numpy.InPlaceAdapter()
_NNX_VARIABLE = _NnxVariableAdapter()
_JAX = _jax.JaxAdapter()

# A framework that is not imported can have made no value. The first row that fits decides.
_FRAMEWORK_TYPES: tuple[tuple[str, str, Adapter], ...] = (
    ("torch", "Tensor", _torch.TorchAdapter()),
    ("keras", "Variable", _KerasVariableAdapter()),
    ("flax.nnx", "Variable", _NNX_VARIABLE),
    ("jax", "ShapeDtypeStruct", _JAX),
    ("jax", "Array", _JAX),
    ("jax.core", "Tracer", _JAX),
    ("tensorflow", "Tensor", _tensorflow.TensorFlowTensorAdapter()),
)


def is_of(kind: type, module: str, name: str) -> bool:
    """Whether `kind` derives from a class of a module that need not be installed."""
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and base in kind.__mro__


def remembered_by_type(question: Callable[[type], _Answer]) -> Callable[[type], _Answer]:
    """For a question that is asked about the type of every object in a save or restore."""
    return functools.lru_cache(maxsize=4096)(question)


@remembered_by_type
def _adapter_of_type(kind: type) -> Adapter | None:
    own = ((np.ndarray, _numpy.NumpyAdapter), (HostVariable, _numpy.HostVariableAdapter), (Sharded, _ShardedAdapter))
    for base, make in own:
        if issubclass(kind, base):
            return make()
    for module, name, adapter in _FRAMEWORK_TYPES:
        if is_of(kind, module, name):
            return adapter
    if hasattr(kind, "assign") and hasattr(kind, "numpy"):
        return _tensorflow.AssignedVariableAdapter()
    return _AS_IT_IS if hasattr(kind, "__dlpack__") else None


def adapter_for(value: Any) -> Adapter | None:
    """None if `value` is not an array or a variable."""
    adapter = _adapter_of_type(type(value))
    return None if adapter is _NNX_VARIABLE and adapter_for(raw_value(value)) is None else adapter


def is_tensor(value: object) -> bool:
    return adapter_for(value) is not None


def pieces_of(value: Any) -> list[Piece]:
    """What to save of `value`. Anything that has no adapter is left for NumPy to make an array of."""
    return (adapter_for(value) or _AS_IT_IS).pieces(value)


def filling_by_name(value: Any) -> Filling:
    """How to fill a value that the caller has given for one stored tensor.

    A NumPy array is itself the destination, and the engine refuses one that it cannot write to: whoever hands one over
    expects to find the values there.
    """
    is_numpy = isinstance(value, np.ndarray) and not _numpy.is_masked(value)
    return (_AS_IT_IS if is_numpy else adapter_for(value) or _AS_IT_IS).filling(value)


def on_host(value: Any) -> Any:
    """All of `value` in one piece that the engine can address."""
    pieces = pieces_of(value)
    if len(pieces) == 1:
        array = pieces[0].array
        return array.on_host() if isinstance(array, DeviceArray) else array
    return np.asarray(value)


def from_traits(stored: Array, torch_dtype: str | None, traits: Traits) -> Any:
    """An array of the kind that was saved, for a place that has no template."""
    if torch_dtype is not None:
        return _torch.with_traits(stored, _torch.torch_dtype(torch_dtype), traits)
    if traits.get("jax"):
        return _jax.with_traits(stored, traits)
    if traits.get("tensorflow"):
        return _tensorflow.with_traits(stored)
    try:
        return _numpy.with_traits(stored, traits)
    except (AttributeError, TypeError, ValueError) as error:
        raise UnsupportedError(f"a stored {stored.dtype} array cannot become what it was saved as: {error}") from None
