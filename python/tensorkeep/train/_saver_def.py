"""TensorFlow's record of how a Saver was built."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from tensorkeep import _native
from tensorkeep._types import StrPath


@dataclass
class SaverDef:
    """How a Saver was built. The names are those of nodes in its `.meta` graph.

    Wherever one is taken, TensorFlow's own message serves as well.
    """

    V1: ClassVar[int] = 1
    V2: ClassVar[int] = 2

    filename_tensor_name: str = ""
    save_tensor_name: str = ""
    restore_op_name: str = ""
    max_to_keep: int = 0
    sharded: bool = False
    keep_checkpoint_every_n_hours: float = 0
    version: int = 0
    """1 or 2; 0 in files from before there were two, where it means 1."""

    def serialize(self) -> bytes:
        """The protobuf message."""
        return _native.serialize_saver_def(self)

    @classmethod
    def parse(cls, message: bytes) -> SaverDef:
        """The inverse of `serialize`."""
        return cls(*_native.parse_saver_def(message))


def read_saver_def(path: StrPath) -> SaverDef:
    """The SaverDef in a `.meta` file or a SavedModel. `path` may also be the checkpoint that a `.meta` belongs to."""
    return SaverDef(*_native.read_saver_def(path))
