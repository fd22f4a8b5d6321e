"""Objects that hand their state over whole: by `state_dict` and `load_state_dict`, or as random generators do.

The tensors of the state become variables below the object, and the rest is its attribute STATE_DICT_JSON.
"""

from __future__ import annotations

import copy
import functools
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkeep._arrays._distributed import local_part
from tensorkeep._arrays._values import (
    ANY_SHAPE,
    ANYTHING,
    LIST,
    RESTORE,
    SETTLED,
    VARIABLE_VALUE,
    Value,
    blank_like,
    is_tensor,
    is_torch_tensor,
    to_torch,
    value_in_place,
)
from tensorkeep._errors import CorruptError, MismatchError
from tensorkeep._types import Array
from tensorkeep.train._state_json import Layout, Path, StoredTensor, take_apart, torch_dtype
from tensorkeep.train._variable import Variable

LAYOUT = "STATE_DICT_JSON"

Accessors = tuple[Callable[[], Any], Callable[[Any], object]]


def accessors_of(owner: Any) -> Accessors | None:
    """The functions that get and set the state of `owner`, if it has any."""
    torch = sys.modules.get("torch")
    if isinstance(owner, type):
        return None
    if callable(getattr(owner, "state_dict", None)) and callable(getattr(owner, "load_state_dict", None)):
        return owner.state_dict, owner.load_state_dict
    if isinstance(owner, np.random.Generator):
        return lambda: owner.bit_generator.state, lambda state: setattr(owner.bit_generator, "state", state)
    if isinstance(owner, random.Random) and not isinstance(owner, random.SystemRandom):
        return owner.getstate, owner.setstate
    if isinstance(owner, np.random.RandomState) or (torch is not None and isinstance(owner, torch.Generator)):
        return owner.get_state, owner.set_state
    return None


class StateTensor:
    """One tensor of a state, which is restored in place. The same parameter is one variable wherever it turns up."""

    def __init__(self, tensor: Any, path: Path, parameter: Any = None) -> None:
        self.tensor = tensor
        self.name = ".".join(path)
        self._parameter = parameter

    @property
    def identity(self) -> Any:
        return self if self._parameter is None else self._parameter

    def original(self) -> Any:
        return self.tensor if self._parameter is None else self._parameter

    def value(self, purpose: int) -> Value:
        if self.tensor is None:
            return Value(VARIABLE_VALUE, "", self.name, fit=SETTLED)
        return value_in_place(self.tensor, self.name, purpose)

    def take(self) -> Any:
        """The tensor for `load_state_dict`. A restore's records last long, so only a parameter stays referenced."""
        tensor = self.tensor
        if self._parameter is None:
            self.tensor = None
        return tensor


class NewTensor(StateTensor):
    """One that is read into new memory, since what `state_dict` returned may be a copy, a constant, or absent."""

    def __init__(self, live: Any, path: Path, dtype: Any, fit: int) -> None:
        super().__init__(live, path)
        self._dtype = dtype
        self._fit = fit

    def value(self, purpose: int) -> Value:
        like = blank_like(self.tensor) if self._fit == ANY_SHAPE and purpose != LIST else None
        return Value(VARIABLE_VALUE, "", self.name, like, None, self._fit, self._receive)

    def take(self) -> Any:
        if self.tensor is None:
            raise CorruptError(f"a stored state_dict has a tensor {self.name!r}, but the checkpoint lacks it")
        return super().take()

    def _receive(self, stored: Array) -> None:
        if self._dtype is None:
            self.tensor = stored
            return
        # A tensor that was converted since it was saved comes back as what it is now.
        known = vars(sys.modules["torch"]).get(stored.dtype.name)
        is_bits = stored.dtype.kind == "u" and stored.itemsize == self._dtype.itemsize
        tensor = to_torch(stored, self._dtype if is_bits or known is None else known)
        self.tensor = tensor.to(self.tensor.device) if is_torch_tensor(self.tensor) else tensor


class State:
    """The state of one object, for one save or restore.

    `stored` is the layout in the checkpoint. It decides the structure that is loaded, so that an optimizer which has
    taken no step gets its moments. Only a PyTorch module keeps its own keys: it is matched like a dict of variables.
    """

    def __init__(self, owner: Any, accessors: Accessors, purpose: int, stored: bytes | None) -> None:
        torch = sys.modules.get("torch")
        self._owner = owner
        self._is_module = torch is not None and isinstance(owner, torch.nn.Module)
        self._is_optimizer = torch is not None and isinstance(owner, torch.optim.Optimizer)
        self._purpose = purpose
        get, self._set = accessors
        self._live = get()
        self._own = self._module_tensors() if self._is_module else {}
        rest = (
            {key: item for key, item in self._live.items() if key not in self._own} if self._is_module else self._live
        )
        self._layout, tensors = take_apart(rest)
        live = {one.path: tensor for one, tensor in zip(self._layout.tensors, tensors, strict=True)}

        self.values: list[Value] = []
        if purpose == RESTORE:
            self._expect_layout(stored, rest)
        elif not self._is_module or rest:
            self.values.append(Value(LAYOUT, "", "", None if purpose == LIST else self._layout.to_json()))
        self._tensors = [self._tensor_for(one, live.get(one.path)) for one in self._layout.tensors]

        self.children: dict[str, Any] = dict(self._own)
        for one, tensor in zip(self._layout.tensors, self._tensors, strict=True):
            branch = self.children
            for name in one.path[:-1]:
                if not isinstance(branch.get(name), dict):
                    branch[name] = {}
                branch = branch[name]
            branch[one.path[-1]] = tensor

    def load(self) -> None:
        """Hands the restored state to its owner."""
        state = self._layout.build([tensor.take() for tensor in self._tensors])
        if self._is_module:
            # A copy of its own keeps the version numbers that PyTorch hangs on the dict.
            extras, state = state, copy.copy(self._live)
            state.update({key: tensor.take() for key, tensor in self._own.items()})
            state.update({key: item for key, item in extras.items() if key in state and key not in self._own})
        self._live = None
        try:
            self._set(state)
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            raise MismatchError(
                f"a {type(self._owner).__name__} refused its stored state, so the objects are only partly restored "
                f"({type(error).__name__}: {error})"
            ) from error

    def _expect_layout(self, stored: bytes | None, live: Any) -> None:
        if stored is not None:
            self._layout = Layout.from_json(stored)
            if self._is_module and not isinstance(self._layout.build([None] * len(self._layout.tensors)), dict):
                raise CorruptError("its stored state is not that of a module")
        # Without a stored layout, as from TensorFlow, the tensors are matched by name and only plain values go missing.
        if stored is not None or _has_plain_values(live):
            self.values.append(Value(LAYOUT, "", "", fit=SETTLED))

    def _module_tensors(self) -> dict[str, StateTensor]:
        parameters = dict(self._owner.named_parameters(remove_duplicate=False))
        is_lazy = sys.modules["torch"].nn.parameter.is_lazy
        tensors: dict[str, StateTensor] = {}
        for key, tensor in self._live.items():
            if not is_torch_tensor(tensor) or key.endswith("_extra_state"):
                continue
            if self._purpose == RESTORE and is_lazy(tensor):
                tensors[key] = NewTensor(tensor, (key,), tensor.dtype, ANYTHING)
            elif self._purpose != RESTORE or key in parameters or local_part(tensor) is not None:
                tensors[key] = StateTensor(tensor, (key,), parameters.get(key))
            else:
                # Some modules resize a buffer as they load it, so its shape is theirs to judge.
                tensors[key] = NewTensor(tensor, (key,), tensor.dtype, ANY_SHAPE)
        return tensors

    def _tensor_for(self, stored: StoredTensor, live: Any) -> StateTensor:
        if self._purpose != RESTORE or isinstance(live, Variable) or local_part(live) is not None:
            return StateTensor(live, stored.path)
        dtype = None if stored.torch_dtype is None else torch_dtype(stored.torch_dtype)
        parameter = self._parameters.get(stored.path[:-1])
        if parameter is not None and local_part(parameter) is not None and tuple(parameter.shape) == stored.shape != ():
            return StateTensor(sys.modules["torch"].zeros_like(parameter, dtype=dtype), stored.path)
        return NewTensor(live, stored.path, dtype, ANYTHING)

    @functools.cached_property
    def _parameters(self) -> dict[Path, Any]:
        """An optimizer's parameters, by the path of their state. If one is spread over processes, so is its state."""
        groups = self._owner.param_groups if self._is_optimizer else []
        return {("state", str(at)): one for at, one in enumerate(one for group in groups for one in group["params"])}


def _has_plain_values(state: Any) -> bool:
    if isinstance(state, dict | list | tuple):
        return any(map(_has_plain_values, state.values() if isinstance(state, dict) else state))
    return not is_tensor(state)
