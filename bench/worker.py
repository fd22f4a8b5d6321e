"""A process that prepares and times one library's contenders, so that libraries do not disturb each other."""

import gc
import importlib
import multiprocessing
import re
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from model import Reported, Setting, Trial


def _memory_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _measure(trial: Trial) -> Reported:
    if trial.before:
        trial.before()
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present.
    resident = _memory_bytes("VmRSS")
    start = time.perf_counter()
    result = trial.run()
    seconds = time.perf_counter() - start
    measured = result if isinstance(result, Reported) else Reported(seconds, _memory_bytes("VmHWM") - resident)
    del result
    if trial.after:
        trial.after()
    return measured


def _serve(pipe: Connection) -> None:
    import numpy  # noqa: F401  (before TensorFlow, or PyTorch may not find its C++ runtime)

    trials: dict[str, Trial] = {}
    while (request := pipe.recv()) is not None:
        try:
            match request:
                case ("prepare", suite, title, name, setting):
                    row = next(row for row in importlib.import_module(suite).ROWS if row.title == title)
                    trials[name] = next(one for one in row.contenders if one.name == name).prepare(setting)
                    pipe.send(None)
                case ("measure", name):
                    pipe.send(_measure(trials[name]))
                case ("forget",):
                    trials.clear()
                    gc.collect()
                    pipe.send(None)
        except Exception:
            pipe.send(RuntimeError(traceback.format_exc()))


class Worker:
    """The driver's handle on one such process."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end,))
        self._process.start()
        other_end.close()

    def prepare(self, suite: str, title: str, name: str, setting: Setting) -> None:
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
