"""What the entries of a state file may name, and which of them retention may delete."""

import time

import numpy as np
import pytest

import tensorkeep as tk
from managed_runs import filled, manage, numbers, on_disk
from tensorkeep import train

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


def write_state(folder, *entries, times=(), last_preserved=0):
    lines = [f'model_checkpoint_path: "{entries[-1]}"', *(f'all_model_checkpoint_paths: "{one}"' for one in entries)]
    lines += [f"all_model_checkpoint_timestamps: {one}" for one in times]
    (folder / "checkpoint").write_text("\n".join([*lines, f"last_preserved_timestamp: {last_preserved}"]))


@pytest.mark.parametrize("entry", ["ckpt-1.index", "ckpt-1.data-00000-of-00001", "ckpt-1.meta", "/old/ckpt-1.index"])
def test_an_entry_may_name_any_file_but_then_retention_leaves_it(tmp_path, entry):
    filled(tmp_path, 1)
    write_state(tmp_path, entry, times=[time.time()])
    path = str(tmp_path / "ckpt-1")
    assert (
        train.latest_checkpoint(tmp_path) == tk.open(tmp_path).path == manage(tmp_path).restore_or_initialize() == path
    )
    assert tk.verify(tmp_path).ok
    for _ in range(2):
        manage(tmp_path, 1).save()
    train.Saver({"w": np.ones(1)}, max_to_keep=1).save(tmp_path / "ckpt", 4)
    assert on_disk(tmp_path) == [1, 4]


def test_the_empty_prefix_of_keras_2_opens(tmp_path):
    import tf_keras

    model = tf_keras.Sequential([tf_keras.layers.Dense(2, input_shape=[3])])
    model.save_weights(f"{tmp_path}/")
    tk.save(tmp_path / "other", {"w": 1})
    assert 'path: "."' in (tmp_path / "checkpoint").read_text()
    for path in (tmp_path, train.latest_checkpoint(tmp_path), tmp_path / ".index"):
        assert any(np.array_equal(value, model.get_weights()[0]) for value in tk.load(path).values())
    assert tk.verify(tmp_path).ok
    assert {step.action for step in tk.tidy(tmp_path, apply=True)} == {"keep"}


@pytest.mark.parametrize("age_of_last_preserved", [None, 250, -9000])
@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("hours", [None, 0.04])
def test_the_manager_keeps_what_tensorflows_would(tf, tmp_path, has_times, age_of_last_preserved, hours):
    now = time.time()
    for folder in (tmp_path / "ours", tmp_path / "theirs"):
        for step in (1, 2, 3):
            train.Checkpoint().write(folder / f"ckpt-{step}")
        times = [now - 300, now - 200, now - 100] if has_times else []
        last_preserved = now - age_of_last_preserved if age_of_last_preserved else 0
        write_state(folder, "ckpt-1", "ckpt-2", "ckpt-3", times=times, last_preserved=last_preserved)
    ours = train.CheckpointManager(train.Checkpoint(), tmp_path / "ours", 1, hours)
    theirs = tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path / "theirs", 1, hours)
    assert numbers(ours.checkpoints) == numbers(theirs.checkpoints)
    for step in (4, 5):
        ours.save(step), theirs.save(step)
    assert on_disk(tmp_path / "ours") == on_disk(tmp_path / "theirs")


def test_a_saver_in_the_folder_does_not_take_the_managers_times(tmp_path):
    for step in (1, 2, 3):
        manage(tmp_path, 1).save(step)
        train.Saver({"w": np.ones(1)}).save(tmp_path / "other", step)
    assert on_disk(tmp_path) == [3]


@pytest.mark.parametrize("hours_per_job", [1, 4])
def test_a_savers_hourly_keeping_survives_restarts(tmp_path, hours_per_job):
    now = [1e9]
    for hour in range(1, 25):
        if (hour - 1) % hours_per_job == 0:
            saver = train.Saver({"w": np.ones(1)}, max_to_keep=2, keep_checkpoint_every_n_hours=6, clock=lambda: now[0])
        now[0] += 3600
        saver.save(tmp_path / "ckpt", hour)
    assert on_disk(tmp_path) == [7, 13, 19, 23, 24]


def test_steps_compare_as_numbers_however_they_are_padded(tmp_path):
    for step in ("9", "010", "0008"):
        tk.save(tmp_path / f"cp-{step}.ckpt", {"w": np.full(1, float(step))})
    assert tk.load(tk.average(tmp_path, tmp_path / "out/mean", last=2).path)["w"] == 9.5
    tk.tidy(tmp_path, apply=True)
    assert train.latest_checkpoint(tmp_path) == str(tmp_path / "cp-010.ckpt")
