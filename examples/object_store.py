"""Keeps a training run's checkpoints in an object store. Run it twice: the second run resumes the first.

AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=... python object_store.py s3://BUCKET/run
"""

import sys

import numpy as np

import tensorkeep as tk

url = sys.argv[1]
weights = np.zeros((1000, 64), np.float32)
manager = tk.train.CheckpointManager(tk.train.Checkpoint(weights=weights), url, max_to_keep=2, asynchronous=True)
print("resumed from", manager.restore_or_initialize())

for _ in range(3):
    weights += 1
    manager.save()
manager.wait()

with tk.open(url) as latest:
    print(manager.latest_checkpoint, "has", latest.read("weights/.ATTRIBUTES/VARIABLE_VALUE", index=np.s_[0, :2]))
