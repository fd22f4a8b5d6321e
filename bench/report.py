"""Shows the results: on the terminal, and in the chart, docs/performance.md and the README.

Run by itself, it redraws those three from docs/performance.csv and measures nothing. With --check it only says whether
the two pages agree with the data.
"""

import collections
import importlib.metadata
import os
import platform
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import results
from model import PROBE, ROOT
from results import Line, Results

DATA, CHART, PAGE = (ROOT / "docs" / f"performance.{ending}" for ending in ("csv", "svg", "md"))
README = ROOT / "README.md"


class Headline(NamedTuple):
    """A row that is shown first, and measured more often than the others."""

    label: str
    tensorflow: str = "TensorFlow"
    """The contender that does the same work with TensorFlow."""
    others: str = "(?!TensorFlow|tensorkeep|probe)"
    """Matches the contenders of which the fastest is shown."""
    in_readme: bool = False


HEADLINES = {
    "bert: first load in a fresh process": Headline("Load BERT, first load in a fresh process", in_readme=True),
    "bert: warm load": Headline("Load BERT again, with memory prepared", in_readme=True),
    "bert: cold load": Headline("Load BERT from the disk"),
    "bert: synced save": Headline("Save BERT and sync it to the disk", in_readme=True),
    "bert, 1% trained: incremental save, synced": Headline(
        "Save BERT incrementally, with 1% of it trained", others=r"tensorkeep \(full"
    ),
    "bert: the stall of a background save": Headline(
        "Pause training for a background save of BERT", "TensorFlow async and its copy", "Orbax|torch"
    ),
    "table: an eighth of its rows": Headline("Load an eighth of a 2 GiB table", in_readme=True),
    "many: warm load": Headline("Load 50,000 small tensors"),
    "objects: `write` of 10,000 variables": Headline("Save an object checkpoint of 10,000 variables", in_readme=True),
    "bert: warm load from .pt": Headline("Load BERT from a PyTorch file"),
    "bert: saved by 4 processes, loaded by 2": Headline("Load BERT on 2 processes, saved by 4"),
    "bert: load from distant S3": Headline("Load BERT from S3, over a slow link"),
}


def _time(milliseconds: float) -> str:
    return f"{milliseconds:,.{0 if milliseconds >= 10 else 1}f}"


def _speed(line: Line) -> str:
    return f"{line.our_speed:,.{2 if line.our_speed < 2 else 1 if line.our_speed < 10 else 0}f}×"


def _range(line: Line) -> str:
    return f"{_time(line.fastest_ms)}–{_time(line.slowest_ms)}" if line.runs > 1 else "one run"


def _table(heading: str, alignment: str, rows: Iterable[Iterable[str]]) -> str:
    return f"| {heading} |\n|{alignment}|\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


def for_terminal(lines: list[Line]) -> str:
    text = ""
    for line in lines:
        remarks = filter(None, [line.target and f"target {line.target}", line.target and line.verdict, line.note])
        text += (
            f"  {line.who:36}{_time(line.median_ms):>7} ms {_range(line):>14} {line.peak_mib:>6} MiB {_speed(line):>7}"
            f"  {', '.join(remarks)}\n"
        )
    return text


def _peers(headline: Headline, lines: list[Line]) -> list[Line | None]:
    """TensorFlow, the fastest other library and the probe, as far as the row has them."""
    named = {line.who: line for line in lines}
    others = [line for line in lines if re.match(headline.others, line.who)]
    probe = next((line for line in lines if line.who.startswith(PROBE)), None)
    return [
        named.get(headline.tensorflow),
        min(others, key=lambda line: line.median_ms, default=None),
        probe,
    ]


def _headlines(measured: Results) -> list[tuple[Headline, Line, list[Line | None]]]:
    return [
        (headline, measured[title][0], _peers(headline, measured[title]))
        for title, headline in HEADLINES.items()
        if title in measured
    ]


def _peer_cell(line: Line | None, named: bool = False) -> str:
    return "" if line is None else f"{f'{line.who}: ' if named else ''}{_time(line.median_ms)} ms ({_speed(line)})"


def _readme_table(measured: Results) -> str:
    rows = [
        [headline.label, f"{_time(ours.median_ms)} ms", _peer_cell(tensorflow), _peer_cell(other, named=True)]
        for headline, ours, (tensorflow, other, _) in _headlines(measured)
        if headline.in_readme
    ]
    return _table("Work | tensorkeep | TensorFlow | Fastest other", "---|--:|--:|--:", rows)


def _page_table(measured: Results) -> str:
    rows = [
        [
            headline.label,
            f"{_time(ours.median_ms)} ms",
            _range(ours),
            _peer_cell(tensorflow),
            _peer_cell(other, named=True),
            _peer_cell(probe),
        ]
        for headline, ours, (tensorflow, other, probe) in _headlines(measured)
    ]
    heading = "Work | tensorkeep | Its range | TensorFlow | Fastest other | Probe"
    return _table(heading, "---|--:|--:|--:|--:|--:", rows)


def _goal(line: Line) -> str:
    return line.note if ": missed" in line.note else line.target


def _misses(measured: Results) -> str:
    lines = [line for row in measured.values() for line in row]
    verdicts = collections.Counter(line.verdict for line in lines)
    text = f"The {len(measured)} rows have {verdicts['met'] + verdicts['missed']} targets, and meet {verdicts['met']}."
    rows = [
        [line.work, line.who, _range(measured[line.work][0]), _range(line), _speed(line), _goal(line)]
        for line in lines
        if line.verdict == "missed"
    ]
    heading = "Row | Against | Our range, ms | Its range, ms | Our speed | Target"
    return f"{text} These are missed:\n\n{_table(heading, '---|---|--:|--:|--:|--:', rows)}" if rows else f"{text}\n"


def _builds(measured: Results) -> str:
    rows = collections.Counter(lines[0].commit for lines in measured.values())
    if len(rows) == 1:
        return f"Every row is of commit {next(iter(rows))}.\n"
    return f"The rows are not all of one build: {', '.join(f'{n} of {commit}' for commit, n in rows.items())}.\n"


def _filled(text: str, **blocks: str) -> str:
    for name, block in blocks.items():
        begin, end = f"<!-- begin {name} -->\n", f"<!-- end {name} -->"
        text = text[: text.index(begin)] + begin + block + text[text.index(end) :]
    return text


def pages(measured: Results) -> dict[Path, str]:
    """What the pages should say, given these results."""
    blocks = {"headlines": _page_table(measured), "misses": _misses(measured), "builds": _builds(measured)}
    return {
        PAGE: _filled(PAGE.read_text(), **blocks),
        README: _filled(README.read_text(), headlines=_readme_table(measured)),
    }


def _draw_chart(measured: Results) -> None:
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8})
    from matplotlib import pyplot

    charted = _headlines(measured)
    figure, panels = pyplot.subplots((len(charted) + 1) // 2, 2, figsize=(10, 0.6 * len(charted)), layout="constrained")
    for panel in panels.flat[len(charted) :]:
        panel.remove()
    for panel, (headline, ours, peers) in zip(panels.flat, charted, strict=False):
        lines = [ours, *filter(None, peers)]
        colours = ["#1f6feb" if line is ours else "#57606a" if line is peers[-1] else "#c4cbd3" for line in lines]
        bars = panel.barh([line.who for line in lines], [line.median_ms for line in lines], color=colours)
        panel.bar_label(bars, [f"{_time(line.median_ms)} ms" for line in lines], padding=3)
        panel.set_title(headline.label, loc="left", fontweight="bold")
        panel.set(xticks=[], ylim=(len(peers) + 0.5, -0.5))
        panel.margins(x=0.2)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Time: a shorter bar is faster")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def name_the_machine() -> None:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    peers = ("tensorflow-cpu", "safetensors", "torch", "orbax-checkpoint", "numpy")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in peers)
    machine = (
        f"Measured on {len(os.sched_getaffinity(0))} cores of {processor[1] if processor else platform.machine()} with "
        f"{memory:.0f} GiB, Linux {platform.release().split('-')[0]}, Python {platform.python_version()}, {versions}.\n"
    )
    PAGE.write_text(_filled(PAGE.read_text(), machine=machine))


def redraw() -> None:
    measured = results.read(DATA)
    _draw_chart(measured)
    for path, text in pages(measured).items():
        path.write_text(text)


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        redraw()
    elif stale := [path.name for path, text in pages(results.read(DATA)).items() if text != path.read_text()]:
        sys.exit(f"The figures in {' and '.join(stale)} are not those of {DATA.name}; run: python bench/report.py")
