"""The things that a Saver saves, and the forms in which a `var_list` may give them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensorkeep import _native
from tensorkeep._arrays._adapter import DeviceArray, Piece
from tensorkeep._arrays._adapters import adapter_for, on_host, pieces_of
from tensorkeep._arrays._filling import about, planned
from tensorkeep._arrays._numpy import holds_text, is_plain
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._types import Array
from tensorkeep.train._module import ResizableVariable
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
        if isinstance(value, DeviceArray):
            return value.on_host()
        return value.numpy() if isinstance(value, Variable) else value

    def _host_tensor(self) -> Any:
        """The present value in one piece that the engine can address."""
        return on_host(self.tensor)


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
        values = restored_tensors[0] if restored_shapes is None else restored_tensors[0].reshape(restored_shapes[0])
        _native.copy_into(self.specs[0]._tensor, values, False)


class Leaf(NamedTuple):
    """A variable, a bare array or one piece of either, in the form that the extension takes."""

    owner: Any
    array: Any
    name: str
    slice_spec: str = ""
    device: str = ""
    trainable: bool = True


Entry: TypeAlias = tuple[str | None, Leaf | list[Leaf] | SaveableObject]
VarList: TypeAlias = Mapping[str, Any] | Iterable[Any]


class Binding:
    """The arrays behind some variables as they are at this moment, for one save or one restore.

    `stored_shape` gives the shape that is stored under a name, if the checkpoint is known. `home` is the dict in which
    immutable arrays are replaced, if that is not the `var_list` itself.
    """

    def __init__(
        self, for_restore: bool, stored_shape: Callable[[str], Any] = lambda name: None, home: Any = None
    ) -> None:
        self._home = home
        self.for_restore = for_restore
        self._stored_shape = stored_shape
        self._finishes: list[tuple[str, Callable[[], object]]] = []
        self.lasts = True
        """Whether it serves for good. Strings are copied, and other frameworks may move a tensor's memory."""
        self.unrestorable: list[str] = []
        """The NumPy arrays that a restore would refuse, or fill with something else than was saved."""

    def entries_of(self, var_list: VarList) -> list[Entry]:
        """Sorts out the types in a list or dict. What is allowed beyond that is for the engine to say."""
        entries: list[Entry] = []
        if not isinstance(var_list, Mapping):
            for item in flattened(var_list):
                entries += [(None, one) for one in ([item] if isinstance(item, SaveableObject) else self._leaves(item))]
            return entries
        for key, value in var_list.items():
            if not isinstance(key, str):
                raise TypeError(f"the keys of var_list must be strings, not {key!r}")
            if isinstance(value, SaveableObject):
                entries.append((key, value))
            elif not isinstance(value, _GROUPS):
                leaves = self._leaves(value, key, var_list if self._home is None else self._home)
                entries.append((key, leaves if leaves[0].slice_spec and not isinstance(value, Variable) else leaves[0]))
            elif (items := list(flattened(value))) and all(isinstance(item, SaveableObject) for item in items):
                entries += [(None, item) for item in items]
            else:
                entries.append((key, [leaf for item in items for leaf in self._leaves(item, key)]))
        return entries

    def finish(self, names: Container[str] | None = None) -> None:
        """Call it once the variables of these names, or all, are filled."""
        for name, finish in self._finishes:
            if names is None or name in names:
                finish()

    def _leaves(self, value: Any, key: str | None = None, container: Any = None) -> list[Leaf]:
        """`key` names an array, which has no name of its own."""
        if isinstance(value, Variable):
            array = self._array_of_variable(value, key or value.name)
            return [Leaf(value, array, value.name, value.slice_spec, value.device, value.trainable)]
        if (adapter := adapter_for(value)) is None:
            place = "var_list" if key is None else f"var_list[{key!r}]"
            raise TypeError(
                f"{place}: a {type(value).__name__} cannot be restored in place; give an array or a Variable"
            )
        if key is None:
            raise TypeError("an array in a list has no name; give a dict of arrays, or wrap each in a Variable")
        if isinstance(value, np.ndarray) and is_plain(value):
            return [Leaf(value, value, key)]
        self.lasts = False
        if isinstance(value, np.ndarray) and (holds_text(value) or not _can_be_filled(value)):
            self.unrestorable.append(key)
        with about(f"variable {key!r}"):
            pieces, finish = planned(value, container, key) if self.for_restore else (pieces_of(value), lambda: None)
        self._finishes.append((key, finish))
        # The engine refuses one owner under two names, but an immutable array may well be in two places.
        is_one_thing = len(pieces) == 1 and (isinstance(value, np.ndarray) or not adapter.is_immutable(value))
        return [Leaf(value if is_one_thing else piece, piece.array, key, _slice_spec(piece)) for piece in pieces]

    def _array_of_variable(self, variable: Variable, name: str) -> Array:
        array = variable.numpy()
        self.lasts = self.lasts and is_plain(array) and not isinstance(variable, ResizableVariable)
        if not array.dtype.isnative:
            self.unrestorable.append(name)
        if self.for_restore and isinstance(variable, ResizableVariable):
            shape = None if variable.slice_spec else self._stored_shape(name)
            if shape is not None and shape != array.shape:
                array = np.empty(shape, array.dtype)
                self._finishes.append((name, lambda: variable.assign(array)))
        return array


def _can_be_filled(array: Array) -> bool:
    return array.flags.writeable and array.dtype.isnative and array.dtype.kind not in "SUT"


def _slice_spec(piece: Piece) -> str:
    if piece.box is None or not piece.box[0]:
        return ""
    shape, offset = piece.box
    extents = (f"{start},{length}" for start, length in zip(offset, piece.array.shape, strict=True))
    return " ".join([*map(str, shape), ":".join(extents)])


def leaves_of(entries: Iterable[Entry]) -> Iterator[Leaf]:
    for _, item in entries:
        if not isinstance(item, SaveableObject):
            yield from item if isinstance(item, list) else [item]


_GROUPS = (list, tuple, PartitionedVariable)


def flattened(items: Iterable[Any]) -> Iterator[Any]:
    if isinstance(items, str | bytes | np.ndarray) or not isinstance(items, Iterable):
        raise TypeError(f"expected a list or a dict of variables, not a {type(items).__name__}")
    for item in items:
        if isinstance(item, _GROUPS):
            yield from flattened(item)
        else:
            yield item
