"""One restore on the Python side: the objects behind its handles, and the hooks that deferred values wait on."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorkeep import _native
from tensorkeep._errors import InvalidArgumentError, warn
from tensorkeep.train._containers import unwatched, watched
from tensorkeep.train._describers import Description, describe_variable
from tensorkeep.train._kinds import CONTAINERS
from tensorkeep.train._module import NOTES, Module, Optimizer, make_slot, notes_on, slots_of
from tensorkeep.train._numbers import weak_type_restorer
from tensorkeep.train._places import Places, Replaceable, may_be_replaced
from tensorkeep.train._states._state_dicts import State, StateTensor
from tensorkeep.train._stored import StoredCheckpoint
from tensorkeep.train._values import RESTORE, SETTLED, UNNAMED, Value, values_of
from tensorkeep.train._variable import Variable
from tensorkeep.train._walker import Walker

_serials = itertools.count()
_waiting: weakref.WeakSet[Restore] = weakref.WeakSet()
# By the id of an object, the last restore that filled it while an earlier one waited, which must not undo that.
_filled_by: dict[int, tuple[weakref.ref[Any], int]] = {}


def _original(value: Any) -> Any:
    return value.identity if isinstance(value, StateTensor) else value


def _warn_of_unused(native: _native.Restoration) -> None:
    if (message := native.parting_warning()) is not None:
        warn(str(message))


class Restore(Walker):
    """A Walker that lasts as long as its status does, or a Module that may yet get a value from it."""

    native: _native.Restoration

    def __init__(
        self, root: Any, checkpoint: Module | None, group: _native.Collective | None = None, is_resuming: bool = False
    ) -> None:
        super().__init__(root, checkpoint, group=group)
        self.is_resuming = is_resuming
        self._places = Places(self.objects, self._handles)
        self._restored: set[int] = set()
        self._serial = next(_serials)
        self._states: dict[int, State] = {}
        # By the id of a container, the attribute that it is or lies within.
        self._homes: dict[int, tuple[Module, str]] = {}
        self._start_round()

    def _start_round(self) -> None:
        self._new_states: dict[int, State] = {}
        self._new_slots: list[tuple[Optimizer, Any, str, Any]] = []
        self._matched: list[int] = []
        self._actions: list[Callable[[], object]] = []
        self._survey = None

    def begin_restore(self, reader: _native.Reader, graph: Any) -> None:
        """The engine's LiveObjects::begin_restore."""
        self.stored, self._survey = StoredCheckpoint(reader, graph), None

    def describe(self, handle: int, purpose: int, stored_node: int | None) -> Description:
        value = self.objects[handle]
        # Most objects are variables below the root, and need nothing of what follows.
        if type(value) is Variable and handle != 0 and not _filled_by:
            return describe_variable(self, value, purpose)
        if type(value) is Replaceable:
            self._stored_node = stored_node
            return self._describe_replaceable(handle, purpose)
        children, values, slots = super().describe(handle, purpose, stored_node)
        if purpose == RESTORE and children:
            self._note_homes(value, children)
        if purpose == RESTORE and _filled_by and self._is_overtaken(value):
            values = [Value(attribute, suffix, name, fit=SETTLED) for attribute, suffix, name, *_ in values]
        return children, values, slots

    def _describe_replaceable(self, handle: int, purpose: int) -> Description:
        array = self.objects[handle].array
        if purpose == RESTORE and not self._places.can_replace(handle):
            raise InvalidArgumentError(
                f"this {type(array).__name__} cannot be changed, and neither can any container around it; put the "
                "root in a Tree, or give it to the Checkpoint under a name"
            )
        as_saved = weak_type_restorer(self.partner())
        return (), values_of(array, UNNAMED, purpose, lambda new: self._places.receive(handle, as_saved(new))), ()

    def _handle_at(self, name: str, child: Any, second_name: str) -> int:
        if not may_be_replaced(child):
            return self.handle(child)
        node = None
        if self.stored is not None and self._stored_node is not None:
            nodes = (self.stored.graph.child(self._stored_node, edge) for edge in (second_name, name))
            node = next((one for one in nodes if one is not None), None)
        return self._places.handle_at((self._parent, name), child, node)

    def when_restored(self, action: Callable[[], object]) -> None:
        self._actions.append(action)

    def known_state_of(self, owner: Any) -> State | None:
        return self._states.get(id(owner)) or self._new_states.get(id(owner))

    def state_of(self, owner: Any, purpose: int) -> State | None:
        # The checks must meet the very objects that were filled.
        if (known := self.known_state_of(owner)) is not None:
            return known
        if self._is_overtaken(owner):
            return None
        state = super().state_of(owner, purpose)
        if purpose == RESTORE and state is not None:
            self._new_states[id(owner)] = state
        return state

    def slot(
        self, optimizer: int, variable: int, name: str, dtype: Any, shape: tuple[int, ...], box: Any
    ) -> int | None:
        """The engine's LiveObjects::slot."""
        keeper, original = self.objects[optimizer], _original(self.objects[variable])
        if not isinstance(keeper, Optimizer):
            return None
        slot = keeper.get_slot(original, name)
        if slot is None:
            slot = make_slot(original, name, np.zeros(shape, dtype), box)
            self._new_slots.append((keeper, original, name, slot))
        return self.handle(slot)

    def finish(self, matched: list[int]) -> None:
        """The engine's LiveObjects::finish_restore."""
        for keeper, variable, name, slot in self._new_slots:
            slots_of(keeper).add(variable, name, slot)
        self._places.replace_all()
        self._restored.update(matched)
        for state in self._new_states.values():
            state.load(lambda value: self.known_handle(value) in self._restored)
        for action in self._actions:
            action()
        self._states.update(self._new_states)
        self._matched = matched

    def begin(self, native: _native.Restoration) -> RestoreStatus:
        """Takes over once the engine has restored what exists."""
        self.native, self.is_resuming = native, False
        weakref.finalize(self, _warn_of_unused, native)
        self._end_round()
        return RestoreStatus(self)

    def attach(self, parent: Any, name: str, child: Any, home: tuple[Module, str] | None = None) -> None:
        """Fills a new child."""
        handle, child = self.known_handle(parent), unwatched(child)
        if handle is None or self._is_busy() or not self.native.is_waiting or not self.is_trackable(child):
            return
        if isinstance(child, CONTAINERS) and (home := home or self._homes.get(id(parent))):
            self._homes[id(child)] = home
        self._parent, self._stored_node = self.handle(parent), None
        self._run_round(lambda: self.native.attach(self, handle, name, self._handle_at(name, child, name)))

    def catch_up(self) -> None:
        """Fills whatever has appeared unnoticed."""
        if not self._is_busy():
            self._run_round(lambda: self.native.catch_up(self))

    def _is_busy(self) -> bool:
        """Whether a `load_state_dict` that this restore has called is what sets an attribute."""
        return bool(self._new_states)

    def _run_round(self, action: Any) -> None:
        try:
            action()
            self._end_round()
        finally:
            self._start_round()

    def _end_round(self) -> None:
        objects = [self.objects[handle] for handle in self._matched]
        if self.checkpoint is not None and self._matched[:1] == [0]:
            objects.append(self.checkpoint)
        if any(other._serial < self._serial for other in _waiting):
            self._overtake(objects)
        if self.native.is_waiting:
            _waiting.add(self)
            for value in objects:
                if isinstance(value, (Module, *CONTAINERS)) and self.native.waits_at(self.known_handle(value) or 0):
                    self._wait_at(value)
        else:
            _waiting.discard(self)
        self._start_round()

    def _wait_at(self, value: Any) -> None:
        module = value
        if not isinstance(value, Module):
            module, name = self._homes.get(id(value), (None, ""))
            if module is None or name not in vars(module):
                return
            vars(module)[name] = watched(vars(module)[name], notes_on(module).offer)
        restores: list[Any] = notes_on(module).restores
        if self not in restores:
            restores[:] = sorted([*(one for one in restores if one in _waiting), self], key=lambda one: one._serial)

    def _note_homes(self, parent: Any, children: Any) -> None:
        for edge in children:
            name, child = edge[0], self.objects[edge[1]]
            if not isinstance(child, CONTAINERS):
                continue
            if self.checkpoint is not None and unwatched(vars(self.checkpoint).get(name)) is child:
                self._homes.setdefault(id(child), (self.checkpoint, name))
            elif isinstance(parent, Module):
                self._homes.setdefault(id(child), (parent, name))
            elif id(parent) in self._homes:
                self._homes.setdefault(id(child), self._homes[id(parent)])

    def _overtake(self, objects: list[Any]) -> None:
        """Keeps earlier restores off these objects, and drops those that have nothing else to offer them."""
        superseded: dict[Any, bool] = {}

        def is_superseded(other: Any) -> bool:
            if other not in superseded:
                superseded[other] = other._serial < self._serial and other.native.is_superseded_by(self.native)
            return superseded[other]

        for value in map(_original, objects):
            if isinstance(value, Module) and NOTES in vars(value):
                notes_on(value).restores = [other for other in notes_on(value).restores if not is_superseded(other)]
            # What cannot be referred to weakly is a container, which holds no value itself.
            with contextlib.suppress(TypeError):
                _filled_by[id(value)] = (weakref.ref(value, _forgetter(id(value))), self._serial)

    def _is_overtaken(self, value: Any) -> bool:
        entry = _filled_by.get(id(_original(value)))
        return entry is not None and entry[1] > self._serial


def _forgetter(key: int, table: dict[int, Any] = _filled_by) -> Any:
    return lambda _: table.pop(key, None)


@dataclass(frozen=True)
class RestoreReport:
    """What a restore has done so far, as lists of keys."""

    restored: list[str]
    missing: list[str]
    """Values of the program that got nothing, under the keys that a save would give them."""
    unused: list[str]
    """Stored values that nothing has taken."""


class RestoreStatus:
    """The outcome of a restore, deferred values included.

    Each check raises AssertionError or returns the status. For a name-based checkpoint, all three mean that every
    variable was found. Unused values are reported as a warning when the restore is discarded.
    """

    def __init__(self, restore: Restore) -> None:
        self._restore = restore

    def assert_consumed(self) -> RestoreStatus:
        """Every stored value was restored, and every value of the program too."""
        return self._require(_native.RestoreCheck.CONSUMED)

    def assert_existing_objects_matched(self) -> RestoreStatus:
        """Every value of the program was restored."""
        return self._require(_native.RestoreCheck.EXISTING_OBJECTS_MATCHED)

    def assert_nontrivial_match(self) -> RestoreStatus:
        """Something besides the save counter was restored."""
        return self._require(_native.RestoreCheck.NONTRIVIAL_MATCH)

    def expect_partial(self) -> RestoreStatus:
        """Silences the warning about unused values."""
        self._restore.native.expect_partial()
        return self

    def restore_deferred(self) -> RestoreStatus:
        """Fills objects that were added where no Module could notice, as through another reference to a list."""
        self._restore.catch_up()
        return self

    def report(self) -> RestoreReport:
        """What was restored, what is missing and what is unused."""
        return RestoreReport(*self._restore.native.report(self._restore))

    def _require(self, check: _native.RestoreCheck) -> RestoreStatus:
        if (failure := self._restore.native.failure(self._restore, check)) is not None:
            raise AssertionError(failure)
        return self
