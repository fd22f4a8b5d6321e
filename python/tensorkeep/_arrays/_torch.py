"""PyTorch's tensors, on any device. DTensors are boxes of these."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tensorkeep._arrays._adapter import Adapter, DeviceArray, Filling, Index, Piece, Traits, slices_at
from tensorkeep._arrays._dtensor import is_dtensor, local_box
from tensorkeep._errors import UnsupportedError
from tensorkeep._types import Array

# Any other dtype of PyTorch is stored as unsigned integers with the same bits.
_STORABLE_DTYPES = frozenset(
    f"torch.{name}"
    for names in (
        ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        ("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
        ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    )
    for name in names
)
_DEVICES_WITH_PINNED_MEMORY = ("cuda", "xpu")


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def imported_torch() -> Any:
    if "torch" not in sys.modules:
        raise UnsupportedError("its stored state holds PyTorch values; import torch before restoring it")
    return sys.modules["torch"]


def torch_dtype(name: str) -> Any:
    torch = imported_torch()
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise UnsupportedError(f"its stored state has the dtype {name!r}, which this PyTorch lacks")
    return dtype


def to_torch(array: Array, dtype: Any) -> Any:
    """A tensor over the bits of `array`. It goes through integers, because PyTorch does not know ml_dtypes."""
    bits = array if array.dtype.kind == "c" else array.view(f"i{array.itemsize}")
    return sys.modules["torch"].from_numpy(bits).view(dtype)


def with_traits(stored: Array, dtype: Any, traits: Traits) -> Any:
    """The tensor on the CPU that was stored as `stored`. One that was converted since comes back as what it is now."""
    torch = imported_torch()
    known = vars(torch).get(stored.dtype.name)
    is_bits = stored.dtype.kind == "u" and stored.itemsize == dtype.itemsize
    return _with_autograd(to_torch(stored, dtype if is_bits or known is None else known), traits)


def blank_like(tensor: Any) -> Any:
    """Something on the CPU with the stored dtype and the shape of `tensor`, at no cost."""
    return _storable(sys.modules["torch"].empty((), dtype=tensor.dtype, device="cpu")).expand(tensor.shape)


def _with_autograd(tensor: Any, traits: Traits) -> Any:
    wants_gradients = bool(traits.get("grad"))
    if traits.get("parameter"):
        return sys.modules["torch"].nn.Parameter(tensor, wants_gradients)
    return tensor.requires_grad_(wants_gradients)


def _storable(tensor: Any) -> Any:
    if str(tensor.dtype) in _STORABLE_DTYPES:
        return tensor
    return tensor.view(getattr(sys.modules["torch"], f"uint{8 * tensor.element_size()}"))


def _require_memory(tensor: Any) -> None:
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(tensor):
        raise UnsupportedError("a lazy module's tensor has no values yet; run the module once first")
    if tensor.is_meta:
        raise UnsupportedError("a tensor on the meta device has no values; give it memory first, as with to_empty")
    if tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided:
        raise UnsupportedError("a checkpoint holds dense tensors, not sparse, nested or quantized ones")
    # Other devices, such as XLA's, never have an address to show.
    if tensor.numel() == 0 or tensor.device.type not in ("cpu", *_DEVICES_WITH_PINNED_MEMORY):
        return
    try:
        storage = tensor.untyped_storage()
        size = storage.nbytes() if storage.device.type != "meta" and storage.data_ptr() != 0 else 0
    except RuntimeError:
        size = 0
    reach = sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True))
    if (tensor.storage_offset() + reach + 1) * tensor.element_size() > size:
        raise UnsupportedError(
            f"this {type(tensor).__name__} has no memory of its own: its storage was freed, or it only wraps other "
            "tensors; give a plain tensor with its values"
        )


class _TorchDeviceArray(DeviceArray):
    """A tensor on another device, or one whose sign or conjugation PyTorch keeps outside its memory."""

    def __init__(self, tensor: Any) -> None:
        super().__init__(dtype_name(tensor.dtype), tensor.shape)
        self._tensor = tensor
        self._pins = tensor.device.type in _DEVICES_WITH_PINNED_MEMORY
        # The engine's threads copy on their own current stream, which does not wait for the caller's.
        if self._pins:
            getattr(sys.modules["torch"], tensor.device.type).synchronize(tensor.device)

    def copy_out(self, offset: Index, out: Array) -> None:
        part = self._tensor[slices_at(offset, out.shape)]
        if self._pins:
            np.copyto(_bytes_of(out), _bytes_of_tensor(self._pinned_buffer(out.shape).copy_(part)))
        else:
            to_torch(out, part.dtype).copy_(part)

    def copy_in(self, offset: Index, values: Array) -> None:
        source = to_torch(values, self._tensor.dtype)
        if self._pins:
            source = self._pinned_buffer(values.shape)
            np.copyto(_bytes_of_tensor(source), _bytes_of(values))
        with sys.modules["torch"].inference_mode(self._tensor.is_inference()):
            self._tensor[slices_at(offset, values.shape)].copy_(source)

    def on_host(self) -> Any:
        return self._tensor.cpu().resolve_conj().resolve_neg()

    def _pinned_buffer(self, shape: Index) -> Any:
        """PyTorch keeps freed buffers for the next request, so this costs an allocation only once for each thread."""
        return sys.modules["torch"].empty(shape, dtype=self._tensor.dtype, device="cpu", pin_memory=True)


# Host copies go through NumPy, since PyTorch would start a team of threads for each thread of the engine.
def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _bytes_of_tensor(tensor: Any) -> Any:
    return tensor.reshape(-1).view(sys.modules["torch"].uint8).numpy()


class TorchAdapter(Adapter):
    def pieces(self, value: Any) -> list[Piece]:
        tensor, box = local_box(value) if is_dtensor(value) else (value, None)
        _require_memory(tensor)
        tensor = _storable(tensor.detach())
        is_addressable = tensor.is_cpu and not tensor.is_conj() and not tensor.is_neg()
        return [Piece(tensor if is_addressable else _TorchDeviceArray(tensor), box)]

    def filling(self, value: Any) -> Filling:
        def finish() -> Any:
            # Or a backward pass that had saved the old values would use the new ones without noticing.
            for tensor in (value, value._local_tensor) if is_dtensor(value) else (value,):
                if not tensor.is_inference():
                    sys.modules["torch"].autograd.graph.increment_version(tensor)
            return value

        return Filling(self.pieces(value), finish)

    def filling_like(self, template: Any) -> Filling:
        device = {"device": "cpu"} if template.is_meta and not is_dtensor(template) else {}
        fresh = sys.modules["torch"].empty_like(template, **device)
        traits = self.traits(template)
        return Filling(self.pieces(fresh), lambda: _with_autograd(fresh, traits))

    def traits(self, value: Any) -> Traits:
        traits = {"grad": value.requires_grad, "parameter": isinstance(value, sys.modules["torch"].nn.Parameter)}
        return {name: True for name, trait in traits.items() if trait}
