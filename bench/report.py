"""Turns measurements into the table and the chart."""

import importlib.metadata
import os
import platform
import re
import statistics
from pathlib import Path
from typing import TypedDict

from model import PROBE, Contender, Reported, Row

BEGIN, END = "<!-- begin results -->", "<!-- end results -->"
CHARTED = re.compile(r"(bert|table|many): (warm load|cold load|unsynced save|synced save)")


class Line(TypedDict):
    name: str
    median: float
    fastest: float
    slowest: float
    runs: int
    peak_bytes: int | None
    checksums: bool | None
    synced: bool | None
    target: float | None
    note: str


class RowResult(TypedDict):
    title: str
    limit_seconds: float | None
    lines: list[Line]


def summarise(row: Row, measured: list[tuple[Contender, list[Reported]]]) -> RowResult:
    lines = []
    for contender, samples in measured:
        seconds = [sample.seconds for sample in samples]
        peaks = [sample.peak_bytes for sample in samples if sample.peak_bytes is not None]
        lines.append(
            Line(
                name=contender.name,
                median=statistics.median(seconds),
                fastest=min(seconds),
                slowest=max(seconds),
                runs=len(seconds),
                peak_bytes=max(peaks, default=None),
                checksums=contender.checksums,
                synced=contender.synced,
                target=row.targets.get(contender.name),
                note=samples[-1].note,
            )
        )
    return RowResult(title=row.title, limit_seconds=row.limit_seconds, lines=lines)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{0 if seconds >= 0.1 else 1}f}"


def _verdict(goal: str, met: bool) -> str:
    return f"{goal}: {'met' if met else '**missed**'}"


def table(results: list[RowResult]) -> str:
    text = "| Work | Who | Median, ms | Range, ms | Peak, MiB | Checksums | Syncs | Our speed | Target |\n"
    text += "|---|---|--:|--:|--:|---|---|--:|---|\n"
    switch = {True: "on", False: "off", None: ""}
    for result in results:
        ours = result["lines"][0]
        for line in result["lines"]:
            ratio = line["median"] / ours["median"]
            verdicts = [line["note"]]
            if line["target"] is not None:
                verdicts.append(_verdict(f"{line['target']:.3g}×", ratio >= line["target"]))
            if line is ours and result["limit_seconds"] is not None:
                verdicts.append(_verdict(f"{result['limit_seconds']:g} s", line["median"] <= result["limit_seconds"]))
            cells = [
                f"**{result['title']}**" if line is ours else "",
                line["name"],
                _milliseconds(line["median"]),
                f"{_milliseconds(line['fastest'])}–{_milliseconds(line['slowest'])}" if line["runs"] > 1 else "one run",
                "" if line["peak_bytes"] is None else f"{line['peak_bytes'] / 2**20:,.0f}",
                switch[line["checksums"]],
                switch[line["synced"]],
                "" if line is ours else f"{ratio:,.{2 if ratio < 10 else 0}f}×",
                "; ".join(filter(None, verdicts)),
            ]
            text += f"| {' | '.join(cells)} |\n"
    return text


def _machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    peers = ("tensorflow-cpu", "safetensors", "torch", "orbax-checkpoint", "numpy")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in peers)
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of {processor[1] if processor else platform.machine()} with "
        f"{memory:.0f} GiB, Linux {platform.release().split('-')[0]}, Python {platform.python_version()}, {versions}."
    )


def _draw_chart(results: list[RowResult], path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8})
    from matplotlib import pyplot

    charted = [result for result in results if CHARTED.fullmatch(result["title"])]
    figure, panels = pyplot.subplots((len(charted) + 1) // 2, 2, figsize=(9, 0.85 * len(charted)), layout="constrained")
    for panel in panels.flat[len(charted) :]:
        panel.remove()
    for panel, result in zip(panels.flat, charted, strict=False):
        lines = result["lines"][::-1]
        ours = result["lines"][0]
        colours = ["#1f6feb" if line is ours else "#57606a" if line["name"] == PROBE else "#c4cbd3" for line in lines]
        bars = panel.barh([line["name"] for line in lines], [1 / line["median"] for line in lines], color=colours)
        panel.bar_label(bars, [f"{_milliseconds(line['median'])} ms" for line in lines], padding=3)
        panel.set_title(result["title"], loc="left", fontweight="bold")
        panel.set_xticks([])
        panel.margins(x=0.2)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Speed: a longer bar is faster")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def write_docs(results: list[RowResult], docs: Path) -> None:
    _draw_chart(results, docs / "performance.svg")
    page = docs / "performance.md"
    head, _, rest = page.read_text().partition(BEGIN)
    body = f"\n{_machine()}\n\n![The speed of each library, by workload](performance.svg)\n\n{table(results)}"
    page.write_text(head + BEGIN + body + END + rest.partition(END)[2])
