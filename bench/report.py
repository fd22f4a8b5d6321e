"""Turns measurements into the table and the chart."""

import importlib.metadata
import os
import platform
import re
import statistics
from pathlib import Path
from typing import TypedDict

from model import OURS, PROBE, Contender, Reported, Row

BEGIN, END = "<!-- begin results -->", "<!-- end results -->"
HEADING = (
    "| Work | Who | Median, ms | Range, ms | Peak, MiB | Checksums | Syncs | Our speed | Target |\n"
    "|---|---|--:|--:|--:|---|---|--:|---|\n"
)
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


def table_lines(result: RowResult) -> str:
    text = ""
    switch = {True: "on", False: "off", None: ""}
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


def _draw_chart(rows: dict[str, str], path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8})
    from matplotlib import pyplot

    charted = [title for title in rows if CHARTED.fullmatch(title)]
    figure, panels = pyplot.subplots((len(charted) + 1) // 2, 2, figsize=(9, 0.85 * len(charted)), layout="constrained")
    for panel in panels.flat[len(charted) :]:
        panel.remove()
    for panel, title in zip(panels.flat, charted, strict=False):
        medians = dict(line.split(" | ")[1:3] for line in reversed(rows[title].splitlines()))
        colours = [{OURS: "#1f6feb", PROBE: "#57606a"}.get(name, "#c4cbd3") for name in medians]
        bars = panel.barh(list(medians), [1 / float(time.replace(",", "")) for time in medians.values()], color=colours)
        panel.bar_label(bars, [f"{time} ms" for time in medians.values()], padding=3)
        panel.set_title(title, loc="left", fontweight="bold")
        panel.set_xticks([])
        panel.margins(x=0.2)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Speed: a longer bar is faster")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def write_docs(result: RowResult, titles: list[str], docs: Path) -> None:
    """Puts one result in the page, which keeps those of the other `titles`."""
    page = docs / "performance.md"
    head, _, rest = page.read_text().partition(BEGIN)
    results, _, tail = rest.partition(END)
    known = {row[1]: row[0] for row in re.finditer(r"\| \*\*(.*?)\*\* \|.*\n(?:\|  \|.*\n)*", results)}
    known[result["title"]] = table_lines(result)
    rows = {title: known[title] for title in titles if title in known}
    if CHARTED.fullmatch(result["title"]):
        _draw_chart(rows, docs / "performance.svg")
    chart = "![The speed of each library, by workload](performance.svg)"
    page.write_text(f"{head}{BEGIN}\n{_machine()}\n\n{chart}\n\n{HEADING}{''.join(rows.values())}{END}{tail}")
