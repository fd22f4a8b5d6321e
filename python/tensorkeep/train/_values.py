"""Tensors of every kind, in the form in which the engine takes an object's values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorkeep._arrays._adapter import Filling, Piece
from tensorkeep._arrays._adapters import adapter_for, pieces_of
from tensorkeep._types import Array

# The engine's Purpose and Fit. Plain integers, since they are passed once for each variable.
LIST, SAVE, RESTORE = range(3)
EXACT, ANY_SHAPE, ANYTHING, SETTLED = range(4)

VARIABLE_VALUE = "VARIABLE_VALUE"
UNNAMED = "Variable"


class Value(NamedTuple):
    """The engine's LiveValue. `box` is a `shape_and_slice` string, or the whole shape and an offset."""

    attribute: str
    suffix: str
    full_name: str
    array: Any = None
    box: Any = None
    fit: int = EXACT
    assign: Callable[[Array], object] | None = None
    when_filled: Callable[[], object] | None = None
    may_differ_by_rank: bool = False


def values_of(tensor: Any, name: str, purpose: int, receive: Callable[[Any], object] | None = None) -> list[Value]:
    """The values of an array or variable. After a restore, `receive` is given what then holds them."""
    if purpose == LIST:
        return [Value(VARIABLE_VALUE, "", name)]
    if purpose == SAVE:
        return _values_of_pieces(pieces_of(tensor), name)
    adapter = adapter_for(tensor)
    assert adapter is not None
    return values_to_fill(adapter.filling(tensor), name, receive)


def values_to_fill(filling: Filling, name: str, receive: Callable[[Any], object] | None) -> list[Value]:
    values = _values_of_pieces(filling.pieces, name)
    values[-1] = values[-1]._replace(when_filled=(lambda: receive(filling.finish())) if receive else filling.finish)
    return values


def _values_of_pieces(pieces: list[Piece], name: str) -> list[Value]:
    return [Value(VARIABLE_VALUE, "", name, piece.array, piece.box) for piece in pieces]
