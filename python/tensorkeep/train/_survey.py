"""Where each live object is in the graph, for those that must know it before the engine has got there."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tensorkeep.train._stored import StoredCheckpoint, StoredObject

# Given an object and its stored partner, each child with the name of its edge and the name of the stored edge.
Children = Callable[[Any, StoredObject | None], Iterable[tuple[str, str, Any]]]


class _Found(NamedTuple):
    value: Any
    parent: _Found | None
    edge: str
    stored_node: int | None
    rank: int


class Survey:
    """One breadth-first walk, which pairs objects with stored nodes as the engine will."""

    def __init__(self, root: Any, children: Children, stored: StoredCheckpoint | None) -> None:
        self._graph = None if stored is None else stored.graph
        queue = [_Found(root, None, "", None if self._graph is None else 0, 0)]
        self._found = {id(root): queue[0]}
        for parent in queue:
            partner = None if stored is None or parent.stored_node is None else StoredObject(stored, parent.stored_node)
            for name, stored_name, child in children(parent.value, partner):
                node = None if partner is None else partner.children.get(stored_name)
                known = self._found.get(id(child))
                if known is None or (known.stored_node is None and node is not None):
                    queue.append(_Found(child, parent, name, node, len(queue)))
                    self._found[id(child)] = queue[-1]
        self._by_node = {found.stored_node: found.value for found in reversed(self._found.values())}

    def reaches(self, value: Any) -> bool:
        return id(value) in self._found

    def path_of(self, value: Any) -> str | None:
        """As an ObjectGraph spells it."""
        found, names = self._found.get(id(value)), []
        if found is None:
            return None
        while found.parent is not None:
            names.append(found.edge.replace(".", "..").replace("/", ".S"))
            found = found.parent
        return "/".join(reversed(names))

    def rank_of(self, value: Any) -> int:
        """Its place in the order of the walk, or -1."""
        return self._found[id(value)].rank if self.reaches(value) else -1

    def stored_node_of(self, value: Any) -> int | None:
        return self._found[id(value)].stored_node if self.reaches(value) else None

    def stored_node_at(self, path: str | None) -> int | None:
        return None if path is None or self._graph is None else self._graph.find(path)

    def partner_of(self, stored_node: int) -> Any:
        """The live object, or None."""
        return self._by_node.get(stored_node)
