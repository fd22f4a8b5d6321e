"""Immutable arrays in a restore. Each gets a new array in its place, and so does each immutable container around it."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping
from typing import Any

from tensorkeep._arrays._adapters import adapter_for, is_of, remembered_by_type
from tensorkeep.train._kinds import CONTAINERS, is_dataclass_instance, is_mutable_collection, items_of
from tensorkeep.train._states._forms import FORMS, is_flax_mapping, open_pytree

# A container's handle, and the name of an edge.
Home = tuple[int, str]


@remembered_by_type
def is_nnx_class(kind: type) -> bool:
    return is_of(kind, "flax.nnx", "Pytree") or is_of(kind, "flax.nnx", "Object")


def is_nnx_object(value: Any) -> bool:
    return is_nnx_class(type(value))


def is_immutable_container(value: Any) -> bool:
    if isinstance(value, list | MutableMapping) or is_nnx_object(value):
        return False
    if is_dataclass_instance(value):
        return not is_mutable_collection(value)
    return isinstance(value, tuple) or open_pytree(value) is not None


def may_be_replaced(value: Any) -> bool:
    """Whether a restore may leave another object in its place."""
    adapter = adapter_for(value)
    if adapter is not None:
        return adapter.may_be_replaced(value)
    return is_immutable_container(value) or is_flax_mapping(type(value))


def holds_replaceable(value: Any) -> bool:
    """Whether `value` is an array that may be replaced, or a container with one."""
    adapter = adapter_for(value)
    if adapter is not None:
        return adapter.may_be_replaced(value)
    items = items_of(value) if isinstance(value, CONTAINERS) else (open_pytree(value) or [{}])[0].values()
    return any(map(holds_replaceable, items))


def with_children(container: Any, children: dict[str, Any]) -> Any:
    """Puts `children` at the edges of those names, and returns the container, which is a new one if it is immutable."""
    if isinstance(container, list | tuple):
        items = container if isinstance(container, list) else list(container)
        for name, child in children.items():
            items[int(name)] = child
        kind: Any = type(container)
        return items if items is container else tuple.__new__(kind, items)
    if isinstance(container, Mapping):
        keys = {str(key): key for key in container}
        by_key = {keys[name]: child for name, child in children.items()}
        if not isinstance(container, MutableMapping):
            return type(container)({**container, **by_key})  # type: ignore[call-arg]
        container.update(by_key)
        return container
    if is_immutable_container(container) and not is_dataclass_instance(container):
        parts = FORMS["pytree"].parts(container)
        return FORMS["pytree"].make_like(container, {key: children.get(str(key), old) for key, old in parts.items()})
    container = copy.copy(container) if is_immutable_container(container) else container
    for name, child in children.items():
        object.__setattr__(container, name, child)
    return container


class Replaceable:
    """Stands for an array that may be replaced. It lets go of it once it has been, since a restore's records last."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.is_filled = False


class Places:
    """Which container each replaceable object is in. It shares `objects` and `handles` with its restore.

    Such an object is known by its place and not by its identity. A program often starts with one array in two places,
    as for weights and their average, and the two must get different values.
    """

    def __init__(self, objects: list[Any], handles: dict[int, int]) -> None:
        self._objects = objects
        self._handles = handles
        self._at_home: dict[Home, int] = {}
        self._homes: dict[int, set[Home]] = {}
        self._by_stored_node: dict[int, int] = {0: 0}
        self._stored_nodes: dict[int, int] = {0: 0}
        self._new: dict[int, Any] = {}

    def handle_at(self, home: Home, value: Any, stored_node: int | None) -> int:
        is_array = adapter_for(value) is not None
        handle = self._at_home.get(home)
        if handle is not None and isinstance(self._objects[handle], Replaceable) == is_array:
            self._update(handle, value)
            return handle
        handle = (
            self._handle_of_array(value, stored_node) if is_array else self._handle_of_container(value, stored_node)
        )
        if stored_node is not None:
            self._by_stored_node.setdefault(stored_node, handle)
            self._stored_nodes.setdefault(handle, stored_node)
        self._at_home[home] = handle
        self._homes.setdefault(handle, set()).add(home)
        return handle

    def can_replace(self, handle: int) -> bool:
        """Whether every chain of immutable containers around the object ends in one that can change."""
        seen = [handle]
        for current in seen:
            if current == 0 or current not in self._homes:
                return False
            parents = (parent for parent, _ in self._homes[current] if is_immutable_container(self._objects[parent]))
            seen += [parent for parent in parents if parent not in seen]
        return True

    def receive(self, handle: int, array: Any) -> None:
        holder = self._objects[handle]
        if array is not holder.array or len(self._homes[handle]) > 1:
            self._new[handle] = array
        holder.array, holder.is_filled = None, True

    def replace_all(self) -> None:
        """Works from the arrays outwards, so that a container is made anew once and not for each of its children."""
        new, self._new = self._new, {}
        while new:
            changes: dict[int, dict[str, Any]] = {}
            for handle, value in new.items():
                for parent, name in self._homes.get(handle, ()):
                    changes.setdefault(parent, {})[name] = value
            new = {}
            for parent, children in changes.items():
                if (container := with_children(self._objects[parent], children)) is not self._objects[parent]:
                    self._update(parent, container)
                    new[parent] = container

    def _add(self, value: Any) -> int:
        self._objects.append(value)
        return len(self._objects) - 1

    def _handle_of_array(self, array: Any, stored_node: int | None) -> int:
        shared = None if stored_node is None else self._by_stored_node.get(stored_node)
        if shared is not None and isinstance(other := self._objects[shared], Replaceable) and not other.is_filled:
            return shared
        return self._add(Replaceable(array))

    def _handle_of_container(self, container: Any, stored_node: int | None) -> int:
        handle = self._handles.get(id(container))
        if handle is None:
            handle = self._handles[id(container)] = self._add(container)
        elif stored_node is not None and self._stored_nodes.get(handle, stored_node) != stored_node:
            handle = self._add(container) if holds_replaceable(container) else handle
        return handle

    def _update(self, handle: int, value: Any) -> None:
        old = self._objects[handle]
        if isinstance(old, Replaceable):
            old.array = None if old.is_filled else value
        elif old is not value:
            if self._handles.get(id(old)) == handle:
                del self._handles[id(old)]
            self._objects[handle] = value
            self._handles.setdefault(id(value), handle)
