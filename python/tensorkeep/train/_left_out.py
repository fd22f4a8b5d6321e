"""Which of the things that a save leaves out look like state, and so deserve a warning."""

from __future__ import annotations

import array
import functools
import io
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tensorkeep._arrays._adapters import is_of, is_tensor
from tensorkeep._errors import warn
from tensorkeep.train._containers import containers_in, unwatched
from tensorkeep.train._kinds import INERT, NUMBERS, SEQUENCES, is_collection, is_mutable_collection, items_of
from tensorkeep.train._module import Module
from tensorkeep.train._states._forms import extra_attributes
from tensorkeep.train._states._scalars import encode_scalar
from tensorkeep.train._states._state_dicts import accessors_of, kind_of
from tensorkeep.train._states._torch_modules import is_torch_module
from tensorkeep.train._survey import Survey

PLAIN_ADVICE = "keep plain values in a tensorkeep.train.Tree, or a number in a Variable"
_MOST_NAMED = 5
# A function can lead to all of a program, so the search for arrays gives up after this many objects.
_MOST_SEARCHED = 10_000
_MOST_HOPS = 3
# A longer list in a model is data, such as a vocabulary.
_MOST_ITEMS = 100


def _holds_plain(top: Any) -> bool:
    """Whether `top` is a number, text or the like, or leads to one through containers and objects that are not code."""
    seen, queue = {id(top)}, [top]
    for value in queue:
        if isinstance(value, (*NUMBERS, str)) or (not callable(value) and encode_scalar(value) is not None):
            return True
        is_record = not (callable(value) or is_tensor(value) or isinstance(value, types.ModuleType | io.IOBase))
        for item in _held_by(value) if is_record or is_collection(value) else ():
            if id(item) not in seen and len(queue) < _MOST_SEARCHED:
                seen.add(id(item))
                queue.append(item)
    return False


def warn_of_left_out(
    parent: Any, children: list[tuple[str, Any]], counts_as_state: Callable[[str], bool], survey: Callable[[], Survey]
) -> None:
    """`counts_as_state` tells that of a plain value, by its name."""
    place = functools.partial(_place_of, parent, survey)
    plain = []
    for name, child in children:
        if advice := _advice_about(child, lambda value: survey().reaches(value)):
            warn(f"{name!r}{place()}, a {type(child).__name__}, is left out of the checkpoint; {advice}")
        elif (counts_as_state(name) or is_mutable_collection(child)) and _holds_plain(child):
            plain.append(name)
    if plain:
        names = ", ".join(map(repr, plain[:_MOST_NAMED])) + (", ..." if len(plain) > _MOST_NAMED else "")
        warn(f"{names}{place()} {'is' if len(plain) == 1 else 'are'} left out of the checkpoint; {PLAIN_ADVICE}")


def warn_of_extra_attributes(container: Any, survey: Callable[[], Survey]) -> None:
    """The edges of a dataclass are its fields, and those of a list or dict are its items, whatever else it holds."""
    for name, value in extra_attributes(container).items():
        if _hides_state([value], lambda one: survey().reaches(one)):
            warn(
                f"the attribute {name!r}{_place_of(container, survey)} is left out of the checkpoint; it holds arrays, "
                f"so make it a field or an item of its {type(container).__name__}"
            )


def warn_of_unregistered(model: Any, attributes: Iterable[tuple[str, Any]], survey: Callable[[], Survey]) -> None:
    """For the attributes that a model's framework does not count as state. Bare arrays there pass for constants."""
    for name, value in attributes:
        held = (value, *(item for one in containers_in(value) for item in itertools.islice(items_of(one), _MOST_ITEMS)))
        if any(not survey().reaches(part) for one in held for part in _changing_parts(one)):
            warn(
                f"{name!r}{_place_of(model, survey)} is left out of the checkpoint; the {type(model).__name__} does "
                "not count it as state, so give it to the Checkpoint as well"
            )


def _changing_parts(value: Any) -> list[Any]:
    if isinstance(value, INERT):
        return []
    if is_torch_module(value):
        return list(value.parameters())
    is_variable = is_of(type(value), "torch.nn", "Parameter") or (hasattr(type(value), "assign") and is_tensor(value))
    return [value] if is_variable or kind_of(value) == "generator" else []


def _place_of(parent: Any, survey: Callable[[], Survey]) -> str:
    path = survey().path_of(parent)
    return f" in {path!r}" if path else ""


def _advice_about(value: Any, is_saved: Callable[[Any], bool]) -> str | None:
    if isinstance(value, np.number):
        return "arithmetic turns an array without axes into a plain number, so keep it in a Variable"
    if isinstance(value, INERT):
        return None
    if isinstance(value, Iterator) and not hasattr(value, "write"):
        return "if it yields state, make a list of it"
    if _hides_state(value, is_saved):
        return "it holds arrays, so make it a Module, a dataclass or a list, or name it in `untracked`"
    return None


def _hides_state(top: Any, is_saved: Callable[[Any], bool]) -> bool:
    seen, queue = {id(top)}, [(top, 0)]
    for value, hops in queue:
        if value is not top and (is_tensor(value) or isinstance(value, Module) or accessors_of(value) is not None):
            if not is_saved(value):
                return True
            continue
        hops += not is_collection(value)
        for item in map(unwatched, _held_by(value) if hops <= _MOST_HOPS else ()):
            if not isinstance(item, INERT) and id(item) not in seen and len(queue) < _MOST_SEARCHED:
                seen.add(id(item))
                queue.append((item, hops))
    return False


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return [value.__self__]
    if isinstance(value, types.FunctionType):
        return [*_contents(value.__closure__ or ()), *(value.__defaults__ or ()), *vars(value).values()]
    # Other mappings may fetch their values, so only their attributes are looked at.
    if isinstance(value, dict | types.MappingProxyType):
        return list(value.values())
    if isinstance(value, (*SEQUENCES, set, frozenset, array.array)):
        return list(value)
    slots = [name for kind in type(value).__mro__ for name in _slots_of(kind)]
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, name, None) for name in slots)]


def _slots_of(kind: type) -> list[str]:
    return [
        name
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(kind)
    ]


def _contents(cells: Any) -> Iterator[Any]:
    for cell in cells:
        try:
            yield cell.cell_contents
        except ValueError:
            continue
