"""Watches one forward pass of a PyTorch module, and writes down what src/tools/port/module_trace.cc reads.

It watches calls of functions and not of submodules, so it sees the settings that really apply, and every reshape.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from tensorkeep._arrays._filling import about, planned
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._port._calls import Call, Facts, layer_facts, weightless_facts

# These take no values from their tensors, or only from the first.
_MAKES_FROM_SHAPE = re.compile(r".*_like|new_.*")
_USES_FIRST = ("to", "type_as", "view_as", "reshape_as", "expand_as")
_DATA_ARGUMENTS = ("input", "hx", "query", "key", "value")


def _tensors_in(value: Any, key: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor in a nest, with the innermost key that leads to it."""
    if isinstance(value, torch.Tensor):
        yield key, value
    elif isinstance(value, Mapping):
        for name in sorted(value, key=str):
            yield from _tensors_in(value[name], str(name))
    elif isinstance(value, list | tuple):
        for member in value:
            yield from _tensors_in(member, key)
    elif is_dataclass(value):
        yield from _tensors_in({field.name: getattr(value, field.name) for field in fields(value)})


class _Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.tensors: dict[str, Facts] = {}
        self.layers: list[Facts] = []
        self.steps: list[Facts] = []
        # The submodules that are running, from the outermost.
        self.running: list[tuple[str, torch.nn.Module]] = []
        self._names: dict[int, str] = {}
        self._layer_numbers: dict[str, int] = {}
        self._owned: set[str] = set()
        self._values: Any = WeakIdKeyDictionary()
        for name, tensor in module.state_dict(keep_vars=True).items():
            if not isinstance(tensor, torch.Tensor):
                continue
            if (first := self._names.setdefault(id(tensor), name)) != name:
                self.tensors[first]["tied_names"].append(name)
                continue
            with about(f"the module's {name!r}"):
                planned(tensor, None, None)
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            self.tensors[name] = {"shape": list(tensor.shape), "is_parameter": is_parameter, "tied_names": []}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.__name__.strip("_")
        # Masks steer the flow of data, but are no part of it.
        results = [one for _, one in _tensors_in(args[0] if name == "setitem" else result) if one.dtype != torch.bool]
        if results and not _MAKES_FROM_SHAPE.fullmatch(name):
            call = Call(name, args, kwargs or {})
            if not (call.layer_kind and self._add_layer_call(call, results)):
                given = [tensor for _, tensor in _tensors_in([args, list((kwargs or {}).values())])]
                self._add_weightless_call(call, given[:1] if name in _USES_FIRST else given, results)
        return result

    def add_step(self, operation: str, inputs: Sequence[int], shape: Sequence[int], facts: Facts) -> int:
        path, running = self.running[-1] if self.running else ("", None)
        is_stock = type(running).forward.__module__.startswith("torch.nn.") if running is not None else False
        owner = "" if not is_stock and not hasattr(running, "weight") else f"module.get_submodule({path!r})"
        step = {"operation": operation, "inputs": list(inputs), "shape": list(shape), "name": path, "owner": owner}
        self.steps.append({**step, **facts})
        return len(self.steps) - 1

    def add_ends(self, kind: str, nest: Any) -> None:
        for position, (key, tensor) in enumerate(_tensors_in(nest)):
            inputs = [self._step_of(tensor)] if kind == "output" else []
            self._values[tensor] = self.add_step(key or str(position), inputs, tensor.shape, {"kind": kind})

    def _step_of(self, tensor: torch.Tensor) -> int:
        """One that no step made is a weight or a constant."""
        if tensor not in self._values:
            facts = {"kind": "fresh", "tensor": self._names.get(id(tensor), "")}
            self._values[tensor] = self.add_step("", [], tensor.shape, facts)
        return int(self._values[tensor])

    def _add_weightless_call(self, call: Call, given: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        if not any(tensor in self._values or id(tensor) in self._names for tensor in given):
            return
        inputs = [self._step_of(tensor) for tensor in given]
        if call.name == "scaled_dot_product_attention":
            query, key, value = (self._step_of(call.named[role]) for role in ("query", "key", "value"))
            shape, product = results[0].shape, {"kind": "axes", "is_ordered": True}
            axes = [*((0, axis) for axis in range(len(shape) - 1)), (1, len(shape) - 1)]
            scores = self.add_step("matmul", [query, key], shape, {**product, "axes": axes})
            weights = self.add_step("softmax", [scores], shape, {"kind": "elementwise"})
            self._values[results[0]] = self.add_step("matmul", [weights, value], shape, {**product, "axes": axes})
        elif call.name == "stack":
            axis = call.named.get("dim", 0) % results[0].ndim
            shape = torch.Size([*given[0].shape[:axis], 1, *given[0].shape[axis:]])
            parts = [self.add_step("unsqueeze", [one], shape, {"kind": "reshape"}) for one in inputs]
            self._values[results[0]] = self.add_step(
                "cat", parts, results[0].shape, {"kind": "concatenate", "axis": axis}
            )
        else:
            for result in results:
                facts = weightless_facts(call, given, result)
                self._values[result] = self.add_step(call.name, inputs, result.shape, facts)

    def _weight_sets(self, call: Call) -> list[dict[str, str]]:
        """The names of its weights by role, for each layer that a call computes. None unless all are the module's."""
        given = {role: one for role, one in call.named.items() if re.search("weight|bias|running", role)}
        tensors = call.named.get("params") or [one for one in given.values() if isinstance(one, torch.Tensor)]
        if not all(id(tensor) in self._names for tensor in tensors):
            return []
        if "params" not in call.named:
            return [{role: self._names[id(one)] for role, one in given.items() if isinstance(one, torch.Tensor)}]
        levels: list[dict[str, str]] = [{} for _ in range(call.named["num_layers"])]
        for tensor in tensors:
            parts = re.search(r"(\w+?)_l(\d+)(_reverse)?$", self._names[id(tensor)])
            if parts is None:
                return []
            levels[int(parts[2])][("backward/" if parts[3] else "") + parts[1]] = self._names[id(tensor)]
        return levels

    def _layer_number(self, call: Call, weights: dict[str, str], suffix: str) -> int | None:
        """None if one of the weights belongs to another layer, as an embedding does that is used again at the end."""
        identity = f"{call.layer_kind} {sorted(weights.items())}"
        if identity not in self._layer_numbers:
            if not weights or not self._owned.isdisjoint(weights.values()):
                return None
            holder = min((name.rpartition(".")[0] for name in weights.values()), key=len)
            if (
                call.layer_kind == "batch_norm"
                and (counter := f"{holder}.num_batches_tracked".lstrip(".")) in self.tensors
            ):
                weights = {**weights, "num_batches_tracked": counter}
            name = f"{holder}{suffix}".lstrip(".")
            is_free = name and all(layer["name"] != name for layer in self.layers)
            self._owned.update(weights.values())
            self._layer_numbers[identity] = len(self.layers)
            self.layers.append(
                {
                    "kind": call.layer_kind,
                    "name": name if is_free else next(iter(weights.values())),
                    "weights": weights,
                    "settings": layer_facts(call)[0],
                    "is_transposed": "transpose" in call.name,
                }
            )
        return self._layer_numbers[identity]

    def _add_layer_call(self, call: Call, results: list[torch.Tensor]) -> bool:
        """Returns False unless the module's own tensors are its weights."""
        sets = self._weight_sets(call)
        numbers = [self._layer_number(call, one, f".l{level}" * (len(sets) > 1)) for level, one in enumerate(sets)]
        if not numbers or None in numbers:
            return False
        data = [call.named.get(argument) for argument in _DATA_ARGUMENTS]
        inputs = [self._step_of(tensor) for _, tensor in _tensors_in(data)]
        for number in numbers:
            facts = {"kind": "layer", "layer": number, **layer_facts(call)[1]}
            inputs = [self.add_step(call.name, inputs, results[0].shape, facts)]
        self._values[results[0]] = inputs[0]
        for state in results[1:]:
            self._values[state] = self.add_step("state", inputs, state.shape, {"kind": "fresh"})
        return True


def _as_arguments(example: Any) -> tuple[list[Any], dict[str, Any]]:
    """Each tensor is a copy, so that the module cannot change the caller's and no two inputs are one object."""

    def copied(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.tensor(value)
        return value.clone() if isinstance(value, torch.Tensor) else value

    if isinstance(example, Mapping):
        return [], {key: copied(value) for key, value in example.items()}
    return [copied(value) for value in (example if type(example) in (tuple, list) else [example])], {}


def trace_module(module: torch.nn.Module, example: Any) -> Facts:
    """Leaves the module, and the random generator of the CPU, as they were."""
    args, kwargs = _as_arguments(example)
    with ExitStack() as undo, torch.no_grad(), torch.random.fork_rng(devices=[]):
        recorder = _Recorder(module)
        for path, submodule in module.named_modules():
            undo.callback(setattr, submodule, "training", submodule.training)
            submodule.training = False
            undo.enter_context(
                submodule.register_forward_pre_hook(lambda one, _, at=path: recorder.running.append((at, one)))
            )
            undo.enter_context(submodule.register_forward_hook(lambda *_: recorder.running.pop() and None))
        recorder.add_ends("input", [args, kwargs])
        try:
            with recorder:
                result = module(*args, **kwargs)
        except Exception as error:
            raise InvalidArgumentError(f"the module fails on example_input: {error}") from error
        recorder.add_ends("output", result)
    return {"tensors": recorder.tensors, "layers": recorder.layers, "steps": recorder.steps}
