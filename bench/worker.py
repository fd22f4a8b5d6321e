"""A process that prepares and times one library's contenders, so that libraries do not disturb each other."""

import ctypes
import gc
import importlib
import multiprocessing
import os
import re
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import model
from model import Reported, Setting, Trial, keep_warm, memory_bytes, touch_free_memory

_MOST_TOUCHED = 4 * 2**30


class ContenderError(Exception):
    """Preparing or running a contender failed. Its worker can go on with the next row."""


def _disk_bytes() -> int:
    return sum(map(int, re.findall(r"^(?:read|write)_bytes: (\d+)", Path("/proc/self/io").read_text(), re.MULTILINE)))


class _Runner:
    def __init__(self, trial: Trial, folder: Path) -> None:
        self._trial = trial
        self._folder = folder
        self._appetite = 0
        """The memory and page cache that the last run took."""

    def measure(self) -> Reported:
        if self._trial.before:
            self._trial.before()
        else:
            keep_warm(self._folder)
        gc.collect()
        # Or a library whose tensors come from the heap would load into the pages of its last run.
        ctypes.CDLL(None).malloc_trim(0)
        touch_free_memory(self._appetite * 5 // 4)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present.
        resident, disk = memory_bytes("VmRSS"), _disk_bytes()
        start = time.perf_counter()
        result = self._trial.run()
        seconds = time.perf_counter() - start
        peak = memory_bytes("VmHWM") - resident
        self._appetite = min(peak + _disk_bytes() - disk, _MOST_TOUCHED)
        measured = result if isinstance(result, Reported) else Reported(seconds, peak)
        del result
        if self._trial.after:
            self._trial.after()
        return measured


def _serve(pipe: Connection, checkout: Path) -> None:
    import numpy  # noqa: F401  (before TensorFlow, or PyTorch may not find its C++ runtime)

    sys.path.insert(0, str(checkout / "python"))
    os.environ["PYTHONPATH"] = sys.path[0]
    model.PROGRAMS = checkout / model.PROGRAMS.relative_to(model.ROOT)
    runners: dict[str, _Runner] = {}
    while (request := pipe.recv()) is not None:
        try:
            match request:
                case ("prepare", suite, title, name, setting):
                    row = next(row for row in importlib.import_module(suite).ROWS if row.title == title)
                    contender = next((one for one in row.contenders if one.name == name), row.contenders[0])
                    runners[name] = _Runner(contender.prepare(setting), setting.folder)
                    pipe.send(None)
                case ("measure", name):
                    pipe.send(runners[name].measure())
                case ("forget",):
                    runners.clear()
                    gc.collect()
                    pipe.send(None)
        except Exception:
            pipe.send(ContenderError(traceback.format_exc()))


class Worker:
    """The driver's handle on one such process, whose tensorkeep is the one built in `checkout`."""

    def __init__(self, checkout: Path = model.ROOT) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, checkout))
        self._process.start()
        other_end.close()

    def prepare(self, suite: str, title: str, name: str, setting: Setting) -> None:
        """A name that the row does not have stands for its first contender."""
        self._ask("prepare", suite, title, name, setting)

    def measure(self, name: str) -> Reported:
        return self._ask("measure", name)

    def forget(self) -> None:
        self._ask("forget")

    def close(self) -> None:
        if self._process.is_alive():
            self._pipe.send(None)
        self._process.join()

    def _ask(self, *request: object) -> Reported:
        self._pipe.send(request)
        answer = self._pipe.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer
