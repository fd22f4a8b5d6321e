"""JAX's arrays and random keys. They are saved shard by shard, and a restore always makes new ones."""

from __future__ import annotations

import functools
import importlib
import sys
import threading
from typing import Any

import numpy as np

from tensorkeep._arrays._adapter import Adapter, DeviceArray, Filling, Index, Piece, Traits, aligned_empty
from tensorkeep._errors import MismatchError, UnsupportedError
from tensorkeep._types import Array


def is_key(value: Any) -> bool:
    """Whether `value` is a typed random key, an array of them, or the template of one."""
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(value, jax.Array | jax.ShapeDtypeStruct):
        return False
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def with_traits(stored: Array, traits: Traits) -> Any:
    """The array on the default device that had these traits and was stored as `stored`."""
    if "jax" not in sys.modules:
        raise UnsupportedError("its stored state holds JAX arrays; import jax before restoring it")
    jax = sys.modules["jax"]
    _require_dtype(stored.dtype)
    array = jax.device_put(stored)
    if "key" in traits:
        return jax.random.wrap_key_data(array, impl=traits["key"])
    return with_weak_type(array, bool(traits.get("weak")))


def _require_dtype(dtype: Any) -> None:
    if (narrow := sys.modules["jax"].dtypes.canonicalize_dtype(dtype)) != dtype:
        raise MismatchError(f"JAX would turn its {dtype} into {narrow}; turn on jax_enable_x64")


def with_weak_type(array: Any, is_weak: bool) -> Any:
    """The weak type of a Python number decides the dtype of what is computed from it. Only JAX's arrays have one."""
    if getattr(array, "weak_type", is_weak) == is_weak:
        return array
    convert = importlib.import_module("jax.extend.core").primitives.convert_element_type_p
    return convert.bind(array, new_dtype=array.dtype, weak_type=is_weak, sharding=None)


def _is_host(device: Any) -> bool:
    return bool(device.platform == "cpu")


def _on_one_device(device: Any, memory_kind: str | None = None) -> Any:
    module = sys.modules["jax"].sharding
    # JAX 0.12 has put a function in the place of the class.
    make = getattr(module, "make_single_device_sharding", None) or module.SingleDeviceSharding
    return make(device, memory_kind=memory_kind)


def _box_of(index: tuple[slice, ...], shape: Index) -> tuple[Index, Index]:
    """The offset and the shape of a shard."""
    ranges = [range(length)[part] for part, length in zip(index, shape, strict=True)]
    return tuple(one.start for one in ranges), tuple(map(len, ranges))


@functools.cache
def _update_in_place() -> Any:
    jax = sys.modules["jax"]
    return jax.jit(jax.lax.dynamic_update_slice, donate_argnums=0)


class _JaxDeviceArray(DeviceArray):
    """One shard on an accelerator. JAX stages each copy through pinned memory itself."""

    def __init__(self, shard: Any) -> None:
        super().__init__(shard.dtype.name, shard.shape)
        self.shard = shard
        self._place = shard.sharding if shard.committed else None
        self._lock = threading.Lock()

    def copy_out(self, offset: Index, out: Array) -> None:
        # JAX keeps the host copy of an array for as long as the array lives, so only a new one is ever fetched.
        part = sys.modules["jax"].lax.dynamic_slice(self.shard, offset, out.shape)
        np.copyto(out, np.asarray(part.copy() if part is self.shard else part))

    def copy_in(self, offset: Index, values: Array) -> None:
        part = sys.modules["jax"].device_put(values, self._place)
        with self._lock:
            self.shard = _update_in_place()(self.shard, part, offset).block_until_ready()

    def on_host(self) -> Any:
        return np.asarray(self.shard.copy())


class JaxAdapter(Adapter):
    def pieces(self, value: Any) -> list[Piece]:
        jax = sys.modules["jax"]
        if isinstance(value, jax.ShapeDtypeStruct | jax.core.Tracer):
            raise UnsupportedError(f"a {type(value).__name__} has no values")
        if value.is_deleted():
            raise UnsupportedError(
                "this JAX array was deleted, as when it is donated to a jitted function; the checkpoint still holds "
                "the old array, so put the new one in its place"
            )
        array = jax.random.key_data(value) if is_key(value) else value
        pieces = {}
        for shard in array.addressable_shards:
            offset, shape = _box_of(shard.index, array.shape)
            if offset not in pieces:
                elements = np.asarray(shard.data) if _is_host(shard.device) else _JaxDeviceArray(shard.data)
                pieces[offset] = Piece(elements, None if shape == array.shape else (array.shape, offset))
        return list(pieces.values()) or [_no_part_of(array)]

    def filling(self, value: Any) -> Filling:
        jax = sys.modules["jax"]
        shape, dtype, sharding = tuple(value.shape), value.dtype, value.sharding
        # An array that no one has placed must stay free to follow the others in a computation.
        is_placed = getattr(value, "committed", sharding is not None)
        sharding = sharding or _on_one_device(jax.local_devices()[0])
        is_weak, key_dtype = getattr(value, "weak_type", False), dtype if is_key(value) else None
        indices = sharding.addressable_devices_indices_map(shape)
        trailing: Index = ()
        if key_dtype is not None:
            data = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(shape, dtype))
            shape, dtype, trailing = data.shape, data.dtype, data.shape[len(shape) :]
        _require_dtype(dtype)

        buffers: dict[Index, Piece] = {}
        offsets = {}
        for device, index in indices.items():
            offset, part = _box_of((*index, *(slice(None) for _ in trailing)), shape)
            offsets[device] = offset
            if offset not in buffers:
                is_host = _is_host(device)
                empty = (
                    aligned_empty(part, dtype)
                    if is_host
                    else jax.numpy.zeros(part, dtype, device=device if is_placed else None)
                )
                buffers[offset] = Piece(
                    empty if is_host else _JaxDeviceArray(empty), None if part == shape else (shape, offset)
                )

        def finish() -> Any:
            filled = [getattr(buffers[offset].array, "shard", buffers[offset].array) for offset in offsets.values()]
            if not is_placed:
                array = jax.device_put(filled[0])
            else:
                places = [_on_one_device(one, memory_kind=sharding.memory_kind) for one in offsets]
                shards = jax.device_put(filled, places)
                array = jax.make_array_from_single_device_arrays(shape, sharding, shards, dtype=dtype)
            if key_dtype is not None:
                return jax.random.wrap_key_data(array, impl=_key_implementation(key_dtype))
            return with_weak_type(array, is_weak)

        return Filling(list(buffers.values()) or [_no_part_of(jax.ShapeDtypeStruct(shape, dtype))], finish)

    def is_immutable(self, value: Any) -> bool:
        return True

    def traits(self, value: Any) -> Traits:
        if is_key(value):
            return {"jax": True, "key": str(_key_implementation(value.dtype))}
        return {"jax": True, "weak": True} if getattr(value, "weak_type", False) else {"jax": True}


@functools.cache
def _key_implementation(dtype: Any) -> Any:
    """JAX tells it only for a key, which a template need not be."""
    jax, found = sys.modules["jax"], []
    jax.eval_shape(lambda key: found.append(jax.random.key_impl(key)), jax.ShapeDtypeStruct((), dtype))
    return found[0]


def _no_part_of(array: Any) -> Piece:
    """For a process that holds none of the array's devices."""
    if not array.shape:
        raise UnsupportedError("this process holds no copy of a scalar JAX array; leave it out here")
    origin = (0,) * len(array.shape)
    return Piece(np.empty(origin, array.dtype), (tuple(array.shape), origin))
