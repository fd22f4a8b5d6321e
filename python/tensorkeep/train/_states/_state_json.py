"""A nest of values as JSON and a list of tensors. `_rebuilding` makes the nest again."""

from __future__ import annotations

import collections
import inspect
import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tensorkeep._arrays._adapter import Traits
from tensorkeep._arrays._adapters import adapter_for, is_nnx_variable
from tensorkeep._arrays._torch import dtype_name, is_torch_tensor, torch_dtype
from tensorkeep._errors import CorruptError, UnsupportedError, warn
from tensorkeep.train._kinds import PRIMITIVES
from tensorkeep.train._states._forms import Form, form_of
from tensorkeep.train._states._scalars import encode_scalar, reference_to

Path = tuple[str, ...]

MAPPINGS: dict[str, Any] = {"Counter": collections.Counter, "OrderedDict": collections.OrderedDict, "dict": dict}
COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


@dataclass
class StoredTensor:
    path: Path
    """The edges that lead to it from the object."""
    shape: tuple[int, ...]
    torch_dtype: str | None
    """None for the array of any other library."""
    traits: Traits = field(default_factory=dict)


@dataclass
class Layout:
    """All of a nest but the elements of its tensors."""

    tree: Any = None
    """JSON, in which `{"tensor": n}` stands for `tensors[n]`, and any other object for the type that its key names."""
    tensors: list[StoredTensor] = field(default_factory=list)
    parameters: list[str | None] | None = None
    """For an optimizer, the path in the object graph of the parameter at each position, if it is saved too."""

    def to_json(self) -> bytes:
        tensors = [
            {"path": one.path, "shape": one.shape, "torch": one.torch_dtype}
            | ({"traits": one.traits} if one.traits else {})
            for one in self.tensors
        ]
        parameters = {} if self.parameters is None else {"parameters": self.parameters}
        return json.dumps({"state": self.tree, "tensors": tensors} | parameters, separators=(",", ":")).encode()

    @staticmethod
    def from_json(text: bytes) -> Layout:
        """Raises CorruptError unless the list of tensors is sound. The tree is checked as it is rebuilt."""
        try:
            stored = json.loads(text)
            tensors = [
                StoredTensor(
                    tuple(map(str, one["path"])),
                    tuple(map(int, one["shape"])),
                    one["torch"] and str(one["torch"]),
                    dict(one.get("traits", {})),
                )
                for one in stored["tensors"]
            ]
            paths = {one.path for one in tensors}
            if len(paths) < len(tensors) or () in paths or any(_is_below_any(path, paths) for path in paths):
                raise ValueError("two tensors have one place")
            for one in tensors:
                if one.torch_dtype is not None:
                    torch_dtype(one.torch_dtype)
            parameters = stored.get("parameters")
            return Layout(stored["state"], tensors, parameters and [path and str(path) for path in parameters])
        except UnsupportedError:
            raise
        except MALFORMED as error:
            raise malformed(error) from None


def malformed(error: Exception) -> CorruptError:
    return CorruptError(f"its stored state is malformed ({type(error).__name__}: {error})")


def take_apart(state: Any) -> tuple[Layout, list[Any]]:
    """The layout of `state` and its tensors. Raises UnsupportedError for what only pickle could store."""
    encoder = _Encoder(allows_tensors=True)
    try:
        encoder.layout.tree = encoder.encode(state, ())
    except RecursionError:
        raise UnsupportedError("its state contains itself, or is nested too deeply") from None
    return encoder.layout, encoder.tensors


def edge_names(keys: Iterable[Any]) -> list[str]:
    names = [str(key) if isinstance(key, str | int) else f"#{at}" for at, key in enumerate(keys)]
    return names if len(set(names)) == len(names) else [f"#{at}" for at in range(len(names))]


def is_leaf_tensor(value: Any) -> bool:
    """A variable of Flax NNX counts as a container here, so that a restore makes a new one."""
    return adapter_for(value) is not None and not is_nnx_variable(value)


def _is_below_any(path: Path, paths: set[Path]) -> bool:
    return any(path[:length] in paths for length in range(1, len(path)))


def _without_tensors(value: Any) -> list[Any]:
    """The JSON of `value` as the one item of a list, or no item if it holds tensors or cannot be stored."""
    try:
        return [_Encoder(allows_tensors=False).encode(value, ())]
    except UnsupportedError:
        return []


class _Encoder:
    def __init__(self, allows_tensors: bool) -> None:
        self._allows_tensors = allows_tensors
        self.layout = Layout()
        self.tensors: list[Any] = []

    def encode(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if kind in PRIMITIVES:
            return value
        if kind is list:
            return self._items(value, path)
        if kind is collections.deque:
            return {"deque": [self._items(value, path), value.maxlen]}
        if MAPPINGS.get(kind.__name__) is kind and not getattr(value, "__dict__", None):
            return {kind.__name__: self._pairs(value, path)}
        if COLLECTIONS.get(kind.__name__) is kind:
            return {kind.__name__: self._items(value, path)}
        if is_leaf_tensor(value):
            return self._tensor(value, path)
        if (scalar := encode_scalar(value)) is not None:
            return scalar
        if (form := form_of(value)) is not None:
            return {"instance": self._instance(value, form, path)}
        raise UnsupportedError(
            f"its state has a {kind.__name__} at {'/'.join(path)!r}, but only tensors, plain values and containers of "
            "those can be stored without pickle"
        )

    def _items(self, collection: Any, path: Path) -> list[Any]:
        return [self.encode(item, (*path, str(at))) for at, item in enumerate(collection)]

    def _pairs(self, mapping: dict[Any, Any], path: Path) -> list[Any]:
        keys = _Encoder(allows_tensors=False)
        return [
            [keys.encode(key, path), self.encode(item, (*path, name))]
            for name, (key, item) in zip(edge_names(mapping), mapping.items(), strict=True)
        ]

    def _tensor(self, tensor: Any, path: Path) -> Any:
        adapter = adapter_for(tensor)
        if not self._allows_tensors or adapter is None:
            raise UnsupportedError(f"its state has a tensor as a key, at {'/'.join(path)!r}")
        dtype = dtype_name(tensor.dtype) if is_torch_tensor(tensor) else None
        is_lazy = dtype is not None and sys.modules["torch"].nn.parameter.is_lazy(tensor)
        try:
            traits = adapter.traits(tensor)
        except UnsupportedError as error:
            raise UnsupportedError(f"the array at {'/'.join(path)!r} of its state: {error}") from None
        shape = () if is_lazy else tuple(getattr(tensor, "shape", ()))
        self.layout.tensors.append(StoredTensor(path or ("value",), shape, dtype, traits))
        self.tensors.append(tensor)
        return {"tensor": len(self.tensors) - 1}

    def _attributes(self, attributes: Any, path: Path) -> Any:
        """Those that a container has besides its items or fields. A function among them is left out, with a warning."""
        if isinstance(attributes, dict):
            code = [name for name, item in attributes.items() if inspect.isroutine(item) and not encode_scalar(item)]
            for name in code:
                warn(f"the function in the attribute {name!r} of {'/'.join(path)!r} is left out of the checkpoint")
            attributes = {name: item for name, item in attributes.items() if name not in code}
        return self.encode(attributes, (*path, "#"))

    def _instance(self, value: Any, form: Form, path: Path) -> Any:
        parts = form.parts(value)
        for key in form.optional_keys(value):
            if not _without_tensors(parts[key]):
                del parts[key]
        details = form.details(value)
        stored_details = [self._attributes(details, path)] if form.stores_attributes else _without_tensors(details)
        if attributes := form.attributes(value):
            stored_details = [None, self._attributes(attributes, path)]
        return [form.name, reference_to(type(value)), self.encode(parts, path), *stored_details]
