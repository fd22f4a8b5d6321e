"""Object graphs to look at: of live objects, or as a checkpoint stores them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorkeep import _io, _native
from tensorkeep._errors import InvalidArgumentError, NotFoundError
from tensorkeep._reader import Reader
from tensorkeep._types import Array, StrPath
from tensorkeep.train._checkpoint import Checkpoint
from tensorkeep.train._states._state_dicts import StateTensor
from tensorkeep.train._walker import Walker


class Attribute(NamedTuple):
    """A value that an object holds itself."""

    name: str
    full_name: str
    """A variable's own name, which need not be unique."""
    key: str
    """The tensor that stores it or, as for a hash table, the start of the names of several."""


class Slot(NamedTuple):
    """State that an optimizer keeps in `node` about `variable`."""

    variable: ObjectNode
    name: str
    node: ObjectNode


class ObjectNode:
    """One object of an ObjectGraph. `node[name]` follows an edge."""

    def __init__(self, graph: ObjectGraph, node_id: int) -> None:
        self._graph = graph
        self.id = node_id
        self._children, attributes, self._slots, saver, has_values = graph._native.node(node_id)
        self.attributes = [Attribute(*attribute) for attribute in attributes]
        self.registered_saver: tuple[str, str] | None = saver
        """The name of the TensorFlow code that stores it its own way, and the name that it goes by there."""
        self.has_checkpoint_values: bool | None = has_values
        """Whether anything is stored for it or for an object that it leads to. Old files do not say."""

    @property
    def path(self) -> str:
        """The first path that reaches it, which is a shortest one."""
        return self._graph._native.path(self.id)

    @functools.cached_property
    def children(self) -> dict[str, ObjectNode]:
        """By the name of the edge, in order."""
        children: dict[str, ObjectNode] = {}
        for name, child in self._children:
            children.setdefault(name, self._graph[child])
        return children

    @property
    def slots(self) -> list[Slot]:
        """Those that it keeps, if it is an optimizer."""
        return [Slot(self._graph[variable], name, self._graph[node]) for variable, name, node in self._slots]

    @property
    def keys(self) -> list[str]:
        """The names of the tensors that store its attributes."""
        reader = self._graph.reader
        if reader is None:
            return [attribute.key for attribute in self.attributes]
        return [key for attribute in self.attributes for key in _native.tensors_of(reader._opened(), attribute.key)]

    @property
    def key(self) -> str:
        """The name of its one tensor, as for a variable."""
        keys = self.keys
        if len(keys) != 1:
            raise InvalidArgumentError(f"the object {self.path!r} has {len(keys)} tensors, not one")
        return keys[0]

    @property
    def object(self) -> Any:
        """The live object. None in a stored graph."""
        return self._graph.objects[self.id] if self._graph.objects else None

    def read(self, index: Any = None) -> Array:
        """The stored value of its one tensor, or a part of it as in `Reader.read`."""
        if self._graph.reader is None:
            raise InvalidArgumentError("only a stored graph can be read from; a live node has `object`")
        array: Array = self._graph.reader.read(self.key, index)
        return array

    def __getitem__(self, name: str | int) -> ObjectNode:
        if str(name) not in self.children:
            some = ", ".join(map(repr, list(self.children)[:20])) or "none"
            raise NotFoundError(f"the object {self.path!r} has no child {name!r}; its children: {some}")
        return self.children[str(name)]

    def __repr__(self) -> str:
        return f"<ObjectNode {self.id} {self.path!r}>"


class ObjectGraph:
    """Objects and the named edges between them. `live_object_graph` and `load_object_graph` make one.

    Index it with an id or with any path, shortest or not. A path joins the names of edges with "/", and in each writes
    "." as ".." and "/" as ".S". A slot's is `VARIABLE/.OPTIMIZER_SLOT/OPTIMIZER/NAME`. Iterating gives the nodes by id.
    """

    def __init__(self, native: _native.ObjectGraph, objects: list[Any], reader: Reader | None) -> None:
        self._native = native
        self._nodes: dict[int, ObjectNode] = {}
        self.objects = objects
        """The live objects by id. Empty for a stored graph."""
        self.reader = reader
        """The checkpoint of a stored graph."""

    @property
    def root(self) -> ObjectNode:
        return self[0]

    def node_of(self, value: Any) -> ObjectNode:
        """The node of a live object."""
        if id(value) not in self._ids:
            raise NotFoundError(f"this {type(value).__name__} is not in the graph")
        return self[self._ids[id(value)]]

    def named(self, full_name: str) -> list[ObjectNode]:
        """The variables with this name of their own, such as "sequential/dense/kernel"."""
        return list(self._by_name.get(full_name, ()))

    def __getitem__(self, where: int | str) -> ObjectNode:
        node_id = self._native.find(where) if isinstance(where, str) else where
        if node_id is None or not 0 <= node_id < len(self):
            raise NotFoundError(f"the graph has no object at {where!r}")
        if node_id not in self._nodes:
            self._nodes[node_id] = ObjectNode(self, node_id)
        return self._nodes[node_id]

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and self._native.find(path) is not None

    def __iter__(self) -> Iterator[ObjectNode]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self._native)

    @functools.cached_property
    def _ids(self) -> dict[int, int]:
        return {id(value): node_id for node_id, value in enumerate(self.objects)}

    @functools.cached_property
    def _by_name(self) -> dict[str, list[ObjectNode]]:
        nodes: dict[str, list[ObjectNode]] = {}
        for node in self:
            for name in {attribute.full_name for attribute in node.attributes} - {""}:
                nodes.setdefault(name, []).append(node)
        return nodes


def _traverse(root: Any, with_graph: bool) -> tuple[list[Any], Any]:
    walker = Walker(*root._tensorkeep_roots()) if isinstance(root, Checkpoint) else Walker(root)
    handles, graph = _native.traverse(walker, with_graph)
    objects = [walker.objects[handle] for handle in handles]
    return [one.original() if isinstance(one, StateTensor) else one for one in objects], graph


def list_objects(root: Any) -> list[Any]:
    """The objects that `root` leads to, slots included, in the order of their ids."""
    return _traverse(root, False)[0]


def live_object_graph(root: Any) -> ObjectGraph:
    """The graph that saving `root` would store: ids, paths, slots and keys, with the live objects."""
    objects, graph = _traverse(root, True)
    return ObjectGraph(graph, objects, None)


def load_object_graph(path: StrPath | Reader) -> ObjectGraph:
    """The graph of a checkpoint, with no live objects. Raises NotFoundError if the checkpoint is name-based."""
    reader = path if isinstance(path, Reader) else _io.open(path)
    graph = _native.read_object_graph(reader._opened())
    if graph is None:
        raise NotFoundError(f"{reader.path} is name-based and has no object graph")
    return ObjectGraph(graph, [], reader)
