"""Saves a table whose rows are spread over MPI processes, then loads it back spread by columns.

mpirun -n 3 python mpi_save.py run/model
"""

import sys

import numpy as np
from mpi4py import MPI

import tensorkeep as tk

ROWS, COLUMNS = 1000, 64
path = sys.argv[1]
world = MPI.COMM_WORLD


def share_of(length):
    return length * world.rank // world.size, length * (world.rank + 1) // world.size


first, end = share_of(ROWS)
rows = np.arange(first * COLUMNS, end * COLUMNS, dtype=np.float32).reshape(-1, COLUMNS)
bias = np.full(COLUMNS, 0.5, np.float32)  # Every rank holds it, and one of them writes it.
tk.save(path, {"table": tk.Sharded(rows, shape=(ROWS, COLUMNS), offset=(first, 0)), "bias": bias}, group=world)

first, end = share_of(COLUMNS)
columns = np.empty((ROWS, end - first), np.float32)
tk.load_into(path, {"table": tk.Sharded(columns, shape=(ROWS, COLUMNS), offset=(0, first))})
print(f"rank {world.rank} has columns from {columns.min():g} to {columns.max():g}")
