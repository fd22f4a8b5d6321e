"""Saves a checkpoint that TensorFlow can read, lists it, and reads a part of one tensor back."""

import numpy as np

import tensorkeep as tk

tk.save("run/model", {"dense/kernel": np.arange(6, dtype=np.float32).reshape(3, 2), "global_step": 7})

with tk.open("run/model") as checkpoint:
    for name in checkpoint:
        tensor = checkpoint.info(name)
        print(f"{name}: {tensor.dtype}, {tensor.nbytes} bytes")

    row = checkpoint.read("dense/kernel", np.s_[-1])
    print(f"last row: {row[0]:g} {row[1]:g}")
