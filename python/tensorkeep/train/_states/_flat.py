"""A nest as one JSON document, for where there is no object graph. Its tensors lie in the document or beside it."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorkeep import _native
from tensorkeep._arrays._adapters import on_host
from tensorkeep._errors import Error
from tensorkeep._types import Array
from tensorkeep.train._states._rebuilding import Maker, Rebuilder
from tensorkeep.train._states._scalars import decode_dtype, encode_dtype
from tensorkeep.train._states._state_dicts import revived
from tensorkeep.train._states._state_json import MALFORMED, Layout, malformed, take_apart


def flatten(nest: Any, lies_beside: Callable[[Any], bool] = lambda tensor: False) -> tuple[Any, dict[str, Any]]:
    """The document, and by name the tensors that are to be stored beside it."""
    layout, tensors = take_apart(nest)
    beside: dict[str, Any] = {}
    sources: list[Any] = []
    for stored, tensor in zip(layout.tensors, tensors, strict=True):
        if not lies_beside(tensor):
            sources.append(_inlined(_native.host_copy(on_host(tensor))))
            continue
        name = "/".join(stored.path) or "'"
        while name in beside:
            name += "'"
        beside[name] = tensor
        sources.append(name)
    return {"layout": json.loads(layout.to_json()), "sources": sources}, beside


def unflatten(document: Any, beside: Mapping[str, Array], template: Any = None) -> Any:
    """The nest, with new tensors in host memory. `template` lends its classes."""
    try:
        layout = Layout.from_json(json.dumps(document["layout"]).encode())
        arrays = [
            beside[source] if isinstance(source, str) else _from_inlined(*source) for source in document["sources"]
        ]
        pairs = list(zip(arrays, layout.tensors, strict=True))
    except Error:
        raise
    except MALFORMED as error:
        raise malformed(error) from None

    def tensor(number: int, _: Any) -> Maker:
        array, stored = pairs[number]
        return lambda: revived(array, stored)

    return Rebuilder(tensor).plan(layout, template)()


def _inlined(array: Any) -> list[Any]:
    if array.dtype.hasobject:
        return [None, array.shape, [base64.b64encode(item).decode() for item in array.flat]]
    return [encode_dtype(array.dtype), array.shape, base64.b64encode(array.tobytes()).decode()]


def _from_inlined(dtype: str | None, shape: list[int], content: Any) -> Array:
    if dtype is None:
        return np.array([base64.b64decode(item) for item in content], object).reshape(shape)
    return np.frombuffer(bytearray(base64.b64decode(content)), decode_dtype(dtype)).reshape(shape)
