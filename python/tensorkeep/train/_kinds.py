"""Which of Python's own values count as numbers and as containers. Arrays are for `_arrays` to recognise."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import types
from collections.abc import Mapping, MutableMapping, MutableSequence, MutableSet, Set
from typing import Any

import numpy as np

NUMBERS = (bool, int, float)
# What JSON holds as it is.
PRIMITIVES = (*NUMBERS, str, type(None))
# A search for arrays need not look inside these.
INERT = (*PRIMITIVES, bytes, type, types.ModuleType)
# These never become objects of a graph. A module may, since `random` and `numpy.random` are generators.
NEVER_CHILDREN = (*PRIMITIVES, complex, bytes, np.generic, set, frozenset, type)

# The containers whose items become the edges of a graph.
CONTAINERS = (list, tuple, dict)
# The containers whose items a Tree or a PerRank knows by position.
SEQUENCES = (list, tuple, collections.deque)


def items_of(container: Any) -> Any:
    """The values in one of the CONTAINERS."""
    return container.values() if isinstance(container, dict) else container


def is_dataclass_instance(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def is_collection(value: Any) -> bool:
    """Whether it is there to hold other values, be it one of the CONTAINERS or not."""
    return is_dataclass_instance(value) or isinstance(value, Mapping | MutableSequence | tuple | Set)


def is_mutable_collection(value: Any) -> bool:
    """A namespace counts too."""
    if is_dataclass_instance(value):
        return not value.__dataclass_params__.frozen
    return isinstance(value, MutableMapping | MutableSequence | MutableSet | argparse.Namespace | types.SimpleNamespace)
