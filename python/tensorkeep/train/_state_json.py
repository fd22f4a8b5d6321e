"""A `state_dict` as JSON and a list of tensors. Only the types named here are ever constructed from a file."""

from __future__ import annotations

import collections
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorkeep._arrays._values import is_tensor, is_torch_tensor
from tensorkeep._errors import CorruptError, UnsupportedError

Path = tuple[str, ...]

# Subclasses come before their bases, and any other subclass comes back as its base.
_MAPPINGS: dict[str, Any] = {"Counter": collections.Counter, "OrderedDict": collections.OrderedDict, "dict": dict}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


@dataclass
class StoredTensor:
    path: Path
    """The edges that lead to it from the object."""
    shape: tuple[int, ...]
    torch_dtype: str | None
    """None for an array."""


@dataclass
class Layout:
    """All of a state but the elements of its tensors."""

    tree: Any = None
    """JSON, in which `{"tensor": n}` stands for `tensors[n]`, and any other object for the type that its key names."""
    tensors: list[StoredTensor] = field(default_factory=list)

    def to_json(self) -> bytes:
        tensors = [{"path": one.path, "shape": one.shape, "torch": one.torch_dtype} for one in self.tensors]
        return json.dumps({"state": self.tree, "tensors": tensors}, separators=(",", ":")).encode()

    @staticmethod
    def from_json(text: bytes) -> Layout:
        """Raises CorruptError unless `build` can make something of it."""
        try:
            stored = json.loads(text)
            tensors = [
                StoredTensor(tuple(map(str, one["path"])), tuple(one["shape"]), one["torch"] and str(one["torch"]))
                for one in stored["tensors"]
            ]
            paths = {one.path for one in tensors}
            if len(paths) < len(tensors) or () in paths or any(_is_below_any(path, paths) for path in paths):
                raise ValueError("two tensors have one place")
            for one in tensors:
                if one.torch_dtype is not None:
                    torch_dtype(one.torch_dtype)
            layout = Layout(stored["state"], tensors)
            layout.build([None] * len(tensors))
        except UnsupportedError:
            raise
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise CorruptError(f"its stored state_dict is malformed ({type(error).__name__}: {error})") from None
        return layout

    def build(self, tensors: Sequence[Any]) -> Any:
        """The state, with these in the places of its tensors."""
        return _decode(self.tree, tensors)


def take_apart(state: Any) -> tuple[Layout, list[Any]]:
    """The layout of `state` and its tensors. Raises UnsupportedError for what only pickle could store."""
    layout, tensors = Layout(), []

    def add_tensor(tensor: Any, path: Path) -> Any:
        dtype = str(tensor.dtype).removeprefix("torch.") if is_torch_tensor(tensor) else None
        is_lazy = dtype is not None and sys.modules["torch"].nn.parameter.is_lazy(tensor)
        layout.tensors.append(StoredTensor(path or ("value",), () if is_lazy else tuple(tensor.shape), dtype))
        tensors.append(tensor)
        return {"tensor": len(tensors) - 1}

    try:
        layout.tree = _encode(state, (), add_tensor)
    except RecursionError:
        raise UnsupportedError("its state_dict contains itself, or is nested too deeply") from None
    return layout, tensors


def torch_dtype(name: str) -> Any:
    torch = _torch()
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise UnsupportedError(f"its stored state has the dtype {name!r}, which this PyTorch lacks")
    return dtype


def _torch() -> Any:
    if "torch" not in sys.modules:
        raise UnsupportedError("its stored state holds PyTorch values; import torch before restoring it")
    return sys.modules["torch"]


def _is_below_any(path: Path, paths: set[Path]) -> bool:
    return any(path[:length] in paths for length in range(1, len(path)))


def _edge_names(mapping: dict[Any, Any]) -> list[str]:
    names = [str(key) if isinstance(key, str | int) else f"#{at}" for at, key in enumerate(mapping)]
    return names if len(set(names)) == len(names) else [f"#{at}" for at in range(len(names))]


def _encode(value: Any, path: Path, add_tensor: Callable[[Any, Path], Any]) -> Any:
    def items(collection: Any) -> list[Any]:
        return [_encode(item, (*path, str(at)), add_tensor) for at, item in enumerate(collection)]

    if value is None or type(value) in (bool, int, float, str):
        return value
    if is_tensor(value):
        return add_tensor(value, path)
    if isinstance(value, list):
        return items(value)
    if isinstance(value, collections.deque):
        return {"deque": [items(value), value.maxlen]}
    for tag, kind in _MAPPINGS.items():
        if isinstance(value, kind):
            return {
                tag: [
                    [_encode(key, path, _refuse_tensor_key), _encode(item, (*path, name), add_tensor)]
                    for name, (key, item) in zip(_edge_names(value), value.items(), strict=True)
                ]
            }
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return {tag: items(value)}
    return _encode_scalar(value, path)


def _refuse_tensor_key(tensor: Any, path: Path) -> None:
    raise UnsupportedError(f"its state_dict has a tensor as a key, at {'/'.join(path)!r}")


def _encode_scalar(value: Any, path: Path) -> Any:
    torch = sys.modules.get("torch")
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        return {"numpy": [value.dtype.str, value.tobytes().hex()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if torch is not None and isinstance(value, torch.dtype):
        return {"torch.dtype": str(value).removeprefix("torch.")}
    if torch is not None and isinstance(value, torch.device):
        return {"torch.device": str(value)}
    raise UnsupportedError(
        f"its state_dict has a {type(value).__name__} at {'/'.join(path)!r}, but only tensors, numbers, text, None and "
        "containers of those can be stored without pickle"
    )


def _decode_numpy_scalar(fields: list[str]) -> Any:
    dtype = np.dtype(fields[0])
    if dtype.kind not in "biufc":
        raise ValueError(f"{dtype} is not a number")
    return np.frombuffer(bytes.fromhex(fields[1]), dtype)[0]


_SCALARS: dict[str, Callable[[Any], Any]] = {
    "numpy": _decode_numpy_scalar,
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*parts),
    "range": lambda bounds: range(*bounds),
    "torch.dtype": torch_dtype,
    "torch.device": lambda name: _torch().device(name),
}


def _decode(tree: Any, tensors: Sequence[Any]) -> Any:
    if isinstance(tree, list):
        return [_decode(item, tensors) for item in tree]
    if not isinstance(tree, dict):
        return tree
    ((tag, content),) = tree.items()
    if tag == "tensor":
        return tensors[content]
    if tag == "deque":
        return collections.deque(_decode(content[0], tensors), content[1])
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(_decode(content, tensors)))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](_decode(content, tensors))
    return _SCALARS[tag](content)
