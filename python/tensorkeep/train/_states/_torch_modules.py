"""PyTorch's modules. They are matched key by key, under names that no wrapper has a part in."""

from __future__ import annotations

import collections
import copy
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from tensorkeep._arrays._adapters import is_of
from tensorkeep._arrays._dtensor import is_dtensor
from tensorkeep._arrays._torch import dtype_name, is_torch_tensor
from tensorkeep._errors import CorruptError
from tensorkeep.train._states._rebuilding import Rebuilder
from tensorkeep.train._states._state_dicts import Accessors, NewTensor, State, StateTensor, kind_of
from tensorkeep.train._states._state_json import Layout, StoredTensor
from tensorkeep.train._stored import StoredObject
from tensorkeep.train._values import ANY_SHAPE, ANYTHING, RESTORE

# A wrapper's class, and the attribute in which it keeps the module.
_WRAPPERS = (
    ("torch._dynamo.eval_frame", "OptimizedModule", "_orig_mod"),
    ("torch.nn", "DataParallel", "module"),
    ("torch.nn.parallel", "DistributedDataParallel", "module"),
)
# These wrappers take their own names out of a state_dict, but not out of the names of parameters.
_SELF_EFFACING = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_WAYS_TO_ADD_STATE = ("get_extra_state", "state_dict", "_save_to_state_dict")


def is_torch_module(value: Any) -> bool:
    return is_of(type(value), "torch.nn", "Module")


def unregistered_attributes(module: Any) -> Iterator[tuple[str, Any]]:
    """The attributes, at any depth, that `state_dict` passes over. A module that adds state itself is trusted."""
    base = sys.modules["torch"].nn.Module
    built_in = vars(base()).keys()
    for path, one in module.named_modules():
        if all(getattr(type(one), name) is getattr(base, name) for name in _WAYS_TO_ADD_STATE):
            yield from (
                (f"{path}.{name}".lstrip("."), item) for name, item in vars(one).items() if name not in built_in
            )


def key_cleaner(module: Any) -> Callable[[str], str]:
    """A function that takes the names of wrappers, at any depth, out of the keys of `module`."""
    wrapped = {
        _without(f"{path}.{attribute}".lstrip("."), _SELF_EFFACING)
        for path, one in module.named_modules(remove_duplicate=False)
        for source, name, attribute in _WRAPPERS
        if is_of(type(one), source, name)
    }

    def clean(key: str) -> str:
        names = _without(key, _SELF_EFFACING).split(".")
        return ".".join(
            name for at, name in enumerate(names) if not wrapped or ".".join(names[: at + 1]) not in wrapped
        )

    return clean


def stored_names(live: Iterable[str], stored: Collection[str]) -> dict[str, str]:
    """For each live key that has a partner, the stored key.

    Release 0.1 and other programs stored the names of wrappers too. A stored "module" may just as well be an ordinary
    child, so such names are set aside only for keys that have no exact partner, and only if one pairing results.
    """
    live = list(live)
    pairs = {key: key for key in live if key in stored}
    if len(pairs) < len(live):
        attributes = [attribute for _, _, attribute in _WRAPPERS]
        sides: dict[str, tuple[list[str], list[str]]] = collections.defaultdict(lambda: ([], []))
        for side, keys in enumerate((live, stored)):
            for key in keys:
                if key not in pairs:
                    sides[_without(key, attributes)][side].append(key)
        pairs |= {ours[0]: theirs[0] for ours, theirs in sides.values() if len(ours) == len(theirs) == 1}
    return pairs


def _without(key: str, unwanted: Collection[str]) -> str:
    *modules, last = key.split(".")
    return ".".join([*(name for name in modules if name not in unwanted), last])


class ModuleState(State):
    """`names` gives the names in a name-based checkpoint, or None if there is a graph."""

    def __init__(
        self, owner: Any, accessors: Accessors, purpose: int, stored: StoredObject | None, names: Collection[str] | None
    ) -> None:
        self._names_in_file = names
        super().__init__(owner, accessors, purpose, stored)

    def _look_at(self, live: Any, stored: StoredObject | None) -> None:
        clean = key_cleaner(self.owner)
        self._live = live
        self._live_keys = {clean(key): key for key in live}
        tensors = {name: live[key] for name, key in self._live_keys.items() if _is_weight(key, live[key])}
        rest = {name: live[key] for name, key in self._live_keys.items() if name not in tensors}
        partners = stored_names(tensors, stored.children if stored is not None else self._names_in_file or ())
        self.stored_names = {name: partner for name, partner in partners.items() if name != partner}
        self.gets_none_of_its_weights = bool(tensors and stored is not None and stored.children and not partners)

        parameters = {clean(key): one for key, one in self.owner.named_parameters(remove_duplicate=False)}
        self._own = {}
        for name, tensor in tensors.items():
            partner = stored.child(partners[name]) if stored is not None and name in partners else None
            self._own[name] = self._own_tensor(partners.get(name, name), tensor, parameters.get(name), partner)
        self.children |= self._own
        # The layout also records the kind, which the tools need unless it is an ordinary module.
        if rest or self.purpose == RESTORE or kind_of(self.owner) != "module":
            super()._look_at(rest, stored)

    def _own_tensor(self, name: str, tensor: Any, parameter: Any, stored: StoredObject | None) -> StateTensor:
        if self.purpose != RESTORE:
            return StateTensor(tensor, (name,), parameter, may_differ_by_rank=parameter is None)
        expected = StoredTensor((name,), (), dtype_name(tensor.dtype))
        if sys.modules["torch"].nn.parameter.is_lazy(tensor):
            return NewTensor(tensor, expected, ANYTHING)
        stays_on_device = not tensor.is_cpu and stored is not None and stored.shape() == tuple(tensor.shape)
        if parameter is not None or is_dtensor(tensor) or stays_on_device:
            return StateTensor(tensor, (name,), parameter)
        # Some modules resize a buffer as they load it, so its shape is theirs to judge.
        return NewTensor(tensor, expected, ANY_SHAPE)

    def _plan(self, layout: Layout, live: Any) -> None:
        if not isinstance(Rebuilder.skeleton(layout), dict):
            raise CorruptError("its stored state is not that of a module")
        super()._plan(layout, live)

    def _completed(self, state: Any) -> Any:
        # A copy of its own keeps the version numbers that PyTorch hangs on the dict.
        whole, self._live = copy.copy(self._live), None
        whole.update({self._live_keys[name]: tensor.take() for name, tensor in self._own.items()})
        others = [name for name in self._live_keys if name not in self._own]
        partners = stored_names(others, [key for key in state if isinstance(key, str)])
        whole.update({self._live_keys[name]: state[partner] for name, partner in partners.items()})
        return whole


def _is_weight(key: str, value: Any) -> bool:
    return is_torch_tensor(value) and not key.endswith("_extra_state")
