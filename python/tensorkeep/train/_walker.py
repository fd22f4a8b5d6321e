"""Tells the engine what Python objects are made of. Order, keys and matching are the engine's."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorkeep._arrays._distributed import Sharded
from tensorkeep._arrays._values import (
    ANY_SHAPE,
    EXACT,
    LIST,
    SAVE,
    UNNAMED,
    VARIABLE_VALUE,
    Value,
    is_tensor,
    value_in_place,
)
from tensorkeep._errors import InvalidArgumentError, warn
from tensorkeep._types import Array
from tensorkeep.train._containers import CONTAINERS, ListRecord, Watched, containers_in, items_of, unwatched
from tensorkeep.train._module import (
    NOTES,
    PRIVATE,
    BoxVariable,
    Module,
    Optimizer,
    PythonState,
    ResizableVariable,
    notes_on,
    slots_of,
)
from tensorkeep.train._saveables import SaveableObject
from tensorkeep.train._state_dicts import State, StateTensor, accessors_of
from tensorkeep.train._variable import PartitionedVariable, Variable

Edges = Sequence[tuple[str, int]]
# Values are `Value`s, or on the hot paths plain tuples of the same fields, which are several times quicker to make.
Description = tuple[Edges, Sequence[tuple[Any, ...]], Sequence[tuple[int, str, int]]]
Describer = Callable[["Walker", Any, int], Description]

_SKIPPED = (bool, int, float, complex, str, bytes, type(None), set, frozenset, np.generic, type)


class Walker:
    """Gives each object that it meets a handle, and describes it when the engine asks.

    `checkpoint`, if given, lends its attributes to `root` as further children.
    """

    def __init__(self, root: Any, checkpoint: Module | None = None, object_map: Iterable[tuple[Any, Any]] = ()) -> None:
        self.objects: list[Any] = []
        self.checkpoint = checkpoint
        self.stored_layout: bytes | None = None
        self._is_saving = False
        self._handles: dict[int, int] = {}
        self._tuples: dict[int, tuple[Any, bool]] = {}
        self.handle(self.require_trackable(root, "the root"))
        self.stand_ins = {
            self.handle(self.require_trackable(original, "a key of object_map")): self.handle(
                self.require_trackable(stand_in, "a value of object_map")
            )
            for original, stand_in in object_map
        }

    def handle(self, value: Any) -> int:
        handle = self._handles.setdefault(id(value), len(self.objects))
        if handle == len(self.objects):
            self.objects.append(value)
        return handle

    def known_handle(self, value: Any) -> int | None:
        return 0 if value is self.checkpoint else self._handles.get(id(value))

    def describe(self, handle: int, purpose: int, stored_layout: bytes | None) -> Description:
        value = self.objects[handle]
        self.stored_layout = stored_layout
        self._is_saving = purpose == SAVE
        description = (_describer_of_type(type(value)) or _describe_by_protocol)(self, value, purpose)
        if handle != 0 or self.checkpoint is None:
            return description
        own = set(description[0])
        lent = [edge for edge in _describe_module(self, self.checkpoint, purpose)[0] if edge not in own]
        return [*description[0], *lent], description[1], description[2]

    def edges(self, children: Iterable[tuple[str, Any]]) -> Edges:
        """Those of `children` that are trackable."""
        edges = []
        for name, child in children:
            describer = _describer_of_type(type(child))
            if describer is _describe_array or describer is _describe_variable:
                edges.append((name, self.handle(child)))
            elif describer is _describe_state_tensor:
                edges.append((name, self._handle_of_state_tensor(child)))
            elif describer is not _describe_nothing and self.is_trackable(child := unwatched(child)):
                edges.append((name, self.handle(child)))
            elif self._is_saving and (advice := _why_it_may_be_missed(child)):
                warn(f"{name!r}, a {type(child).__name__}, is left out of the checkpoint; {advice}")
        return edges

    def state_of(self, owner: Any, purpose: int) -> State | None:
        accessors = accessors_of(owner)
        return None if accessors is None else State(owner, accessors, purpose, self.stored_layout)

    def is_trackable(self, value: Any) -> bool:
        describer = _describer_of_type(type(value))
        if describer is _describe_tuple:
            return self._tuple_is_trackable(value)
        return describer is not _describe_nothing and (describer is not None or _follows_a_protocol(value))

    def require_trackable(self, value: Any, what: str) -> Any:
        if not self.is_trackable(value := unwatched(value)):
            raise InvalidArgumentError(
                f"{what} cannot be a {type(value).__name__}: give an array, a Variable, a Module, an object with "
                "state_dict and load_state_dict, or a list, tuple, dict or dataclass of those"
            )
        return value

    def holds_state(self, value: Any) -> bool:
        value = unwatched(value)
        items = (item for one in containers_in(value) for item in items_of(one))
        return any(not isinstance(item, CONTAINERS) and self.is_trackable(item) for item in (value, *items))

    def _handle_of_state_tensor(self, tensor: StateTensor) -> int:
        handle = self._handles.setdefault(id(tensor.identity), len(self.objects))
        if handle == len(self.objects):
            self.objects.append(tensor)
        return handle

    def _tuple_is_trackable(self, top: tuple[Any, ...]) -> bool:
        """As in TensorFlow, a tuple is an object only if it leads to one. Answers are kept, for deep nests."""
        stack = [(top, iter(top))]
        while stack and id(top) not in self._tuples:
            for item in stack[-1][1]:
                if _describer_of_type(type(item)) is _describe_tuple and id(item) not in self._tuples:
                    stack.append((item, iter(item)))
                    break
                if self.is_trackable(unwatched(item)):
                    self._tuples.update({id(one): (one, True) for one, _ in stack})
                    break
            else:
                done = stack.pop()[0]
                self._tuples[id(done)] = (done, False)
        return self._tuples[id(top)][1]


def _describe_nothing(walker: Walker, value: Any, purpose: int) -> Description:
    return (), (), ()


def _describe_array(walker: Walker, array: Array, purpose: int) -> Description:
    return (), ((VARIABLE_VALUE, "", UNNAMED, array, None, EXACT, None),), ()


def _describe_variable(walker: Walker, variable: Variable, purpose: int) -> Description:
    return (), ((VARIABLE_VALUE, "", variable.name, variable.numpy(), variable.slice_spec or None, EXACT, None),), ()


def _describe_box_variable(walker: Walker, variable: BoxVariable, purpose: int) -> Description:
    return (), (Value(VARIABLE_VALUE, "", variable.name, variable.numpy(), variable.box),), ()


def _describe_resizable(walker: Walker, variable: Variable, purpose: int) -> Description:
    return (), (Value(VARIABLE_VALUE, "", variable.name, variable.numpy(), None, ANY_SHAPE, variable.assign),), ()


def _describe_partitioned(walker: Walker, variable: PartitionedVariable, purpose: int) -> Description:
    return (), [value_in_place(part, variable.name, purpose) for part in variable], ()


def _describe_tensor(walker: Walker, tensor: Any, purpose: int) -> Description:
    return (), (value_in_place(tensor, UNNAMED, purpose),), ()


def _describe_state_tensor(walker: Walker, tensor: StateTensor, purpose: int) -> Description:
    return (), (tensor.value(purpose),), ()


def _describe_python_state(walker: Walker, state: PythonState, purpose: int) -> Description:
    text = state.serialize() if purpose == SAVE else b""

    def receive(stored: Array) -> None:
        state.deserialize(stored.item().decode(errors="surrogateescape"))

    return (), (Value("py_state", "", "", text, None, EXACT, receive),), ()


def _describe_saveable(walker: Walker, saveable: SaveableObject, purpose: int) -> Description:
    received: dict[int, Array] = {}

    def receive(position: int, stored: Array) -> None:
        received[position] = stored
        if len(received) == len(saveable.specs):
            saveable.restore([received.pop(at) for at in range(len(saveable.specs))], None)

    values = []
    for position, spec in enumerate(saveable.specs):
        if not spec.name.startswith(saveable.name):
            raise InvalidArgumentError(f"the name of its spec {spec.name!r} must start with its own, {saveable.name!r}")
        tensor = None if purpose == LIST else spec.tensor
        suffix, box = spec.name[len(saveable.name) :], spec.slice_spec or None
        fit = EXACT if box else ANY_SHAPE
        values.append(Value(saveable.name, suffix, "", tensor, box, fit, functools.partial(receive, position)))
    return (), values, ()


def _describe_list(walker: Walker, items: list[Any], purpose: int) -> Description:
    return walker.edges(zip(map(str, range(len(items))), items, strict=True)), (), ()


def _describe_tuple(walker: Walker, items: tuple[Any, ...], purpose: int) -> Description:
    fields = walker.edges(zip(getattr(items, "_fields", ()), items, strict=False))
    return [*fields, *_describe_list(walker, list(items), purpose)[0]], (), ()


def _describe_dict(walker: Walker, items: dict[Any, Any], purpose: int) -> Description:
    for key, item in items.items():
        if not isinstance(key, str) and walker.holds_state(item):
            raise InvalidArgumentError(f"its key {key!r} leads to state, so it must be a str")
    return walker.edges(item for item in items.items() if isinstance(item[0], str)), (), ()


def _describe_module(walker: Walker, module: Module, purpose: int) -> Description:
    untracked = module.untracked
    children = [item for item in vars(module).items() if item[0] not in untracked and not item[0].startswith(PRIVATE)]
    if purpose == SAVE and NOTES in vars(module):
        _check_lists(walker, module, children)
    slots = slots_of(module) if isinstance(module, Optimizer) else ()
    return walker.edges(children), (), [(walker.handle(one), name, walker.handle(slot)) for one, name, slot in slots]


def _check_lists(walker: Walker, module: Module, children: list[tuple[str, Any]]) -> None:
    notes = notes_on(module)
    containers = {name: unwatched(child) for name, child in children if isinstance(child, (*CONTAINERS, Watched))}
    for name in containers.keys() & notes.lists.keys():
        for position, item in notes.lists[name].displaced():
            if walker.holds_state(item):
                raise InvalidArgumentError(
                    f"element {position} of a list in its attribute {name!r} was removed or replaced, so positions no "
                    "longer mean what they did; change arrays in place, or set the attribute again if this is intended"
                )
    notes.lists = {name: ListRecord(container) for name, container in containers.items()}


def _describe_dataclass(walker: Walker, value: Any, purpose: int) -> Description:
    return walker.edges(_fields_of(value)), (), ()


def _fields_of(value: Any) -> list[tuple[str, Any]]:
    if not dataclasses.is_dataclass(value):
        return []
    return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]


def _why_it_may_be_missed(value: Any) -> str | None:
    """Advice about a value that is not saved, if it looks like state all the same."""
    if isinstance(value, np.number):
        return "arithmetic turns an array without axes into a plain number, so keep it in a Variable"
    if isinstance(value, _SKIPPED):
        return None
    if isinstance(value, Iterator) and not hasattr(value, "write"):
        return "if it yields state, make a list of it"
    if callable(value) or isinstance(value, type(sys)):
        return None
    held: Collection[Any] = value if isinstance(value, deque) else list(getattr(value, "__dict__", {}).values())
    items = (item for one in containers_in(list(held)) for item in items_of(one))
    if any(is_tensor(item) or isinstance(item, Module) or accessors_of(item) is not None for item in items):
        return "it holds arrays, so make it a Module, a dataclass or a list, or name it in `untracked`"
    return None


def _is_foreign_variable(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "__dlpack__") or (hasattr(kind, "assign") and hasattr(kind, "numpy"))


def _follows_a_protocol(value: Any) -> bool:
    if _is_foreign_variable(value) or accessors_of(value) is not None:
        return True
    return any(not isinstance(item, _SKIPPED) for _, item in _fields_of(value))


def _describe_by_protocol(walker: Walker, value: Any, purpose: int) -> Description:
    if _is_foreign_variable(value):
        return _describe_tensor(walker, value, purpose)
    if accessors_of(value) is None:
        return _describe_dataclass(walker, value, purpose)
    state = walker.state_of(value, purpose)
    return ((), (), ()) if state is None else (walker.edges(state.children.items()), state.values, ())


def _choose_describer(kind: type) -> Describer | None:
    """None if only an instance can tell. The first base that fits decides."""
    if hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict"):
        return _describe_by_protocol
    describers: tuple[tuple[Any, Describer], ...] = (
        (_SKIPPED, _describe_nothing),
        (np.ndarray, _describe_array),
        (BoxVariable, _describe_box_variable),
        (ResizableVariable, _describe_resizable),
        (Variable, _describe_variable),
        (PartitionedVariable, _describe_partitioned),
        (Sharded, _describe_tensor),
        (StateTensor, _describe_state_tensor),
        (PythonState, _describe_python_state),
        (SaveableObject, _describe_saveable),
        (Module, _describe_module),
        (list, _describe_list),
        (tuple, _describe_tuple),
        (dict, _describe_dict),
    )
    return next((describer for base, describer in describers if issubclass(kind, base)), None)


_describer_of_type: Callable[[type], Describer | None] = functools.lru_cache(maxsize=4096)(_choose_describer)
