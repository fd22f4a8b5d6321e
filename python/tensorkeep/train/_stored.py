"""The checkpoint that a restore reads, for the objects that have to look at it to say what they are made of."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorkeep import _native
from tensorkeep._errors import CorruptError
from tensorkeep.train._values import VARIABLE_VALUE


class StoredCheckpoint(NamedTuple):
    reader: _native.Reader
    graph: Any
    """None if the checkpoint is name-based."""


class StoredObject:
    """One node of a stored graph. It keeps the checkpoint open, so nothing may hold it beyond the restore."""

    def __init__(self, checkpoint: StoredCheckpoint, node: int) -> None:
        self._checkpoint = checkpoint
        self.node = node
        children, attributes, *_ = checkpoint.graph.node(node)
        self.children: dict[str, int] = dict(children)
        self.full_names: dict[str, str] = {name: full_name for name, full_name, _ in attributes}
        self.keys: dict[str, str] = {name: key for name, _, key in attributes}

    def child(self, name: str) -> StoredObject | None:
        return StoredObject(self._checkpoint, self.children[name]) if name in self.children else None

    def shape(self, attribute: str = VARIABLE_VALUE) -> tuple[int, ...] | None:
        return tuple(self._checkpoint.reader.describe(self.keys[attribute])[1]) if attribute in self.keys else None

    def dtype(self) -> str:
        return str(self._checkpoint.reader.describe(self.keys[VARIABLE_VALUE])[0])

    def text(self, attribute: str, row: int | None = None) -> bytes | None:
        """An attribute that is one string or, with `row`, one element of a list of strings."""
        if attribute not in self.keys:
            return None
        reader, key = self._checkpoint.reader, self.keys[attribute]
        dtype, shape, _ = reader.describe(key)
        if dtype != "string" or len(shape) != (row is not None):
            raise CorruptError(f"{reader.path}: tensor {key!r} should be text, but is {dtype} {list(shape)}")
        strings: Any = reader.read_box(key, None, None) if row is None else reader.read_box(key, (row,), (1,))
        return bytes(strings.item())
