"""Counters that start as Python numbers and that JAX turns into arrays, as it does the step of a TrainState.

A new process has the number again, where the checkpoint has an array. The name under which a JAX scalar is stored tells
the restore that such an array belongs in the number's place, and whether its type was weak.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkeep._arrays._adapters import is_nnx_variable, raw_value
from tensorkeep._arrays._jax import with_weak_type
from tensorkeep.train._kinds import NUMBERS, is_dataclass_instance
from tensorkeep.train._states._forms import FORMS
from tensorkeep.train._stored import StoredObject
from tensorkeep.train._values import VARIABLE_VALUE

_SCALAR, _WEAK_SCALAR = "Scalar", "WeakScalar"


def scalar_name(value: Any) -> str | None:
    """None unless `value` is a JAX array without axes, or a variable of Flax NNX with one."""
    array = raw_value(value) if is_nnx_variable(value) else value
    if not hasattr(array, "weak_type") or array.shape != ():
        return None
    return _WEAK_SCALAR if array.weak_type else _SCALAR


def _was_weak(stored: StoredObject | None) -> bool | None:
    """None unless a JAX scalar was stored."""
    name = None if stored is None else stored.full_names.get(VARIABLE_VALUE)
    return name == _WEAK_SCALAR if name in (_SCALAR, _WEAK_SCALAR) else None


def template_for_number(stored: StoredObject | None) -> Any:
    """What to fill in the place of a Python number, or None to leave the number."""
    is_weak = _was_weak(stored)
    if stored is None or is_weak is None or "jax" not in sys.modules or stored.shape() != ():
        return None
    return sys.modules["jax"].ShapeDtypeStruct((), np.dtype(stored.dtype()), weak_type=is_weak)


def template_for_numbers(value: Any, stored: StoredObject | None) -> Any:
    """The same for any value that holds no array yet. A tuple or dataclass with such a number stands for itself."""
    if type(value) in NUMBERS:
        return template_for_number(stored)
    if stored is None or not (isinstance(value, tuple) or is_dataclass_instance(value)):
        return None
    items = enumerate(value) if isinstance(value, tuple) else FORMS["dataclass"].parts(value).items()
    templates = (template_for_numbers(item, stored.child(str(name))) for name, item in items)
    return value if any(one is not None for one in templates) else None


def weak_type_restorer(stored: StoredObject | None) -> Callable[[Any], Any]:
    """A function that gives a restored array the weak type that was saved, if the checkpoint says."""
    is_weak = _was_weak(stored)
    return lambda array: array if is_weak is None else with_weak_type(array, is_weak)
