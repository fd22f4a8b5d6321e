"""The measurements as data: one line for each contender of each row, kept in docs/performance.csv."""

import csv
import dataclasses
import statistics
from dataclasses import dataclass
from pathlib import Path

from model import Contender, Reported, Row

_SWITCH = {True: "on", False: "off", None: ""}


@dataclass(frozen=True)
class Line:
    """The fields are the file's columns. A row's first line is ours."""

    work: str
    who: str
    median_ms: float
    fastest_ms: float
    slowest_ms: float
    runs: int
    peak_mib: str
    checksums: str
    syncs: str
    our_speed: float
    """This line's median over ours."""
    target: str
    verdict: str
    """Either "met" or "missed", or empty where there is no target."""
    note: str
    commit: str


Results = dict[str, list[Line]]
"""By the title of the row."""


def summarise(row: Row, measured: list[tuple[Contender, list[Reported]]], commit: str) -> list[Line]:
    ours = statistics.median(sample.seconds for sample in measured[0][1])
    lines = []
    for contender, samples in measured:
        seconds = [sample.seconds for sample in samples]
        median = statistics.median(seconds)
        peaks = [sample.peak_bytes for sample in samples if sample.peak_bytes is not None]
        goals = {}
        if (lead := row.targets.get(contender.name)) is not None:
            goals[f"{lead:.3g}×"] = median / ours >= lead
        if not lines and row.limit_seconds is not None:
            goals[f"{row.limit_seconds:g} s"] = median <= row.limit_seconds
        # A suite judges what is not a time by itself, and says so in its note.
        note = samples[-1].note.replace("**", "")
        verdicts = [*goals.values(), *(word == "met" for word in ("met", "missed") if f": {word}" in note)]
        lines.append(
            Line(
                work=row.title,
                who=contender.name,
                median_ms=round(1000 * median, 2),
                fastest_ms=round(1000 * min(seconds), 2),
                slowest_ms=round(1000 * max(seconds), 2),
                runs=len(seconds),
                peak_mib=f"{max(peaks) / 2**20:.0f}" if peaks else "",
                checksums=_SWITCH[contender.checksums],
                syncs=_SWITCH[contender.synced],
                our_speed=round(median / ours, 3),
                target=" and ".join(goals),
                verdict="" if not verdicts else "met" if all(verdicts) else "missed",
                note=note,
                commit=commit,
            )
        )
    return lines


def read(path: Path) -> Results:
    results: Results = {}
    with path.open(newline="", encoding="utf-8") as file:
        for cells in csv.DictReader(file):
            line = Line(*(field.type(cells[field.name]) for field in dataclasses.fields(Line)))
            results.setdefault(line.work, []).append(line)
    return results


def write(path: Path, results: Results) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(field.name for field in dataclasses.fields(Line))
        writer.writerows(dataclasses.astuple(line) for lines in results.values() for line in lines)
