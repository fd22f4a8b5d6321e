"""What a call of one of PyTorch's functions means, in the terms of src/tools/port/model.h."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import torch

Facts = dict[str, Any]

_CONVOLUTION = "input weight bias stride padding dilation groups"
_RECURRENCE = "input hx params has_biases num_layers dropout train bidirectional batch_first"
_CELL = "input hx weight_ih weight_hh bias_ih bias_hh"
_ATTENTION = (
    "query key value embed_dim_to_check num_heads in_proj_weight in_proj_bias bias_k bias_v add_zero_attn dropout_p "
    "out_proj_weight out_proj_bias"
)

# By a pattern for its name, the kind of layer that a function computes, if any, and the order of its arguments.
_SIGNATURES = {
    "linear": ("dense", "input weight bias"),
    r"conv\dd": ("convolution", _CONVOLUTION),
    r"conv_transpose\dd": ("convolution", "input weight bias stride padding output_padding groups dilation"),
    "embedding": ("embedding", "input weight"),
    "batch_norm": ("batch_norm", "input running_mean running_var weight bias training momentum eps"),
    "layer_norm": ("norm", "input normalized_shape weight bias eps"),
    "rms_norm": ("norm", "input normalized_shape weight eps"),
    "group_norm": ("norm", "input num_groups weight bias eps"),
    "instance_norm": ("norm", "input running_mean running_var weight bias use_input_stats momentum eps"),
    "prelu": ("prelu", "input weight"),
    "lstm|gru|rnn_tanh|rnn_relu": ("recurrent", _RECURRENCE),
    "(lstm|gru|rnn_tanh|rnn_relu)_cell": ("recurrent", _CELL),
    "multi_head_attention_forward": ("attention", _ATTENTION),
    r"max_pool\dd(_with_indices)?": ("", "input kernel_size stride padding dilation ceil_mode"),
    r"avg_pool\dd": ("", "input kernel_size stride padding ceil_mode count_include_pad"),
    "pad": ("", "input pad mode value"),
    "cat|concat|concatenate|stack": ("", "tensors dim"),
    "mean|sum|amax|amin|max|min": ("", "input dim keepdim"),
    "scaled_dot_product_attention": ("", "query key value"),
}


class Call:
    """One call, with its arguments by name where the function is known."""

    def __init__(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.name = name
        self.args = args
        self.layer_kind, order = next((row for key, row in _SIGNATURES.items() if re.fullmatch(key, name)), ("", ""))
        if order == _RECURRENCE and isinstance(args[3], list | tuple):
            # That of a packed sequence.
            order = order.replace("hx", "batch_sizes hx")
        self.named = {**dict(zip(order.split(), args, strict=False)), **kwargs}

    def per_axis(self, argument: str, count: int, default: Any) -> list[int]:
        value = self.named.get(argument)
        value = default if value is None or value == [] else value
        numbers = list(value) if isinstance(value, Sequence) else [value]
        return numbers * count if len(numbers) == 1 else numbers


def window_of(call: Call, size: Sequence[int]) -> Facts:
    """For a convolution or a pooling."""
    count = len(size)
    stride = call.per_axis("stride", count, size if "pool" in call.name else 1)
    dilation = call.per_axis("dilation", count, 1)
    if isinstance(call.named.get("padding"), str):
        totals = [
            (one - 1) * step * (call.named["padding"] == "same") for one, step in zip(size, dilation, strict=True)
        ]
        padding = [(total // 2, total - total // 2) for total in totals]
    else:
        ends = zip(call.per_axis("padding", count, 0), call.per_axis("output_padding", count, 0), stride, strict=True)
        padding = [(both, both - kept + (step - 1) * bool(call.named.get("ceil_mode"))) for both, kept, step in ends]
    window = {"size": list(size), "stride": stride, "dilation": dilation, "padding": padding}
    counts_padding = "avg" in call.name and call.named.get("count_include_pad", True)
    return {"window": {**window, "counts_padding": counts_padding}, "axis": -1 - count}


def layer_facts(call: Call) -> tuple[Facts, Facts]:
    """The settings of the layer that a call computes, and what its step has to say."""
    named = call.named
    settings: Facts = {name: named[name] for name in ("eps", "num_groups", "num_heads") if named.get(name) is not None}
    if call.layer_kind == "convolution":
        return {"groups": named.get("groups", 1)}, window_of(call, named["weight"].shape[2:])
    if call.layer_kind == "recurrent":
        return {"activation": "relu" if "relu" in call.name else "tanh", "recurrent_activation": "sigmoid"}, (
            {"sequence_axis": int(named["batch_first"])} if "batch_first" in named else {}
        )
    if call.layer_kind == "attention":
        # The layer has turned its inputs by now, if it has `batch_first`.
        return settings, {"is_ordered": True, "sequence_axis": 0}
    if "normalized_shape" in named:
        count = len(named["normalized_shape"])
        return {**settings, "normalization": call.name.removesuffix("_norm")}, {"axis": -count, "axis_count": count}
    if call.layer_kind == "norm":
        return {"num_groups": named["input"].shape[1], **settings, "normalization": "group"}, {"axis": 1}
    return settings, {"axis": 1 if call.layer_kind in ("batch_norm", "prelu") else -1}


def _axes(sources: Sequence[tuple[int, int] | None], **more: Any) -> Facts:
    return {"kind": "axes", "axes": list(sources), **more}


def _view_facts(source: torch.Tensor, view: torch.Tensor) -> Facts:
    """Each axis of a view comes from the axis of its source that has the largest stride to divide its own."""
    by_stride = sorted(
        ((source.stride(axis), axis) for axis in range(source.ndim) if source.shape[axis] > 1), reverse=True
    )
    axes = [
        next(((0, axis) for step, axis in by_stride if step and stride and stride % step == 0), None)
        for stride in view.stride()
    ]
    if view.stride() != source.stride():
        return _axes(axes)
    offset = int(view.storage_offset() - source.storage_offset())
    starts = [0] * source.ndim
    for step, axis in by_stride:
        starts[axis], offset = divmod(offset, step) if step else (0, offset)
    ends = zip(starts, view.shape, source.shape, strict=True)
    return _axes(axes, margins=[(-start, start + size - whole) for start, size, whole in ends])


def _product_facts(call: Call, inputs: Sequence[torch.Tensor], result: torch.Tensor) -> Facts | None:
    if call.name == "einsum" and "..." not in call.args[0] and "->" in call.args[0]:
        given, made = call.args[0].replace(" ", "").split("->")
        places = {
            letter: (one, axis) for one, letters in enumerate(given.split(",")) for axis, letter in enumerate(letters)
        }
        return _axes([places[letter] for letter in made], is_ordered=True)
    if call.name in ("matmul", "bmm", "mm") and result.ndim == inputs[0].ndim and inputs[1].ndim > 1:
        return _axes([*((0, axis) for axis in range(result.ndim - 1)), (1, inputs[1].ndim - 1)], is_ordered=True)
    return None


def weightless_facts(call: Call, inputs: Sequence[torch.Tensor], result: torch.Tensor) -> Facts:
    """The kind of a step and what that kind needs. Its axes refer to `inputs`."""
    name, named, first = call.name, call.named, inputs[0]
    if name in ("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "ravel", "squeeze", "unsqueeze"):
        return {"kind": "reshape"}
    if "tensors" in named and name != "stack":
        return {"kind": "concatenate", "axis": named.get("dim", named.get("axis", 0)), "is_ordered": True}
    if spatial := re.search(r"pool(\d)d", name):
        count = int(spatial[1])
        has_window = re.match("max|avg", name) and "unpool" not in name
        return {
            "kind": "resample",
            "axis": -1 - count,
            **(window_of(call, call.per_axis("kernel_size", count, 1)) if has_window else {}),
        }
    if name == "interpolate":
        return {"kind": "resample", "axis": 1}
    if name == "pad":
        amounts = [*named["pad"], *[0] * (2 * first.ndim - len(named["pad"]))]
        is_neutral = named.get("mode", "constant") == "constant" and named.get("value") in (None, 0, -math.inf)
        margins = [amounts[at : at + 2] for at in reversed(range(0, len(amounts), 2))]
        return _axes([(0, axis) for axis in range(first.ndim)], margins=margins if is_neutral else [])
    dim = named.get("dim", named.get("axis"))
    if "input" in named and isinstance(dim, int | Sequence):
        gone = {axis % first.ndim for axis in (dim if isinstance(dim, Sequence) else [dim])}
        return _axes([(0, axis) for axis in range(first.ndim) if axis not in gone or result.ndim == first.ndim])
    if product := _product_facts(call, inputs, result):
        return product
    is_view = result is not first and result.layout == torch.strided and result._base is not None
    if is_view and result._base is (first if first._base is None else first._base):
        return _view_facts(first, result)
    if name == "repeat" and result.ndim == first.ndim:
        return _axes([(0, axis) for axis in range(first.ndim)])
    if any(tensor.shape == result.shape for tensor in inputs) or name in ("add", "mul", "sub"):
        return {"kind": "elementwise", "is_ordered": bool(re.fullmatch("[ir]?(sub|div|truediv)", name))}
    return {"kind": "unknown", "is_ordered": True}
