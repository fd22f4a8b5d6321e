"""NumPy arrays, this package's variables, and the arrays of libraries that are known only through DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkeep._arrays._adapter import Adapter, Filling, Piece, Traits
from tensorkeep._errors import UnsupportedError
from tensorkeep._types import Array

_NUMBER_KINDS = frozenset("biufcV")
MASK_IS_LOST = "a checkpoint cannot hold the mask of a masked array; give its `filled()` or its `data`"


def is_plain(array: Array) -> bool:
    """Whether the engine can save `array` and fill it again with no help."""
    dtype = array.dtype
    return type(array) is np.ndarray and dtype.kind in _NUMBER_KINDS and dtype.isnative and array.flags.writeable


def is_masked(value: object) -> bool:
    # Asking NumPy for the class would import its module.
    return isinstance(value, np.ndarray) and any(kind.__name__ == "MaskedArray" for kind in type(value).__mro__)


def holds_text(array: Array) -> bool:
    """Whether its elements are `str`, which a checkpoint stores as UTF-8."""
    kind = array.dtype.kind
    return kind in "UT" or (kind == "O" and any(isinstance(item, str) for item in array.flat))


def with_traits(stored: Array, traits: Traits) -> Array:
    """The array that had these traits and was stored as `stored`."""
    if traits.get("text"):
        texts = [item.decode(errors="surrogateescape") for item in stored.flat]
        stored = np.array(texts, object).reshape(stored.shape)
    if "dtype" in traits:
        stored = stored.astype(traits["dtype"])
    return np.asmatrix(stored) if traits.get("matrix") else stored


def filling_with_text(array: Array) -> Filling:
    """For a writable array of objects that is to get `str`, whatever it holds now."""
    buffer = np.empty(array.shape, object)
    return Filling([Piece(buffer)], lambda: np.copyto(array, with_traits(buffer, {"text": True})))


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


class NumpyAdapter(Adapter):
    def pieces(self, value: Array) -> list[Piece]:
        if is_masked(value):
            raise UnsupportedError(MASK_IS_LOST)
        if value.dtype.kind == "O" and holds_text(value) and any(isinstance(item, bytes) for item in value.flat):
            raise UnsupportedError("it mixes str and bytes, which a checkpoint cannot tell apart; use one of them")
        return [Piece(value)]

    def filling(self, value: Array) -> Filling:
        if is_masked(value):
            raise UnsupportedError(MASK_IS_LOST)
        if not value.flags.writeable:
            pieces, make = self.filling_like(value)
            return Filling(pieces, lambda: _read_only(make()))
        if value.dtype.kind in _NUMBER_KINDS and value.dtype.isnative:
            return Filling([Piece(value)], lambda: value)
        pieces, make = self._filling_of_copy(value)

        def finish() -> Array:
            made: Array = make()
            # Text of a fixed width that is too narrow has to give way to a new array.
            if made.itemsize > value.itemsize:
                return made
            value[...] = made
            return value

        return Filling(pieces, finish)

    def filling_like(self, template: Array) -> Filling:
        pieces, make = self._filling_of_copy(template)
        return Filling(pieces, lambda: np.asmatrix(make()) if isinstance(template, np.matrix) else make())

    def is_immutable(self, value: Array) -> bool:
        return not value.flags.writeable

    def may_be_replaced(self, value: Array) -> bool:
        return not value.flags.writeable or value.dtype.kind in "SU"

    def traits(self, value: Array) -> Traits:
        self.pieces(value)
        if type(value) not in (np.ndarray, np.memmap, np.matrix):
            raise UnsupportedError(f"a {type(value).__name__} would come back as a plain array; give np.asarray of it")
        traits: Traits = {"text": holds_text(value), "matrix": isinstance(value, np.matrix)}
        if value.dtype.kind in "SUT" or not value.dtype.isnative:
            traits["dtype"] = "T" if value.dtype.kind == "T" else value.dtype.str
        return {name: trait for name, trait in traits.items() if trait}

    @staticmethod
    def _filling_of_copy(like: Array) -> Filling:
        dtype, is_text = like.dtype, holds_text(like)
        buffer = np.empty(
            like.shape, object if dtype.kind in "SUT" else dtype if dtype.isnative else dtype.newbyteorder()
        )

        def make() -> Array:
            values = with_traits(buffer, {"text": is_text})
            wide_enough = np.promote_types(dtype, values.astype(dtype.kind).dtype) if dtype.kind in "SU" else dtype
            return values.astype(dtype if wide_enough.itemsize == dtype.itemsize else wide_enough, copy=False)

        return Filling([Piece(buffer)], make)


class InPlaceAdapter(Adapter):
    """For an array that the engine borrows as it is."""

    def pieces(self, value: Any) -> list[Piece]:
        return [Piece(value)]

    def filling(self, value: Any) -> Filling:
        return Filling(self.pieces(value), lambda: value)


class HostVariableAdapter(Adapter):
    def pieces(self, value: Any) -> list[Piece]:
        return [Piece(value.numpy())]

    def filling(self, value: Any) -> Filling:
        pieces, finish = NumpyAdapter().filling(value.numpy())
        return Filling(pieces, lambda: (finish(), value)[1])

    def name(self, value: Any) -> str:
        return str(value.name)

    def traits(self, value: Any) -> Traits:
        return {"variable": value.name}
