"""Loads bert once, as the first thing that a new process does, and prints the seconds and the peak memory.

Usage: first_load.py LIBRARY FOLDER SCALE
"""

import sys
import time
from pathlib import Path

import numpy as np

import workloads
from libraries import LIBRARIES
from model import memory_bytes

# Every library loads this long after its process started, however long its import takes. That leaves a virtual machine
# the time to hand back to its host the memory that the contender before has freed.
IDLE_SECONDS = 4


def main(name: str, folder: str, scale: str) -> None:
    ready = time.monotonic() + IDLE_SECONDS
    library = next(kind for kind in LIBRARIES if kind.name == name)()
    library.adopt({"start": np.zeros(1, np.float32)})  # TensorFlow starts its runtime at the first tensor.
    shapes = workloads.bert_shapes(float(scale))
    time.sleep(max(0, ready - time.monotonic()))
    resident, start = memory_bytes("VmRSS"), time.perf_counter()
    tensors = library.load(Path(folder), shapes)
    print(time.perf_counter() - start, memory_bytes("VmHWM") - resident)
    assert len(tensors) == len(shapes)


if __name__ == "__main__":
    main(*sys.argv[1:])
