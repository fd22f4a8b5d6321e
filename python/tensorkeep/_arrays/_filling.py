"""Filling the caller's arrays from stored tensors of given names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorkeep import _native
from tensorkeep._arrays._adapter import DeviceArray, Index, Piece
from tensorkeep._arrays._adapters import adapter_for, filling_by_name
from tensorkeep._errors import Error, InvalidArgumentError

# The name of a stored tensor, and the fields of a `Piece`. A plain tuple is several times quicker to make.
Target = tuple[str, Any, tuple[Index, Index] | None]


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Puts `subject` before the message of any of the package's errors."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{subject}: {error}") from error.__cause__


def planned(value: Any, container: Any, key: Any) -> tuple[list[Piece], Callable[[], object]]:
    """The pieces to fill for `container[key]`, and what to call afterwards. An immutable value is replaced there."""
    adapter = adapter_for(value)
    is_immutable = adapter is not None and not isinstance(value, np.ndarray) and adapter.is_immutable(value)
    if is_immutable and not isinstance(container, MutableMapping):
        raise InvalidArgumentError(
            f"a {type(value).__name__} is immutable, so it must be given in a dict, where a new one can take its place"
        )
    pieces, finish = filling_by_name(value)
    return pieces, (lambda: container.__setitem__(key, finish())) if is_immutable else finish


def fill(reader: _native.Reader, targets: list[Target], *, download_first: bool = False) -> None:
    """Checks the name, dtype and shape of every target before it fills any.

    With `download_first`, all that comes from an object store has arrived and passed its checksums by then, too.
    """
    on_devices = [target for target in targets if isinstance(target[1], DeviceArray)]
    _native.fill_device_arrays(reader, on_devices, True)
    downloads = reader.fill(
        [target for target in targets if not isinstance(target[1], DeviceArray)] if on_devices else targets,
        [(name, box[1] if box else None, array.shape) for name, array, box in on_devices] if download_first else None,
    )
    _native.fill_device_arrays(reader, on_devices, False)
    del downloads


def fill_one(reader: _native.Reader, name: str, out: Any, box: tuple[Index, Index] | None = None) -> None:
    """Fills `out` from the tensor `name`, or from the part of it that a whole shape and an offset describe."""
    with about(f"{reader.path}: tensor {name!r}"):
        pieces, finish = planned(out, None, None)
        if box is not None and any(piece.box is not None for piece in pieces):
            raise InvalidArgumentError("a value that is split says itself which part it is, so it takes no index")
    fill(reader, [(name, piece.array, box or piece.box) for piece in pieces])
    finish()
