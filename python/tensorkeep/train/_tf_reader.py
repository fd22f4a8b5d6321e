"""TensorFlow's functions for reading a checkpoint, with the results that TensorFlow gives."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensorkeep import _native
from tensorkeep._types import StrPath
from tensorkeep.train._not_found import missing_is_value_error

_KEPT_OPEN = _native.ReaderCache(4)
_ENUM_NAMES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}


class DType:
    """An element type, with the attributes of `tf.DType` that describe it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.as_datatype_enum, self._numpy = _native.describe_dtype(name)
        self.is_bool = name == "bool"
        self.is_complex = name.startswith("complex")
        self.is_floating = "float" in name
        self.is_integer = name.startswith(("int", "uint"))
        self.is_quantized = name.startswith("q")

    @property
    def as_numpy_dtype(self) -> Any:
        """The NumPy type; for a quantized type, as in TensorFlow, a record with one field."""
        if self.is_quantized:
            return np.dtype([(self.name, self._numpy.type)])
        return object if self._numpy.hasobject else self._numpy.type

    @property
    def base_dtype(self) -> DType:
        return self

    @property
    def size(self) -> int:
        """The bytes of one element; 0 for strings and variants."""
        return 0 if self._numpy.hasobject else int(self._numpy.itemsize)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, type):
            return other is self.as_numpy_dtype
        return bool(getattr(other, "name", other) == self.name)

    def __hash__(self) -> int:
        return int(self.as_datatype_enum)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


_dtype_named = functools.cache(DType)


def _as_text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


class CheckpointReader:
    """An open checkpoint, with the methods of TensorFlow's reader. Any number of threads may share one."""

    def __init__(self, native: _native.Reader) -> None:
        self._native = native

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """The full shape of each tensor, in order of name."""
        return {name: list(self._native.describe(name)[1]) for name in self._native.names()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """The dtype of each tensor, in order of name."""
        return {name: _dtype_named(self._native.describe(name)[0]) for name in self._native.names()}

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        """Whether a tensor is stored under exactly this key."""
        return _as_text(tensor_str) in self._native

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """A writable array, or for a scalar a NumPy scalar or `bytes`. Checksums are verified."""
        array: Any = self._native.read_box(_as_text(tensor_str), None, None)
        return array[()] if array.ndim == 0 else array

    def debug_string(self) -> bytes:
        """A line such as `w (DT_FLOAT) [2,3]` for each tensor."""
        lines = []
        for name in self._native.names():
            dtype, shape, _ = self._native.describe(name)
            lines.append(f"{name} (DT_{_ENUM_NAMES.get(dtype, dtype.upper())}) [{','.join(map(str, shape))}]\n")
        return "".join(lines).encode(errors="surrogateescape")


def _open(path: StrPath, *, cached: bool) -> CheckpointReader:
    with missing_is_value_error():
        return CheckpointReader(_KEPT_OPEN.open(path) if cached else _native.Reader(path, None, True))


def load_checkpoint(ckpt_dir_or_file: StrPath) -> CheckpointReader:
    """Opens a checkpoint, given anything that `tensorkeep.open` takes.

    Raises:
        NotFoundError: There is none. The error is also a ValueError.
    """
    return _open(ckpt_dir_or_file, cached=False)


def NewCheckpointReader(filepattern: StrPath) -> CheckpointReader:
    """TensorFlow 1's name for `load_checkpoint`."""
    return load_checkpoint(filepattern)


def list_variables(ckpt_dir_or_file: StrPath) -> list[tuple[str, list[int]]]:
    """The name and full shape of each tensor, in order of name."""
    return sorted(_open(ckpt_dir_or_file, cached=True).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: StrPath, name: str) -> Any:
    """One tensor, as from `load_checkpoint(...).get_tensor`. A `:0` at the end of `name` is dropped.

    The last few checkpoints stay open, so a loop reads the index once. One that has been replaced is opened again.
    """
    reader = _open(ckpt_dir_or_file, cached=True)
    return reader.get_tensor(name if reader.has_tensor(name) else name.removesuffix(":0"))
