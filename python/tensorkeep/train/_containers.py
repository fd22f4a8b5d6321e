"""Lists, tuples and dicts in a Module.

They are kept as they are, so that other references to them stay good. Only while a restore waits for an element does
the Module's attribute hold a stand-in that notices additions, and it passes them on to the same container.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, MutableMapping, MutableSequence, Sequence
from typing import Any

from tensorkeep.train._kinds import CONTAINERS, items_of

# Told of a container, the name of its new edge, and the child.
Offer = Callable[[Any, str, Any], None]


def containers_in(value: Any) -> Iterator[Any]:
    """`value` if it is a container, and all that are nested in it, each once."""
    seen, stack = {id(value)}, [value] if isinstance(value, CONTAINERS) else []
    while stack:
        container = stack.pop()
        yield container
        for item in items_of(container):
            if isinstance(item, CONTAINERS) and id(item) not in seen:
                seen.add(id(item))
                stack.append(item)


class ListRecord:
    """What the lists in one attribute held, to tell whether their elements have moved."""

    def __init__(self, value: Any) -> None:
        self._lists = [(one, tuple(one)) for one in containers_in(value) if isinstance(one, list)]

    def displaced(self) -> Iterator[tuple[int, Any, bool]]:
        """The former elements that are no longer at their position, and for each whether its list has shrunk."""
        for now, before in self._lists:
            if len(now) < len(before) or not all(map(operator.is_, before, now)):
                moved = ((at, item) for at, item in enumerate(before) if at >= len(now) or now[at] is not item)
                yield from ((at, item, len(now) < len(before)) for at, item in moved)


class Watched:
    """The stand-in for a container."""

    def __init__(self, container: Any, offer: Offer) -> None:
        self._container = container
        self._offer = offer

    def __getitem__(self, key: Any) -> Any:
        item = self._container[key]
        return item if isinstance(key, slice) else watched(item, self._offer)

    def __len__(self) -> int:
        return len(self._container)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._container, name)

    def __eq__(self, other: object) -> bool:
        return bool(self._container == unwatched(other))

    def __add__(self, other: Any) -> Any:
        return self._container + unwatched(other)

    def __radd__(self, other: Any) -> Any:
        return other + self._container

    def __repr__(self) -> str:
        return repr(self._container)

    def __reduce__(self) -> tuple[Any, ...]:
        return unwatched, (self._container,)


class _WatchedTuple(Watched, Sequence[Any]):
    pass


class _WatchedList(Watched, MutableSequence[Any]):
    def __setitem__(self, index: Any, value: Any) -> None:
        self._container[index] = unwatched(value)

    def __delitem__(self, index: Any) -> None:
        del self._container[index]

    def insert(self, index: int, value: Any) -> None:
        end = len(self._container)
        self._container.insert(index, unwatched(value))
        # Only now, since a restore may have to put another object in its place.
        try:
            if index >= end:
                self._offer(self._container, str(end), value)
        except BaseException:
            del self._container[end]
            raise


class _WatchedDict(Watched, MutableMapping[Any, Any]):
    def __setitem__(self, key: Any, value: Any) -> None:
        before = {key: self._container[key]} if key in self._container else {}
        self._container[key] = unwatched(value)
        try:
            if isinstance(key, str):
                self._offer(self._container, key, value)
        except BaseException:
            self._container.update(before) if before else self._container.pop(key)
            raise

    def __delitem__(self, key: Any) -> None:
        del self._container[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self._container

    def __contains__(self, key: object) -> bool:
        return key in self._container

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]


def watched(value: Any, offer: Offer) -> Any:
    """`value`, or its stand-in if things can be added to it."""
    if isinstance(value, list):
        return _WatchedList(value, offer)
    if isinstance(value, dict):
        return _WatchedDict(value, offer)
    if isinstance(value, tuple) and any(isinstance(item, CONTAINERS) for item in value):
        return _WatchedTuple(value, offer)
    return value


def unwatched(value: Any) -> Any:
    return value._container if isinstance(value, Watched) else value
