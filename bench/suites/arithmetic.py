"""`diff` and `average` on files in the page cache, beside NumPy on the same values already in memory."""

import numpy as np

import workloads
from model import OURS, Contender, Row, Setting, Trial

NUMPY = "NumPy"
INPUTS = 3


def snapshots(setting: Setting, count: int) -> list[dict[str, np.ndarray]]:
    """The weights of bert, as at `count` steps of training: every value differs."""
    random = np.random.default_rng(0)
    shapes = list(workloads.bert_shapes(setting.scale).items())[::3]
    return [{name: random.random(shape, np.float32) for name, shape in shapes} for _ in range(count)]


def saved_snapshots(setting: Setting, count: int) -> list[str]:
    import tensorkeep as tk

    return [tk.save(setting.folder / f"in-{step}", arrays) for step, arrays in enumerate(snapshots(setting, count))]


def our_diff(setting: Setting) -> Trial:
    import tensorkeep as tk

    a, b = saved_snapshots(setting, 2)
    return Trial(lambda: tk.diff(a, b))


def numpy_diff(setting: Setting) -> Trial:
    a, b = snapshots(setting, 2)

    def compare(name: str) -> tuple[float, int]:
        gap = np.abs(a[name] - b[name])
        return gap.max(), np.count_nonzero(gap)

    return Trial(lambda: [compare(name) for name in a])


def our_average(setting: Setting) -> Trial:
    import tensorkeep as tk

    sources, mean = saved_snapshots(setting, INPUTS), setting.folder / "mean"
    return Trial(lambda: tk.average(sources, mean, durable=False), after=lambda: tk.train.remove_checkpoint(mean))


def numpy_average(setting: Setting) -> Trial:
    first, *others = snapshots(setting, INPUTS)

    def mean(name: str) -> np.ndarray:
        total = first[name].astype(np.float64)
        for arrays in others:
            total += arrays[name]
        total /= INPUTS
        return total.astype(np.float32)

    return Trial(lambda: [mean(name) for name in first])


ROWS = [
    Row("bert weights: diff of two", [Contender(OURS, our_diff, True), Contender(NUMPY, numpy_diff)], {NUMPY: 1}),
    Row(
        "bert weights: average of three",
        [Contender(OURS, our_average, True, False), Contender(NUMPY, numpy_average)],
        {NUMPY: 1},
    ),
]
