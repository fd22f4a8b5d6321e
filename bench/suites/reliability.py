"""Whether time grows in step with the number of tensors, and with the number of slices of one tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from model import OURS, Contender, Row, Setting, Trial

TENTH = f"{OURS} on a tenth, ten times"
# Caches favour the small checkpoint, and sorting adds a logarithm. Anything quadratic would come out near 0.1.
LEAST_RATIO = 0.6


def tensors(count: int) -> dict[str, Any]:
    values = np.ones((count, 4), np.float32)
    return {f"layer_{index}/kernel": row for index, row in enumerate(values)}


def slices(count: int) -> dict[str, Any]:
    import tensorkeep as tk

    values = np.ones((count, 16), np.float32)
    return {"table": [tk.Sharded(values[row : row + 1], shape=values.shape, offset=(row, 0)) for row in range(count)]}


def trial(make: Callable[[int], dict[str, Any]], count: int, times: int, format: str, setting: Setting) -> Trial:
    import tensorkeep as tk

    values = make(max(1, round(count * setting.scale) // times))

    def save_and_load() -> None:
        for _ in range(times):
            tk.load(tk.save(setting.folder / "model", values, format=format, durable=False))

    return Trial(save_and_load)


def scaling_row(what: str, make: Callable[[int], dict[str, Any]], count: int, format: str) -> Row:
    contenders = [
        Contender(name, partial(trial, make, count, times, format), True, False)
        for name, times in ((OURS, 1), (TENTH, 10))
    ]
    return Row(f"{count:,} {what}, {format}: save and load", contenders, {TENTH: LEAST_RATIO})


ROWS = [
    *(scaling_row("tensors", tensors, 500_000, format) for format in ("v2", "v1", "safetensors")),
    *(scaling_row("slices of one tensor", slices, 10_000, format) for format in ("v2", "v1")),
]
