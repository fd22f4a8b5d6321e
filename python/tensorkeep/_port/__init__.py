"""Porting a Keras model to PyTorch. The engine pairs the layers and knows their layouts; this looks at the module."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from tensorkeep import _native
from tensorkeep._arrays._torch import to_torch, torch_dtype
from tensorkeep._errors import InvalidArgumentError, warn
from tensorkeep._port._report import PortDifference, PortReport, mismatch_of
from tensorkeep._types import StrPath

__all__ = ["PortDifference", "PortReport", "port"]


def port(
    source: StrPath,
    module: Any,
    example_input: Any,
    *,
    pairs: Mapping[str, str | None] | None = None,
    threads: int | None = None,
) -> PortReport:
    """Fills a PyTorch module with the weights of the Keras model that has the same architecture.

    It runs the module once, in evaluation mode, to see how data flows through it. Then it pairs the layers of the two
    and converts each layout. Neither Keras nor TensorFlow has to be installed. A setting in which the module differs,
    such as an epsilon or a stride, is left as it is and named in the report and in a warning.

    Args:
        source: A `.keras` or `.h5` file, a checkpoint or a SavedModel, at any path that `open` takes.
        module: A `torch.nn.Module`.
        example_input: What to call the module with: one tensor, a tuple of arguments in the order of the source's
            inputs, or a dict of keyword arguments. Its values do not matter.
        pairs: Settles doubts by hand. It maps a layer of the source to a layer of the module, or a tensor to a tensor.
            A name that is mapped to None, from either side, is left out.
        threads: The most threads to use.

    Raises:
        MismatchError: Some weight is in doubt. The message lists each doubt with its candidates, and the module is
            unchanged.
        InvalidArgumentError: `pairs` has a name that neither side has, or the module fails on `example_input`.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise InvalidArgumentError(f"port fills a torch.nn.Module, not a {type(module).__name__}")
    from tensorkeep._port._trace import trace_module

    # What `torch.compile` returns only wraps the module.
    module = getattr(module, "_orig_mod", module)
    trace = trace_module(module, example_input)
    result = _native.port(source, json.dumps(trace), dict(pairs or {}), threads)
    if result["doubts"]:
        raise mismatch_of(os.fsdecode(source), result["doubts"])

    report = PortReport(
        dict(result["pairs"]),
        tuple(PortDifference(*facts) for facts in result["differences"]),
        (*result["assumptions"], *result["notes"]),
        result["rules"],
    )
    # A warning may be an error, which must leave the module as it was.
    for assumption in result["assumptions"]:
        warn(assumption)
    if report.differences:
        lines = "".join(f"\n  {difference}" for difference in report.differences)
        warn(f"The weights are right, but the outputs will differ until these settings are mended:{lines}")
    tensors = dict([*module.named_parameters(), *module.named_buffers()])
    with torch.inference_mode():
        for name, values in result["values"]:
            tensors[name].copy_(to_torch(values, torch_dtype(values.dtype.name)))
    return report
