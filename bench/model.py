"""What a suite is made of. Each module in suites/ has a list ROWS."""

import mmap
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ROOT / "build" / "dev" / "bin"
OURS = "tensorkeep"
PROBE = "probe"


@dataclass(frozen=True)
class Setting:
    """What a contender is given."""

    folder: Path
    """Empty, on the disk under test, for this contender and this row alone."""
    scale: float
    """1 for the real sizes; less to try a suite out."""


@dataclass(frozen=True)
class Reported:
    """For `Trial.run` to return when the clock around it would measure the wrong thing, as with other processes."""

    seconds: float
    peak_bytes: int | None = None
    note: str = ""


@dataclass(frozen=True)
class Trial:
    """Only `run` is timed. What it returns is kept until the clock has stopped.

    With no `before`, the files in the setting's folder are first brought into the page cache.
    """

    run: Callable[[], object]
    before: Callable[[], object] | None = None
    after: Callable[[], object] | None = None


@dataclass(frozen=True)
class Contender:
    """One way to do a row's work.

    `prepare` runs in a process that serves all contenders with the same first word in their names, so a suite imports
    its libraries inside `prepare`. None for `checksums` or `synced` means that the question does not arise.
    """

    name: str
    prepare: Callable[[Setting], Trial]
    checksums: bool | None = None
    synced: bool | None = None


@dataclass(frozen=True)
class Row:
    """One piece of work. Its first contender is ours."""

    title: str
    contenders: list[Contender]
    targets: dict[str, float] = field(default_factory=dict)
    """By contender, the least that its time over ours should be: 3 is three times its speed, 0.85 is 85% of it."""
    limit_seconds: float | None = None
    """The most that our time should be."""


def empty_folder(folder: Path) -> None:
    """Removes what is in `folder`, and lets the disk catch up so that the next contender does not pay for it."""
    shutil.rmtree(folder)
    folder.mkdir()
    os.sync()


def evict(folder: Path) -> None:
    """Drops the files under `folder` from the page cache."""
    os.sync()
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def keep_warm(folder: Path) -> None:
    """Reads the files under `folder`, since a system may drop cached pages that lay unused while the others ran."""
    buffer = bytearray(2**20)
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass


def memory_bytes(field: str) -> int:
    """This process's resident memory now ("VmRSS") or at its peak ("VmHWM")."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def touch_free_memory(size: int) -> None:
    """A virtual machine may give memory that stays free back to its host, and the next to use it pays several times
    the usual price. Using it first, off the clock, spares every contender that lottery."""
    with mmap.mmap(-1, max(size, mmap.PAGESIZE), flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, 2**21):
            memory[offset] = 1


def sync_folder(folder: Path) -> None:
    """Syncs the files directly in `folder` and the folder itself, for a peer that does not."""
    for path in [*folder.iterdir(), folder]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
