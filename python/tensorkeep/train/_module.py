"""The classes to derive a program's own objects from."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorkeep._arrays._distributed import Sharded
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._types import Array
from tensorkeep.train._containers import ListRecord, unwatched
from tensorkeep.train._kinds import CONTAINERS, PRIMITIVES
from tensorkeep.train._values import UNNAMED
from tensorkeep.train._variable import Variable

# Attributes whose names start with this are ours, and are never children.
PRIVATE = "_tensorkeep"
NOTES = "_tensorkeep_notes"


class WaitingRestore(Protocol):
    def attach(self, parent: Any, name: str, child: Any, home: tuple[Module, str] | None = None) -> None: ...


class Notes:
    """What is remembered about one Module. A copy of the Module starts without."""

    def __init__(self) -> None:
        self.lists: dict[str, ListRecord] = {}
        # The attributes that were set again, to another value.
        self.changed: set[str] = set()
        # Those that have values for children which it may yet get, oldest first.
        self.restores: list[WaitingRestore] = []

    def offer(self, parent: Any, name: str, child: Any, home: tuple[Module, str] | None = None) -> None:
        # Newest first: the older ones leave alone what it has filled.
        for restore in self.restores[::-1]:
            restore.attach(parent, name, child, home)

    def __reduce__(self) -> tuple[Any, ...]:
        return Notes, ()


def notes_on(module: Module) -> Notes:
    notes: Notes | None = vars(module).get(NOTES)
    if notes is None:
        notes = vars(module)[NOTES] = Notes()
    return notes


class Module:
    """An object whose attributes are saved with it, in the order in which they were set.

    Arrays, tensors, variables, other modules, objects with a `state_dict`, and lists, tuples, dicts and dataclasses of
    those are its children. Numbers, text, sets and anything else are left out. A save warns of those that look like
    state, such as a number that has changed since it was first set. An attribute that is set after a restore gets its
    stored values at once. A subclass that defines `state_dict` and `load_state_dict` is saved through those instead.

    The elements of a list are known by their position, so a save refuses a list from which one was removed or replaced.
    If that is intended, set the attribute again.
    """

    untracked: ClassVar[tuple[str, ...]] = ()
    """The names of attributes to leave out, such as a cache or the training data."""

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        before = attributes.get(name)
        if isinstance(value, PRIMITIVES) and isinstance(before, PRIMITIVES):
            if name in attributes and value != before:
                notes_on(self).changed.add(name)
            super().__setattr__(name, value)
            return
        if name in self.untracked or name.startswith(PRIVATE) or hasattr(getattr(type(self), name, None), "__set__"):
            super().__setattr__(name, value)
            return
        if name in attributes and value is not before:
            notes_on(self).changed.add(name)
        snapshot = {name: before} if name in attributes else {}
        # A placeholder does not reserve a place in the order.
        if isinstance(before, PRIMITIVES):
            attributes.pop(name, None)
        super().__setattr__(name, value)
        if NOTES in attributes:
            try:
                notes_on(self).offer(self, name, value, (self, name))
            except BaseException:
                attributes.pop(name, None)
                attributes.update(snapshot)
                raise
            notes_on(self).lists.pop(name, None)
        # For `+=`, the record waits for the next save, since taking it each time would be quadratic.
        if isinstance(unwatched(value), CONTAINERS) and unwatched(value) is not unwatched(before):
            notes_on(self).lists[name] = ListRecord(unwatched(value))

    def _tensorkeep_is_state(self, name: str) -> bool:
        """Whether a plain attribute looks like state. One that never changes is a setting, which `__init__` remakes."""
        return NOTES in vars(self) and name in notes_on(self).changed


class ResizableVariable(Variable):
    """A variable that takes whatever shape is stored or assigned. Unlike others, it then has a new array."""

    def assign(self, value: ArrayLike) -> Variable:
        """Replaces the array with a copy of `value`, of any shape."""
        self._array = Variable(value, dtype=self.dtype).numpy().copy()
        return self


class BoxVariable(Variable):
    """The slot of a variable that is one box of a larger tensor."""

    def __init__(self, value: ArrayLike, name: str, box: Any) -> None:
        super().__init__(value, name)
        self.box = box


def make_slot(variable: Any, name: str, value: ArrayLike, box: Any) -> Variable:
    full_name = f"{variable.name if isinstance(variable, Variable) else UNNAMED}/{name}"
    return Variable(value, full_name) if box is None else BoxVariable(value, full_name, box)


class SlotTable:
    """Slots by variable and name. Arrays cannot be hashed, so variables go by identity, which a copy must renew."""

    def __init__(self, entries: list[tuple[Any, str, Any]] | None = None) -> None:
        self._entries = {(id(entry[0]), entry[1]): entry for entry in entries or []}

    def get(self, variable: Any, name: str) -> Any:
        entry = self._entries.get((id(variable), name))
        return None if entry is None else entry[2]

    def add(self, variable: Any, name: str, slot: Any) -> None:
        self._entries[id(variable), name] = (variable, name, slot)

    def __iter__(self) -> Iterator[tuple[Any, str, Any]]:
        return iter(self._entries.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return SlotTable, (list(self),)


def slots_of(optimizer: Optimizer) -> SlotTable:
    table: SlotTable | None = vars(optimizer).get("_tensorkeep_slots")
    if table is None:
        table = vars(optimizer)["_tensorkeep_slots"] = SlotTable()
    return table


class Optimizer(Module):
    """A Module that keeps slots: state about other variables, such as Adam's moments.

    A slot is saved if its variable is. A restore creates the slots that it finds, before any training step.
    """

    def add_slot(self, variable: Any, name: str, initial_value: Any = None, dtype: DTypeLike | None = None) -> Any:
        """The slot `name` of `variable`. If there is none yet it is made, as a `Variable` of zeros by default.

        An `initial_value` that is a `Variable` or a `Module` becomes the slot as it is.
        """
        slot = self.get_slot(variable, name)
        if slot is not None:
            return slot
        if isinstance(initial_value, Variable | Module):
            slot = initial_value
        else:
            like, box = _local_array(variable)
            value = np.zeros(like.shape, dtype or like.dtype) if initial_value is None else initial_value
            array = Variable(value, dtype=dtype).numpy()
            slot = make_slot(variable, name, array, box if array.shape == like.shape else None)
        slots_of(self).add(variable, name, slot)
        return slot

    def get_slot(self, variable: Any, name: str) -> Any:
        """The slot `name` of `variable`, or None."""
        return slots_of(self).get(variable, name)

    def get_slot_names(self) -> list[str]:
        """The names in use, sorted."""
        return sorted({name for _, name, _ in slots_of(self)})


def _local_array(variable: Any) -> tuple[Array, Any]:
    if isinstance(variable, Sharded):
        return np.asarray(variable.local), (variable.shape, variable.offset)
    if isinstance(variable, Variable):
        return variable.numpy(), variable.slice_spec or None
    if isinstance(variable, np.ndarray):
        return variable, None
    raise InvalidArgumentError(
        f"slots are for arrays, Variables and Sharded values, not for a {type(variable).__name__}"
    )


class PythonState(abc.ABC):
    """State that stores itself as one string, as `tf.train.experimental.PythonState` does."""

    @abc.abstractmethod
    def serialize(self) -> str:
        """The present state."""

    @abc.abstractmethod
    def deserialize(self, string_value: str) -> None:
        """Takes back what `serialize` gave."""
