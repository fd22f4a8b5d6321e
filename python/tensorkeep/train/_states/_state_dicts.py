"""Objects that hand their state over whole: by `state_dict` and `load_state_dict`, or as random generators do.

The tensors of the state become variables below the object, and the rest is its attribute STATE_DICT_JSON.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import Any

from tensorkeep._arrays._adapter import HostVariable
from tensorkeep._arrays._adapters import adapter_for, from_traits, is_of, is_tensor
from tensorkeep._arrays._distributed import Sharded
from tensorkeep._arrays._dtensor import is_dtensor
from tensorkeep._arrays._torch import blank_like, dtype_name, is_torch_tensor
from tensorkeep._errors import CorruptError, Error, MismatchError
from tensorkeep._types import Array
from tensorkeep.train._kinds import CONTAINERS, items_of
from tensorkeep.train._states._rebuilding import Maker, Rebuilder
from tensorkeep.train._states._state_json import Layout, Path, StoredTensor, take_apart
from tensorkeep.train._stored import StoredObject
from tensorkeep.train._values import (
    ANY_SHAPE,
    ANYTHING,
    LIST,
    RESTORE,
    SETTLED,
    VARIABLE_VALUE,
    Value,
    values_of,
    values_to_fill,
)
from tensorkeep.train._variable import Variable

LAYOUT = "STATE_DICT_JSON"

Accessors = tuple[Callable[[], Any], Callable[[Any], object]]

# The tools read an object's kind from the full name of its layout.
_KINDS = (
    ("metric", "torchmetrics", "Metric"),
    ("metric", "torchmetrics", "MetricCollection"),
    ("module", "torch.nn", "Module"),
    ("optimizer", "torch.optim", "Optimizer"),
    ("schedule", "torch.optim.lr_scheduler", "LRScheduler"),
    ("schedule", "torch.optim.lr_scheduler", "ReduceLROnPlateau"),
    ("scaler", "torch.amp", "GradScaler"),
    ("loader", "torch.utils.data", "DataLoader"),
    ("loader", "torch.utils.data", "Sampler"),
    ("generator", "torch", "Generator"),
    ("generator", "numpy.random", "Generator"),
    ("generator", "numpy.random", "BitGenerator"),
    ("generator", "numpy.random", "RandomState"),
    ("generator", "random", "Random"),
)


def kind_of(owner: Any) -> str:
    if owner is random or owner is sys.modules.get("numpy.random"):
        return "generator"
    return next((kind for kind, module, name in _KINDS if is_of(type(owner), module, name)), "state")


def accessors_of(owner: Any) -> Accessors | None:
    """The functions that get and set the state of `owner`, if it has any."""
    if isinstance(owner, type | random.SystemRandom):
        return None
    if callable(getattr(owner, "state_dict", None)) and callable(getattr(owner, "load_state_dict", None)):
        return owner.state_dict, owner.load_state_dict
    if kind_of(owner) != "generator":
        return None
    if hasattr(owner, "getstate"):
        return owner.getstate, owner.setstate
    if hasattr(owner, "get_state"):
        return owner.get_state, owner.set_state
    bits = getattr(owner, "bit_generator", owner)
    return lambda: bits.state, lambda state: setattr(bits, "state", state)


class StateTensor:
    """One tensor of a state, which is restored in place. The same parameter is one variable wherever it turns up."""

    def __init__(self, tensor: Any, path: Path, parameter: Any = None, may_differ_by_rank: bool = False) -> None:
        self.tensor = tensor
        self.name = ".".join(path)
        self.is_filled = False
        self._parameter = parameter
        self._may_differ_by_rank = may_differ_by_rank

    @property
    def identity(self) -> Any:
        return self if self._parameter is None else self._parameter

    def original(self) -> Any:
        return self.tensor if self._parameter is None else self._parameter

    def values(self, purpose: int) -> list[Value]:
        if self.tensor is None:
            return [Value(VARIABLE_VALUE, "", self.name, fit=SETTLED)]
        values = values_of(self.tensor, self.name, purpose, self._receive)
        return [value._replace(may_differ_by_rank=True) for value in values] if self._may_differ_by_rank else values

    def take(self) -> Any:
        """The tensor for its owner. A restore's records last long, so only a parameter stays referenced."""
        tensor = self.tensor
        if tensor is None:
            raise CorruptError(
                f"a stored state has a tensor {self.name!r}, but the checkpoint lacks it, or it was excluded though "
                "the object has no value of its own for it"
            )
        if self._parameter is None:
            self.tensor = None
        return tensor

    def _receive(self, tensor: Any) -> None:
        self.tensor, self.is_filled = tensor, True


class TensorLike(StateTensor):
    """One that is read into a new array with the dtype, shape and placement of the live one."""

    def values(self, purpose: int) -> list[Value]:
        adapter = adapter_for(self.tensor)
        if purpose != RESTORE or adapter is None:
            return super().values(purpose)
        return values_to_fill(adapter.filling_like(self.tensor), self.name, self._receive)


class NewTensor(StateTensor):
    """One that comes as it was stored, since what `state_dict` returned may be a copy, a constant, or absent."""

    def __init__(self, live: Any, stored: StoredTensor, fit: int = ANYTHING) -> None:
        super().__init__(live, stored.path)
        self._stored = stored
        self._fit = fit

    def values(self, purpose: int) -> list[Value]:
        like = blank_like(self.tensor) if self._fit == ANY_SHAPE and purpose != LIST else None
        return [Value(VARIABLE_VALUE, "", self.name, like, None, self._fit, self._receive_stored)]

    def _receive_stored(self, stored: Array) -> None:
        tensor = revived(stored, self._stored)
        if is_torch_tensor(tensor) and is_torch_tensor(self.tensor) and not self.tensor.is_meta:
            tensor = tensor.to(self.tensor.device)
        self._receive(tensor)


def revived(array: Array, stored: StoredTensor) -> Any:
    """The tensor of the kind that was saved, in host memory or for JAX on its default device."""
    tensor = from_traits(array, stored.torch_dtype, stored.traits)
    return Variable(tensor, str(stored.traits["variable"])) if "variable" in stored.traits else tensor


def fits_as_it_is(live: Any, stored: StoredTensor) -> bool:
    """Whether `live` lies on devices and has the stored type, so that it can say where the values go."""
    if is_torch_tensor(live):
        is_placed = not live.is_cpu and not live.is_meta
        return is_placed and (tuple(live.shape), dtype_name(live.dtype)) == (stored.shape, stored.torch_dtype)
    return bool(stored.traits.get("jax")) and hasattr(live, "sharding") and tuple(live.shape) == stored.shape


def nested(tensors: dict[Path, Any]) -> dict[str, Any]:
    """The tensors in dicts that follow their paths. One whose place is taken goes beside it."""
    top: dict[str, Any] = {}
    for path, tensor in tensors.items():
        branch = top
        for name in path[:-1]:
            while not isinstance(branch.setdefault(name, {}), dict):
                name += "'"
            branch = branch[name]
        name = path[-1]
        while name in branch:
            name += "'"
        branch[name] = tensor
    return top


class State:
    """The state of one object, for one save or restore.

    The stored layout decides the structure that is loaded, so that an optimizer which has taken no step gets its
    moments. Without one, as from TensorFlow, the live tensors are matched by name and only plain values go missing.
    """

    keeps_template = False

    def __init__(self, owner: Any, accessors: Accessors, purpose: int, stored: StoredObject | None) -> None:
        self.owner = owner
        self.purpose = purpose
        self.values: list[Value] = []
        self.children: dict[str, Any] = {}
        self.stored_names: dict[str, str] = {}
        """For the children that the checkpoint knows by another name."""
        get, self._set = accessors
        self._make: Maker | None = None
        self._tensors: dict[Path, StateTensor] = {}
        self._look_at(get(), stored)

    def load(self, is_restored: Callable[[Any], bool]) -> None:
        """Hands the restored state to its owner. `is_restored` tells whether another object has got its values."""
        make, self._make = self._make, None
        assert make is not None
        state = self._completed(make())
        try:
            self._set(state)
        except Error:
            raise
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            raise MismatchError(
                f"a {type(self.owner).__name__} refused its stored state, so the objects are only partly restored "
                f"({type(error).__name__}: {error})"
            ) from error

    def _look_at(self, live: Any, stored: StoredObject | None) -> None:
        text = stored.text(LAYOUT) if stored is not None and self.purpose == RESTORE else None
        if self.purpose != RESTORE:
            layout, tensors = take_apart(live)
            self._tensors = {
                one.path: StateTensor(tensor, one.path) for one, tensor in zip(layout.tensors, tensors, strict=True)
            }
            text = None if self.purpose == LIST else self._to_save(layout).to_json()
            self.values.append(Value(LAYOUT, "", kind_of(self.owner), text))
        else:
            if text is not None or _has_plain_values(live):
                self.values.append(Value(LAYOUT, "", kind_of(self.owner), fit=SETTLED))
            self._plan(take_apart(live)[0] if text is None else Layout.from_json(text), live)
        self.children |= nested(self._tensors)

    def _plan(self, layout: Layout, live: Any) -> None:
        def tensor(number: int, template: Any) -> Maker:
            stored = layout.tensors[number]
            if stored.path in self._tensors:
                raise CorruptError(f"its stored state has the tensor {'/'.join(stored.path)!r} twice")
            self._tensors[stored.path] = self._tensor_for(stored, template)
            return self._tensors[stored.path].take

        rebuilder = Rebuilder(tensor, self.keeps_template)
        self._make = rebuilder.plan(layout, live)
        # These find no partner, and so the restore reports them as missing.
        for path in rebuilder.only_in_template:
            self._tensors.setdefault(path, StateTensor(None, path))

    def _to_save(self, layout: Layout) -> Layout:
        return layout

    def _completed(self, state: Any) -> Any:
        return state

    def _tensor_for(self, stored: StoredTensor, live: Any) -> StateTensor:
        if isinstance(live, HostVariable | Sharded) or is_dtensor(live):
            return StateTensor(live, stored.path)
        return TensorLike(live, stored.path) if fits_as_it_is(live, stored) else NewTensor(live, stored)


def _has_plain_values(state: Any) -> bool:
    if isinstance(state, CONTAINERS):
        return any(map(_has_plain_values, items_of(state)))
    return not is_tensor(state)
