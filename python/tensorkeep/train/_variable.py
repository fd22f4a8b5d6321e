"""Named arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tensorkeep._arrays._adapter import HostVariable
from tensorkeep._arrays._numpy import MASK_IS_LOST, is_masked
from tensorkeep._errors import InvalidArgumentError, MismatchError, UnsupportedError

# What TensorFlow makes of Python's own numbers, so that its variables can read ours.
_DTYPES_OF_PYTHON_NUMBERS = {"i": np.int32, "f": np.float32}


class _OutOfRangeError(InvalidArgumentError, OverflowError):
    pass


class Variable(HostVariable):
    """A named array that is saved from where it lies and restored in place.

    A writable NumPy array of the wanted dtype is shared, not copied. As in TensorFlow, Python floats become float32 and
    Python integers int32, or int64 if they need it. Text is held as `bytes` objects.

    Args:
        initial_value: The values.
        name: The key under which a `Saver` stores it when given a list.
        dtype: Overrides the dtype of `initial_value`.
        trainable: Whether `warm_start` selects it by default.
        device: A device in TensorFlow's notation. A sharded `Saver` writes one file for each; it has no other effect.
        slice_spec: Makes it one slice of a larger tensor called `name`: "5 2 0,3:-" is the first three rows of five.
    """

    def __init__(
        self,
        initial_value: ArrayLike,
        name: str = "Variable",
        *,
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        device: str = "",
        slice_spec: str = "",
    ) -> None:
        array = _as_array(initial_value, dtype)
        self._array = array if array.flags.writeable else array.copy()
        self.name = name
        self.trainable = trainable
        self.device = device
        self.slice_spec = slice_spec

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._array.dtype

    def numpy(self) -> NDArray[Any]:
        """The array itself, which stays the same object for the variable's life. Copy it to keep today's values."""
        return self._array

    def assign(self, value: ArrayLike) -> Variable:
        """Overwrites the values. Raises `MismatchError` for another shape, or for floats given to integers."""
        self._array[...] = self._fitted(value)
        return self

    def assign_add(self, delta: ArrayLike) -> Variable:
        """Adds `delta`, a scalar or of the variable's shape. An integer that would wrap raises OverflowError."""
        self._change(np.add, self._fitted(delta, scalar_fits=True))
        return self

    def assign_sub(self, delta: ArrayLike) -> Variable:
        """Subtracts `delta`, as `assign_add` adds it."""
        self._change(np.subtract, self._fitted(delta, scalar_fits=True))
        return self

    def __iadd__(self, delta: ArrayLike) -> Variable:
        return self.assign_add(delta)

    def __isub__(self, delta: ArrayLike) -> Variable:
        return self.assign_sub(delta)

    def _change(self, operation: np.ufunc, delta: NDArray[Any]) -> None:
        if self.dtype.kind in "iu":
            # A result has wrapped if it has moved the wrong way.
            with np.errstate(over="ignore"):
                has_fallen = operation(self._array, delta) < self._array
            if np.any(has_fallen != (delta < 0 if operation is np.add else delta > 0)):
                raise self._out_of_range("the result")
        operation(self._array, delta, out=self._array)

    def _out_of_range(self, what: str) -> OverflowError:
        return _OutOfRangeError(
            f"variable {self.name!r} holds {self.dtype}, and {what} is beyond its range; give it a wider dtype, as in "
            "Variable(0, dtype=np.int64)"
        )

    def _fitted(self, value: ArrayLike, scalar_fits: bool = False) -> NDArray[Any]:
        if self.dtype.kind in "biu" and np.asarray(value).dtype.kind not in "biu":
            raise MismatchError(f"variable {self.name!r} holds {self.dtype}, not {np.asarray(value).dtype}")
        if self.dtype.kind in "iu" and (given := np.asarray(value)).dtype != self.dtype and given.size:
            limits = np.iinfo(self.dtype)
            if not limits.min <= int(given.min()) <= int(given.max()) <= limits.max:
                raise self._out_of_range("the value that it was given")
        array = _as_array(value, self.dtype)
        if array.shape != self.shape and not (scalar_fits and array.ndim == 0):
            raise MismatchError(f"variable {self.name!r} has shape {list(self.shape)}, not {list(array.shape)}")
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __int__(self) -> int:
        return int(self._array.item())

    def __index__(self) -> int:
        return operator.index(self._array.item())

    def __float__(self) -> float:
        return float(self._array.item())

    def __repr__(self) -> str:
        return f"Variable({self._array!r}, name={self.name!r})"


class PartitionedVariable(Sequence[Variable]):
    """One tensor held as several variables that follow each other along `axis`. It is stored in those slices.

    Args:
        parts: The values of each part, shared as by `Variable`.
        name: The name of the whole tensor, and of each part.
        axis: The axis along which the parts lie.
        trainable: As for `Variable`.
        devices: One device for each part.
    """

    def __init__(
        self,
        parts: Sequence[ArrayLike],
        name: str = "Variable",
        *,
        axis: int = 0,
        trainable: bool = True,
        devices: Sequence[str] | None = None,
    ) -> None:
        arrays = [_as_array(part, None) for part in parts]
        if not arrays or not all(0 <= axis < array.ndim and array.size for array in arrays):
            raise InvalidArgumentError(f"variable {name!r} needs parts that have an axis {axis} and are not empty")
        if len({(array.dtype, array.shape[:axis], array.shape[axis + 1 :]) for array in arrays}) > 1:
            raise InvalidArgumentError(f"the parts of variable {name!r} may differ only in their size on axis {axis}")
        if devices is not None and len(devices) != len(arrays):
            raise InvalidArgumentError(f"variable {name!r} has {len(arrays)} parts but {len(devices)} devices")
        first = arrays[0]
        self.name = name
        self.axis = axis
        self.dtype = first.dtype
        self.shape = (*first.shape[:axis], sum(array.shape[axis] for array in arrays), *first.shape[axis + 1 :])
        self._parts: list[Variable] = []
        start = 0
        for array, device in zip(arrays, devices or [""] * len(arrays), strict=True):
            extents = (f"{start if at == axis else 0},{length}" for at, length in enumerate(array.shape))
            spec = " ".join([*map(str, self.shape), ":".join(extents)])
            self._parts.append(Variable(array, name, trainable=trainable, device=device, slice_spec=spec))
            start += array.shape[axis]

    def numpy(self) -> NDArray[Any]:
        """A copy of the whole tensor."""
        return np.concatenate([part.numpy() for part in self._parts], self.axis)

    def __getitem__(self, index: Any) -> Any:
        return self._parts[index]

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return f"<PartitionedVariable {self.name!r} {self.dtype}{list(self.shape)} in {len(self)} parts>"


def _as_array(value: Any, dtype: DTypeLike | None) -> NDArray[Any]:
    if is_masked(value):
        raise UnsupportedError(MASK_IS_LOST)
    array: NDArray[Any] = np.asarray(value, dtype)
    if array.dtype.kind in "SUOT":
        # From `value` again, because NumPy's fixed-width text drops trailing NULs.
        array = np.asarray(value, array.dtype if array.dtype.kind == "O" else object)
        if any(isinstance(item, str) for item in array.flat):
            encoded = [item.encode() if isinstance(item, str) else item for item in array.flat]
            return np.array(encoded, object).reshape(array.shape)
    elif dtype is None and _is_python_numbers(value) and array.dtype.kind in _DTYPES_OF_PYTHON_NUMBERS:
        narrow = array.astype(_DTYPES_OF_PYTHON_NUMBERS[array.dtype.kind])
        if array.dtype.kind == "f" or np.array_equal(narrow, array):
            return narrow
    return array


def _is_python_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not value or _is_python_numbers(value[0])
    return type(value) in (int, float)
