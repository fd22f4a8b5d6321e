"""Several series of checkpoints, or several working folders, and one state file for each folder."""

import concurrent.futures
import os

import numpy as np
import pytest

import tensorkeep as tk
from managed_runs import manage
from tensorkeep import train


def listed(folder):
    return {os.path.basename(path) for path in train.get_checkpoint_state(folder).all_model_checkpoint_paths}


def test_series_that_save_at_the_same_time_all_stay_on_record(tmp_path):
    managers = [manage(tmp_path, 1, checkpoint_name=name, durable=True) for name in "abc"]
    with concurrent.futures.ThreadPoolExecutor(len(managers)) as threads:
        for step in range(1, 20):
            list(threads.map(train.CheckpointManager.save, managers, [step] * len(managers)))
            assert listed(tmp_path) == {f"{name}-{step}" for name in "abc"}


def test_a_saver_that_keeps_everything_leaves_other_series_on_record(tmp_path):
    manage(tmp_path).save(1)
    saver = train.Saver({"w": np.zeros(1)}, max_to_keep=None)
    for step in (1, 2):
        saver.save(tmp_path / "other", step)
    assert listed(tmp_path) == {"ckpt-1", "other-2"}


def test_resuming_from_another_series_draws_a_warning(tmp_path):
    manage(tmp_path, checkpoint_name="seed0").save()
    with pytest.warns(tk.CheckpointWarning, match="seed0-1.*no checkpoint called 'seed1-N'"):
        manage(tmp_path, checkpoint_name="seed1").restore_or_initialize()


def test_a_saver_deletes_no_namesake_after_a_change_of_working_folder(tmp_path, monkeypatch):
    saver = train.Saver({"w": np.zeros(1)}, max_to_keep=1)
    bystander = tk.save(tmp_path / "second" / "m-1", {"mine": 1})
    (tmp_path / "first").mkdir()
    for step, folder in enumerate(["first", "second"], 1):
        monkeypatch.chdir(tmp_path / folder)
        saver.save("m", step)
    assert train.checkpoint_exists(bystander)
