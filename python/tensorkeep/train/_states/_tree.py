"""Nests of arrays and plain values, which a restore builds anew."""

from __future__ import annotations

from typing import Any

from tensorkeep._arrays._jax import with_weak_type
from tensorkeep.train._states._state_dicts import NewTensor, State, StateTensor, TensorLike
from tensorkeep.train._states._state_json import StoredTensor


class Tree:
    """Any nest of arrays and plain values, as a child of a Checkpoint.

    A save stores all of `value` as it is then, or raises. A restore replaces `value` with a new nest and changes no
    array of the old one, which serves as the template: each array that it has gives the dtype, the shape, the library
    and the devices of the new one. It may be a `jax.ShapeDtypeStruct`, or None to take whatever is stored.

    Containers may be dicts with any plain keys, lists, tuples, named tuples, dataclasses, and whatever JAX knows as a
    pytree, such as optax states and the state of Flax NNX.
    """

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"Tree({self.value!r})"


class TreeState(State):
    keeps_template = True

    def _tensor_for(self, stored: StoredTensor, live: Any) -> StateTensor:
        # Text comes back as it was, however wide the template is.
        is_text = getattr(getattr(live, "dtype", None), "kind", "") in ("O", "S", "T", "U") and hasattr(live, "flags")
        return NewTensor(live, stored) if live is None or is_text else _Leaf(live, stored)


class _Leaf(TensorLike):
    """The template says where the array goes, and the checkpoint whether JAX saw it as a Python number."""

    def __init__(self, live: Any, stored: StoredTensor) -> None:
        super().__init__(live, stored.path)
        self._is_weak = bool(stored.traits.get("weak"))

    def _receive(self, tensor: Any) -> None:
        super()._receive(with_weak_type(tensor, self._is_weak))
