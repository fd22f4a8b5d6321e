"""One of each kind of call, for the stress tests. Each checks its result, and writes under the name it is given."""

import faulthandler
import os
import time
import traceback

import numpy as np

import tensorkeep as tk
from tensorkeep import train

VALUES = {"a": np.arange(600_000, dtype="f4"), "b": np.arange(6), "tied": np.arange(600_000, dtype="f4")}


class SlowPath(os.PathLike):
    """Python code that runs while the extension converts its arguments."""

    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        time.sleep(0.002)
        return self.path


def same(loaded):
    assert all(np.array_equal(loaded[name], value) for name, value in VALUES.items())


def make_calls():
    """The calls by name. They share readers and a Saver."""
    readers = [tk.open(tk.save(f"shared/{kind}", VALUES, format=kind)) for kind in ("v1", "v2", "safetensors")]
    saver = train.Saver({"w": np.zeros(1000)}, max_to_keep=None)
    same(tk.load(tk.save("memory://shared/model", VALUES)))

    def read(own):
        for reader in readers:
            same(reader.read_many(mmap=True))
            assert reader.read("a", np.s_[::200_000]).tolist() == [0, 200_000, 400_000]

    def fill(own):
        out = np.zeros(600_000, "f4")
        tk.load_into(SlowPath("shared/v2"), {"a": out, "tied": out})
        assert out[-1] == 599_999

    def manage(own, asynchronous):
        w = np.ones(1000)
        options = {"asynchronous": asynchronous, "durable": False, "write_callbacks": [lambda: time.sleep(0.002)]}
        manager = train.CheckpointManager(train.Checkpoint(w=w), own, 1, **options)
        manager.save()
        w[:] = 0
        manager.restore_or_initialize()
        assert w.all()

    def use_tools(own):
        tk.convert("shared/v2", own + "/c.safetensors")
        tk.average(["shared/v2", own + "/c.safetensors"], own + "/mean")
        assert tk.verify(own + "/mean").ok
        assert len(tk.list_tensors(own + "/mean", statistics=True).tensors) == 3
        assert not tk.tidy(own)

    def fail(own):
        try:
            tk.load("nowhere://name:secret@bucket/é")
        except tk.UnsupportedError:
            return
        raise AssertionError("it loaded")

    return {
        "save": lambda own: same(tk.load(tk.save(own, VALUES, durable=False))),
        "read": read,
        "fill": fill,
        "saver": lambda own: saver.restore(saver.save("shared/" + own.replace("/", "-"), write_state=False)),
        "manager": lambda own: manage(own, False),
        "background": lambda own: manage(own, True),
        "tools": use_tools,
        "store": lambda own: same(tk.load("memory://shared/model", threads=3)),
        "upload": lambda own: tk.save(f"memory://{own}", {"b": VALUES["b"]}),
        "error": fail,
    }


def succeeds_in_child(call, *arguments):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        faulthandler.dump_traceback_later(30, exit=True)
        call(*arguments)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)
