"""`tidy` removes what dead saves left and nothing else, and leaves a state file that TensorFlow follows."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk

HEX = "0123456789abcdef"
TENSORFLOW_LEFTOVERS = [
    "ckpt-12.data-00000-of-00001.tempstate123",
    "ckpt-12.index.tempstate456",
    f"checkpoint.tmp{HEX * 2}",
    "ckpt-13_temp/part-00000-of-00001.data-00000-of-00001.tempstate7",
    f"ckpt-14_temp_{HEX * 2}/part-00000-of-00001.index",
    "ckpt-9.data-00003-of-00004",
]
BYSTANDERS = [
    "events.out.tfevents.1",
    "notes.tmp",
    "ckpt-10.meta",
    "ckpt-10.tk-keep",
    "download.data-00000-of-00001",
    "old-00001-of-00002",
    "hub-00001-of-00002.safetensors",
    "spark_temp/part-00000",
    "nested/ckpt-1.index.tempstate1",
]


def snapshot(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def plant(folder, names, *, old):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"12345")
        if old:
            os.utime(folder / name, (1e9, 1e9))


@pytest.fixture
def run(fixtures, tmp_path):
    """A folder in which TensorFlow's manager keeps ckpt-9, ckpt-10 and ckpt-11."""
    return shutil.copytree(fixtures / "tf2.19-v2-manager", tmp_path / "run", copy_function=shutil.copyfile)


def test_leftovers_are_shown_and_then_removed(command, run):
    plant(run, BYSTANDERS, old=True)
    clean = snapshot(run)
    plant(run, [*TENSORFLOW_LEFTOVERS, f"ckpt-15.index.tk-tmp-{HEX}"], old=True)
    plant(run, ["ckpt-16.tk-lock", "ckpt-16.data-00000-of-00001", "v1.tk-lock", "v1-00000-of-00002"], old=False)
    plant(run, ["download_temp.tk-lock", "download_temp.data-00000-of-00001"], old=False)
    littered = snapshot(run)
    shown = command("tidy", run)
    assert (shown.returncode, snapshot(run)) == (0, littered)
    removed = {line.split()[1] for line in shown.stdout.splitlines() if line.startswith("remove")}
    assert removed == {str(run / name) for name in littered.keys() - clean.keys()}
    assert "unfinished download" in shown.stdout
    assert "Made 15 changes" in command("tidy", run, "--apply").stdout
    assert snapshot(run) == clean
    assert command("tidy", run).stdout.endswith("Nothing to tidy.\n")


def test_files_with_no_lock_are_spared_while_they_are_fresh(command, run):
    clean = snapshot(run)
    plant(run, TENSORFLOW_LEFTOVERS, old=False)
    littered = snapshot(run)
    assert {step.action for step in tk.tidy(run, apply=True)} == {"keep"}
    assert snapshot(run) == littered
    command("tidy", run, "--apply", "--older-than", "0")
    assert snapshot(run) == clean


def test_a_save_that_holds_its_lock_is_spared_however_old(run):
    plant(run, ["ckpt-1.tk-lock", "ckpt-1.data-00000-of-00001", f"ckpt-1.index.tk-tmp-{HEX}"], old=True)
    (run / "checkpoint").write_text("")
    running = snapshot(run)
    plant(run, ["ckpt-12.tk-lock", "ckpt-12.data-00000-of-00001"], old=True)
    with open(run / "ckpt-1.tk-lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert tk.tidy(run) == tk.tidy(run, apply=True, older_than_minutes=0)
    assert snapshot(run) == running


@pytest.mark.parametrize(
    ("name", "options"),
    [("ckpt-11", ""), ("ckpt-12", ""), ("new", "format='v1', shards=2"), ("m.safetensors", "shards=2")],
)
def test_a_real_save_is_spared_while_it_lives_and_cleared_once_killed(run, name, options):
    clean = snapshot(run)
    script = f"""import numpy, tensorkeep
big = numpy.broadcast_to(numpy.float32(1), (2**28,))
tensorkeep.save({str(run / name)!r}, {{"a": numpy.ones(2), "b": big}}, {options})"""
    with subprocess.Popen([sys.executable, "-c", script]) as save:
        try:
            while len(os.listdir(run)) < len(clean) + 2:
                assert save.poll() is None
            save.send_signal(signal.SIGSTOP)
            os.waitpid(save.pid, os.WUNTRACED)
            during = sorted(os.listdir(run))
            assert [step.action for step in tk.tidy(run, apply=True, older_than_minutes=0)] == ["keep"]
            assert sorted(os.listdir(run)) == during
        finally:
            save.kill()
    tk.tidy(run, apply=True)
    assert snapshot(run) == clean


@pytest.mark.parametrize("damage", ["ckpt-9.index", "ckpt-9.data-00000-of-00001"])
def test_other_data_stays_beside_a_checkpoint_that_is_not_whole(run, damage):
    plant(run, ["ckpt-9.data-00000-of-00002", "ckpt-9.tk-lock"], old=True)
    (run / damage).write_bytes(b"") if damage.endswith("index") else (run / damage).unlink()
    tk.tidy(run, apply=True)
    assert (run / "ckpt-9.data-00000-of-00002").exists()


def state_of(*paths):
    lines = [f'model_checkpoint_path: "{paths[-1]}"', *(f'all_model_checkpoint_paths: "{path}"' for path in paths)]
    return "\n".join(lines).encode()


@pytest.mark.parametrize(
    ("state", "listed"),
    [
        (state_of("ckpt-8", "ckpt-9", "ckpt-10", "ckpt-12"), [9, 10]),
        (state_of("/old/place/ckpt-11", "/old/place/ckpt-9"), [11, 9]),
        (state_of("C:\\\\run\\\\ckpt-10"), [10]),
        (b"\xef\xbb\xbf" + state_of("ckpt-10"), [10]),
        (state_of("ckpt-10", "ckpt-11")[:-3], [10, 11]),
        (state_of(r"D:\train\run\ckpt-10"), [10]),
        (state_of("renamed"), [11]),
        (b"", [11]),
        (None, [11]),
    ],
)
def test_tensorflow_follows_the_repaired_state_file(tf, run, state, listed):
    (run / "checkpoint").unlink() if state is None else (run / "checkpoint").write_bytes(state)
    before = snapshot(run)
    unlisted = [("keep", f"{run}/ckpt-{step}") for step in (9, 10, 11) if step not in listed]
    assert [(step.action, step.path) for step in tk.tidy(run)] == [*unlisted, ("rewrite", f"{run}/checkpoint")]
    assert snapshot(run) == before
    tk.tidy(run, apply=True)
    assert tf.train.latest_checkpoint(run) == f"{run}/ckpt-{listed[-1]}"
    assert tf.train.get_checkpoint_state(run).all_model_checkpoint_paths == [f"{run}/ckpt-{step}" for step in listed]
    assert [(step.action, step.path) for step in tk.tidy(run)] == unlisted


def test_times_stay_with_their_checkpoints(tf, run):
    before = tf.train.get_checkpoint_state(run)
    tk.train.remove_checkpoint(run / "ckpt-10")
    tk.tidy(run, apply=True)
    after = tf.train.get_checkpoint_state(run)
    assert after.all_model_checkpoint_timestamps == before.all_model_checkpoint_timestamps[::2]
    assert after.last_preserved_timestamp == before.last_preserved_timestamp


def test_a_state_file_that_works_is_left_alone_and_none_is_invented(run, tmp_path):
    elsewhere = tk.save(tmp_path / "other" / "model", {"w": np.ones(2)})
    (run / "checkpoint").write_bytes(state_of("s3://bucket/base", elsewhere, "./ckpt-9", "ckpt-11", f"{run}/ckpt-10"))
    assert tk.tidy(run) == tk.tidy(Path(elsewhere).parent) == []


def test_only_a_folder_can_be_tidied(command, run):
    assert command("tidy", run / "ckpt-9").returncode == 1
    assert command("tidy", run, "--older-than=-1").returncode == 2
