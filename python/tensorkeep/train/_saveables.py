"""The things that a Saver saves, and the forms in which a `var_list` may give them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensorkeep._errors import InvalidArgumentError
from tensorkeep._types import Array
from tensorkeep.train._variable import PartitionedVariable, Variable


class SaveSpec:
    """One tensor to write.

    Args:
        tensor: An array, which is read at each save, or a function without arguments that then returns one.
        slice_spec: Empty for a whole tensor, or the slice that it is, such as "5 2 0,3:-".
        name: Its key in the checkpoint.
        dtype: Needed with a function. A NumPy dtype or TensorFlow's name for one.
        device: Needed with a function, and may be empty. It decides the shard.
    """

    def __init__(
        self, tensor: Any, slice_spec: str, name: str, dtype: DTypeLike | None = None, device: str | None = None
    ) -> None:
        if callable(tensor) and (dtype is None or device is None):
            raise InvalidArgumentError(f"spec {name!r}: a value that is made at save time needs a dtype and a device")
        self._tensor = tensor
        self.slice_spec = slice_spec
        self.name = name
        self.dtype = dtype
        self.device = (tensor.device if isinstance(tensor, Variable) else "") if device is None else device

    @property
    def tensor(self) -> Any:
        """The present value."""
        value = self._tensor() if callable(self._tensor) else self._tensor
        return value.numpy() if isinstance(value, Variable) else value


class SaveableObject:
    """State that is stored as one or more tensors. Derive from it and implement `restore`.

    Args:
        op: Whatever the state belongs to; it is only kept.
        specs: The tensors.
        name: Its place in the order of a list. The keys are those of the specs.
    """

    def __init__(self, op: Any, specs: Sequence[SaveSpec], name: str) -> None:
        self.op = op
        self.specs = list(specs)
        self.name = name

    def restore(self, restored_tensors: list[Array], restored_shapes: list[tuple[int, ...]] | None) -> None:
        """Takes one array for each spec, in order.

        Each has its spec's dtype; one that is not a slice has whatever shape was stored. `restored_shapes` is None
        unless the Saver has `reshape` on, and then holds the present shape of each spec's value.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement restore")


class VariableSaveable(SaveableObject):
    """A variable as a builder sees it."""

    def restore(self, restored_tensors: list[Array], restored_shapes: list[tuple[int, ...]] | None) -> None:
        array = self.specs[0].tensor
        array = array if isinstance(array, np.ndarray) else np.from_dlpack(array)
        array[...] = restored_tensors[0] if restored_shapes is None else restored_tensors[0].reshape(restored_shapes[0])


class Leaf(NamedTuple):
    """A variable or a bare array, in the form that the extension takes."""

    owner: Any
    array: Any
    name: str
    slice_spec: str = ""
    device: str = ""
    trainable: bool = True

    def stays_in_place(self) -> bool:
        """Whether one view serves for good. Strings are copied, and other frameworks may move a tensor's memory."""
        array = self.array
        return (
            isinstance(array, np.ndarray)
            and array.dtype.kind not in "OSUT"
            and array.dtype.isnative
            and array.flags.writeable
        )


Entry: TypeAlias = tuple[str | None, Leaf | list[Leaf] | SaveableObject]
VarList: TypeAlias = Mapping[str, Any] | Iterable[Any]


def entries_of(var_list: VarList) -> list[Entry]:
    """Sorts out the types in a list or dict. What is allowed beyond that is for the engine to say."""
    if not isinstance(var_list, Mapping):
        return [(None, item if isinstance(item, SaveableObject) else leaf_of(item)) for item in flattened(var_list)]
    entries: list[Entry] = []
    for key, value in var_list.items():
        if not isinstance(key, str):
            raise TypeError(f"the keys of var_list must be strings, not {key!r}")
        if isinstance(value, SaveableObject):
            entries.append((key, value))
        elif not isinstance(value, _GROUPS):
            entries.append((key, leaf_of(value, key)))
        elif (items := list(flattened(value))) and all(isinstance(item, SaveableObject) for item in items):
            entries += [(None, item) for item in items]
        else:
            entries.append((key, [leaf_of(item, key) for item in items]))
    return entries


def leaves_of(entries: Iterable[Entry]) -> Iterator[Leaf]:
    for _, item in entries:
        if not isinstance(item, SaveableObject):
            yield from item if isinstance(item, list) else [item]


def leaf_of(value: Any, key: str | None = None) -> Leaf:
    """`key` names an array, which has no name of its own."""
    if isinstance(value, Variable):
        return Leaf(value, value.numpy(), value.name, value.slice_spec, value.device, value.trainable)
    if not isinstance(value, np.ndarray) and not hasattr(value, "__dlpack__"):
        place = "var_list" if key is None else f"var_list[{key!r}]"
        raise TypeError(f"{place}: a {type(value).__name__} cannot be restored in place; give an array or a Variable")
    if key is None:
        raise TypeError("an array in a list has no name; give a dict of arrays, or wrap each in a Variable")
    return Leaf(value, value, key)


_GROUPS = (list, tuple, PartitionedVariable)


def flattened(items: Iterable[Any]) -> Iterator[Any]:
    if isinstance(items, str | bytes | np.ndarray) or not isinstance(items, Iterable):
        raise TypeError(f"expected a list or a dict of variables, not a {type(items).__name__}")
    for item in items:
        if isinstance(item, _GROUPS):
            yield from flattened(item)
        else:
            yield item
