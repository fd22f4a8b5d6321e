"""Saves with `asynchronous=True`: their values, failures, memory, exit and fork."""

import shutil
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest

import tensorkeep as tk
from managed_runs import manage, numbers, save
from tensorkeep.train import Checkpoint, Variable


def run_script(tmp_path, body):
    head = "import os, sys, time, numpy as np, tensorkeep as tk\ncheckpoint = tk.train.Checkpoint(w=np.ones(3))\n"
    return subprocess.run(
        [sys.executable, "-W", "ignore", "-c", head + textwrap.dedent(body)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_a_background_save_holds_the_values_of_its_call(tmp_path):
    gate, seen = threading.Semaphore(0), []

    def held(prefix):
        gate.acquire()
        seen.append(manager.latest_checkpoint)

    manager = manage(tmp_path, asynchronous=True, write_callbacks=[held])
    big = manager.checkpoint.big = np.arange(3_000_000.0).reshape(1000, 3000).T
    first = save(manager, 1)
    expected, manager.checkpoint.a[:], big[:] = big.copy(), 2, 0
    assert (manager.latest_checkpoint, tk.train.latest_checkpoint(tmp_path)) == (None, None)
    gate.release(2)
    manager.checkpoint.added = Variable(["later"])
    second = manager.save()
    manager.wait()
    assert (seen, manager.checkpoints) == ([None, first], [first, second])
    assert tk.train.load_object_graph(second)["added"].read().tolist() == [b"later"]
    graph = tk.train.load_object_graph(first)
    assert (graph["a"].read() == 1).all()
    assert (graph["big"].read() == expected).all()


@pytest.mark.parametrize("call", ["wait", "save", "restore_or_initialize"])
def test_a_background_failure_surfaces_once_at_the_next_call(tmp_path, call):
    manager = manage(tmp_path / "run", asynchronous=True)
    (tmp_path / "run").touch()
    manager.save()
    with pytest.raises(tk.Error):
        getattr(manager, call)()
    (tmp_path / "run").unlink()
    assert numbers([manager.save()]) == [1]
    manager.wait()


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_callback_that_waits_for_its_own_save_is_refused(tmp_path, asynchronous):
    manager = manage(tmp_path, asynchronous=asynchronous, write_callbacks=[lambda: manager.wait()])
    with pytest.raises(tk.InvalidArgumentError):  # noqa: PT012
        manager.save()
        manager.wait()


@pytest.mark.parametrize(
    "ending",
    [
        "save()",
        "save(); del checkpoint",
        "import atexit; atexit.register(save)",
        "import multiprocessing as mp; it = mp.get_context('fork').Process(target=save); it.start(); it.join()",
    ],
)
def test_exit_finishes_a_background_save(tmp_path, ending):
    save = "save = lambda: checkpoint.save('c', asynchronous=True, write_callbacks=[lambda: time.sleep(0.2)])\n"
    result = run_script(tmp_path, save + ending)
    assert (result.returncode, result.stderr) == (0, "")
    assert tk.train.latest_checkpoint(tmp_path) == str(tmp_path / "c-1")


@pytest.mark.parametrize(
    ("ending", "status"), [("", 1), ("del checkpoint", 1), ("del checkpoint; later('.')", 0), ("later('other')", 1)]
)
def test_a_failure_that_nobody_collected_surfaces_at_exit(tmp_path, ending, status):
    result = run_script(
        tmp_path,
        f"""
        later = lambda folder: tk.train.CheckpointManager(tk.train.Checkpoint(), folder, 1).save()
        checkpoint.write("c", asynchronous=True, write_callbacks=[lambda: 1 / 0])
        {ending}
        """,
    )
    assert result.returncode == status
    assert result.stderr.count("the background save of c failed") == 1
    assert "ZeroDivisionError" in result.stderr


@pytest.mark.parametrize(("ending", "status"), [("pass", 1), ("sys.exit(3)", 3), ("checkpoint.save('d')", 1)])
def test_a_child_of_multiprocessing_fails_with_its_background_save(tmp_path, ending, status):
    result = run_script(
        tmp_path,
        f"""
        import multiprocessing

        def train():
            print("buffered")
            checkpoint.write("c", asynchronous=True, write_callbacks=[lambda: 1 / 0])
            {ending}

        child = multiprocessing.get_context("fork").Process(target=train)
        child.start()
        child.join()
        print(child.exitcode)
        """,
    )
    assert (result.returncode, result.stdout.split()) == (0, ["buffered", str(status)])
    assert "ZeroDivisionError" in result.stderr


def test_a_child_forked_in_mid_save_neither_waits_for_it_nor_disturbs_it(tmp_path):
    result = run_script(
        tmp_path,
        """
        import threading
        gate = threading.Event()
        held = [lambda: gate.wait()]
        manager = tk.train.CheckpointManager(checkpoint, "run", 1, asynchronous=True, write_callbacks=held)
        manager.save()
        if (child := os.fork()) == 0:
            manager.wait()
            checkpoint.w[:] = 2
            checkpoint.write("child", asynchronous=True)
            sys.exit(manager.latest_checkpoint)
        assert os.waitpid(child, 0)[1] == 0
        gate.set()
        """,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert [tk.train.load_object_graph(tmp_path / name)["w"].read()[0] for name in ("run", "child")] == [1, 2]


def test_background_saves_take_one_copy_of_memory(tmp_path):
    result = run_script(
        tmp_path,
        """
        peak = lambda: int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) * 1024
        checkpoint.w = np.ones(2**24)
        before = peak()
        for _ in range(3):
            checkpoint.write("c", asynchronous=True, durable=False)
        checkpoint.wait()
        print((peak() - before) / checkpoint.w.nbytes)
        """,
    )
    shutil.rmtree(tmp_path)
    assert 0.9 < float(result.stdout) < 1.4


def test_a_read_waits_for_another_checkpoints_background_save(tmp_path):
    writer, w = Checkpoint(w=np.ones(1)), np.zeros(1)
    writer.save(tmp_path / "c", asynchronous=True, write_callbacks=[lambda: time.sleep(0.1)])
    Checkpoint(w=w).restore(tmp_path).assert_consumed()
    assert w == 1
