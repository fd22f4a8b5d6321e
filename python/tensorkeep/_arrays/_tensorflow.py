"""TensorFlow's tensors, and variables that are known only by their `numpy` and `assign`, as TensorFlow's are."""

from __future__ import annotations

import sys
import threading
from typing import Any

import numpy as np

from tensorkeep._arrays._adapter import Adapter, DeviceArray, Filling, Index, Piece, Traits, aligned_empty, slices_at
from tensorkeep._errors import UnsupportedError
from tensorkeep._types import Array


def with_traits(stored: Array) -> Any:
    if "tensorflow" not in sys.modules:
        raise UnsupportedError("its stored state holds TensorFlow tensors; import tensorflow before restoring it")
    return sys.modules["tensorflow"].constant(stored)


def _is_on_device(value: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    is_tensorflows = tf is not None and isinstance(value, tf.Tensor | tf.Variable)
    return is_tensorflows and "GPU" in value.device and value.dtype.is_numeric


def _host_copy(value: Any) -> Array:
    elements = value.numpy()
    # As an array of bytes, one string would lose its trailing NULs.
    return np.asarray(elements, object if isinstance(elements, bytes) else None)


def _empty_like(value: Any) -> Array:
    dtype = getattr(getattr(value, "dtype", None), "as_numpy_dtype", None)
    if dtype is None or not value.shape.is_fully_defined():
        like = _host_copy(value)
        return aligned_empty(like.shape, like.dtype)
    return aligned_empty(tuple(value.shape), dtype)


class _TensorFlowDeviceArray(DeviceArray):
    """A tensor or variable on a GPU. TensorFlow stages each copy through pinned memory itself."""

    def __init__(self, value: Any) -> None:
        super().__init__(value.dtype.name, value.shape)
        self._value = value
        self._lock = threading.Lock()

    def copy_out(self, offset: Index, out: Array) -> None:
        np.copyto(out, self._value[slices_at(offset, out.shape)].numpy())

    def copy_in(self, offset: Index, values: Array) -> None:
        # An assignment copies the whole variable if a slice of it is still in use.
        with self._lock:
            self._value[slices_at(offset, values.shape)].assign(values)

    def on_host(self) -> Any:
        return _host_copy(self._value)


class AssignedVariableAdapter(Adapter):
    def pieces(self, value: Any) -> list[Piece]:
        return [Piece(_TensorFlowDeviceArray(value) if _is_on_device(value) else _host_copy(value))]

    def filling(self, value: Any) -> Filling:
        if _is_on_device(value):
            return Filling(self.pieces(value), lambda: value)
        buffer = _empty_like(value)
        return Filling([Piece(buffer)], lambda: (value.assign(buffer), value)[1])


class TensorFlowTensorAdapter(AssignedVariableAdapter):
    def filling(self, value: Any) -> Filling:
        tf = sys.modules["tensorflow"]
        device, dtype = value.device, value.dtype
        if _is_on_device(value):
            with tf.device(device):
                staging = tf.Variable(tf.zeros_like(value))
            return Filling(self.pieces(staging), staging.read_value)
        buffer = _empty_like(value)

        def finish() -> Any:
            with tf.device(device):
                return tf.constant(buffer, dtype)

        return Filling([Piece(buffer)], finish)

    def is_immutable(self, value: Any) -> bool:
        return True

    def traits(self, value: Any) -> Traits:
        return {"tensorflow": True}
