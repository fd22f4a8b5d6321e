"""`history --stats` beside `verify`, and conversions with very many patterns."""

from functools import partial

import numpy as np

import workloads
from model import OURS, Contender, Row, Setting, Trial

VERIFY = "tensorkeep verify"
TENTHS = "tensorkeep, 1,000 ten times"


def saved_run(setting: Setting) -> list[str]:
    import tensorkeep as tk

    random = np.random.default_rng(0)
    shapes = list(workloads.bert_shapes(setting.scale).items())[::3]
    weights = {name: random.random(shape, np.float32) for name, shape in shapes}
    return [tk.save(setting.folder / f"ckpt-{step}", {n: w + step for n, w in weights.items()}) for step in range(4)]


def our_history(setting: Setting) -> Trial:
    import tensorkeep as tk

    saved_run(setting)
    return Trial(partial(tk.history, setting.folder, statistics=True))


def verify_each(setting: Setting) -> Trial:
    import tensorkeep as tk

    paths = saved_run(setting)
    return Trial(lambda: [tk.verify(path) for path in paths])


def one_pattern_each(option: str, count: int, repeats: int, setting: Setting) -> Trial:
    """Half of the patterns start with plain text and half with a wildcard, so that no index of prefixes is enough."""
    import tensorkeep as tk

    count = max(int(count * setting.scale), 2)
    source = tk.save(setting.folder / "source", {f"net/layer_{n}/kernel": np.zeros(2) for n in range(count)})
    rules = setting.folder / "my.rules"
    rules.write_text("".join(f"{'net' if n % 2 else '{x}'}/layer_{n}/kernel -> l{n}\n" for n in range(count)))
    renames = {f"{'net' if n % 2 else '.*'}/layer_{n}/kernel": f"l{n}" for n in range(count)}
    options = {"rules": rules} if option == "rules" else {"rename": renames}
    convert = partial(tk.convert, source, setting.folder / "result", force=True, durable=False, **options)
    return Trial(lambda: [convert() for _ in range(repeats)])


def pattern_row(option: str, title: str) -> Row:
    contenders = [
        Contender(OURS, partial(one_pattern_each, option, 10_000, 1), True, False),
        Contender(TENTHS, partial(one_pattern_each, option, 1_000, 10), True, False),
    ]
    return Row(title, contenders, {TENTHS: 1 / 1.5})


ROWS = [
    Row(
        "bert weights: history --stats of four",
        [Contender(OURS, our_history, True), Contender(VERIFY, verify_each, True)],
        {VERIFY: 0.85},
    ),
    pattern_row("rename", "convert with 10,000 renames"),
    pattern_row("rules", "convert with 10,000 rules"),
]
