"""CheckpointManager: its options, what it keeps, and restarts."""

import gc
import os
import time
import weakref

import numpy as np
import pytest

import tensorkeep as tk
from managed_runs import filled, flip, manage, numbers, on_disk, save, values
from tensorkeep.train import Checkpoint, CheckpointManager, Variable


def test_the_newest_stay_and_neighbours_are_left_alone(tmp_path):
    folder = tmp_path / "r[1]"
    manager = manage(folder, 2)
    assert (manager.latest_checkpoint, manager.checkpoints, folder.exists()) == (None, [], False)
    save(manager, 1)
    (folder / "ckpt-1.meta").touch()
    for number in (9, 5, 9):
        save(manager, number, checkpoint_number=number)
    assert (numbers(manager.checkpoints), on_disk(folder), int(manager.checkpoint.save_counter)) == ([5, 9], [5, 9], 4)
    assert (folder / "ckpt-1.meta").exists()

    moved = folder.rename(tmp_path / "moved")
    manager = manage(moved, 1)
    assert manager.latest_checkpoint == str(moved / "ckpt-9")
    assert manager.save() == str(moved / "ckpt-10")
    assert on_disk(moved) == [10]
    assert numbers(filled(tmp_path / "all", 5, max_to_keep=None).checkpoints) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "options",
    [
        {"max_to_keep": 0},
        {"max_to_keep": -1},
        {"keep_best": -1},
        {"checkpoint_interval": 5},
        {"checkpoint_interval": 5, "step_counter": 3},
        {"checkpoint_name": "a/b"},
        {"keep_checkpoint_every_n_hours": -1},
    ],
)
def test_contradictory_options_are_refused(tmp_path, options):
    with pytest.raises(tk.InvalidArgumentError):
        manage(tmp_path, **options)


def test_sparing_by_the_hour_carries_on_after_a_restart(tmp_path):
    paths = filled(tmp_path, 7, max_to_keep=None).checkpoints
    start = time.time() // 1 - 4 * 3600
    times = [start + 1800 * number for number in range(1, 8)]
    tk.train.update_checkpoint_state(
        tmp_path, paths[-1], paths, all_model_checkpoint_timestamps=times, last_preserved_timestamp=start
    )
    manager = manage(tmp_path, 1, keep_checkpoint_every_n_hours=1)
    manager.save()
    assert (on_disk(tmp_path), numbers(manager.checkpoints)) == ([2, 4, 6, 8], [8])


def test_the_interval_counts_from_the_last_save_or_restore(tmp_path):
    def at(step, **options):
        manager.checkpoint.step.assign(step)
        return manager.save(**options) is not None

    def make():
        checkpoint = Checkpoint(step=Variable(0))
        return CheckpointManager(checkpoint, tmp_path, 3, step_counter=checkpoint.step, checkpoint_interval=5)

    manager = make()
    assert [at(3), at(7), at(8), at(8, check_interval=False), at(9, check_interval=False)] == [1, 0, 1, 0, 1]
    manager = make()
    manager.restore_or_initialize()
    assert [at(13), at(14)] == [0, 1]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_failed_save_uses_up_nothing(tmp_path, asynchronous):
    seen, failing = [], [True]

    def callback(prefix):
        seen.append((tk.train.checkpoint_exists(prefix), tk.train.latest_checkpoint(tmp_path)))
        if failing:
            raise RuntimeError(failing.pop())

    options = {"step_counter": lambda: 1, "checkpoint_interval": 5, "write_callbacks": [callback]}
    manager = manage(tmp_path, asynchronous=asynchronous, **options)
    with pytest.raises(RuntimeError):  # noqa: PT012
        manager.save()
        manager.wait()
    assert (manager.latest_checkpoint, int(manager.checkpoint.save_counter)) == (None, 0)
    assert manager.save() == str(tmp_path / "ckpt-1")
    manager.wait()
    assert seen == [(True, None)] * 2


def test_init_fn_runs_only_where_there_is_nothing_and_keeps_nothing_alive(tmp_path):
    class Trainer:
        def __init__(self):
            self.initialized = False
            self.manager = manage(tmp_path, init_fn=self.initialize, write_callbacks=[self.initialize])

        def initialize(self):
            self.initialized = True

    first = Trainer()
    assert (first.manager.restore_or_initialize(), first.initialized) == (None, True)
    path = save(first.manager, 5)
    second = Trainer()
    assert (second.manager.restore_or_initialize(), second.initialized, values(second.manager)) == (path, False, {5})
    second.manager.restore_status.assert_consumed()
    reference = weakref.ref(first)
    del first
    gc.collect()
    assert reference() is None


def test_two_names_share_a_folder_and_a_plain_save_is_resumed(tmp_path):
    plain = Checkpoint(a=np.ones(4), b=np.ones(4), step=Variable(0)).save(tmp_path / "model")
    with pytest.warns(tk.CheckpointWarning, match="no checkpoint called"):
        assert manage(tmp_path).restore_or_initialize() == plain
    best, last = manage(tmp_path, 1, checkpoint_name="best"), manage(tmp_path, 1)
    kept = save(best, 7)
    save(last, 8), save(last, 9)
    best = manage(tmp_path, 1, checkpoint_name="best")
    assert (best.restore_or_initialize(), values(best), on_disk(tmp_path)) == (kept, {7}, [2])


@pytest.mark.parametrize("sign", [1, -1])
def test_the_best_and_the_pinned_survive_restarts_and_a_lost_state_file(tmp_path, sign):
    def restart():
        return manage(tmp_path, 1, keep_best=2, higher_is_better=sign < 0)

    for number, metric in enumerate([5, 9, 3, float("nan"), None, 5, 4, 8], 1):
        save(restart(), number, metric=metric and sign * metric, pin=number == 2)
    manager = restart()
    assert (numbers(manager.best_checkpoints), numbers(manager.pinned_checkpoints)) == ([3, 7], [2])
    assert on_disk(tmp_path) == numbers(manager.checkpoints) == [2, 3, 7, 8]
    with pytest.raises(tk.InvalidArgumentError, match="pinned"):
        manager.save(2)
    with pytest.raises(tk.NotFoundError):
        manager.pin(tmp_path / "ckpt-1")

    (tmp_path / "checkpoint").unlink()
    with pytest.warns(tk.CheckpointWarning, match="no state file"):
        manager = restart()
    manager.unpin(tmp_path / "ckpt-2")
    manager.save(metric=sign)
    assert on_disk(tmp_path) == sorted(numbers(manager.best_checkpoints)) == [3, 9]
    assert sorted(path.name for path in tmp_path.glob("*.tk-*")) == ["ckpt-3.tk-keep", "ckpt-9.tk-keep"]


def test_a_pin_from_another_process_and_damaged_notes_both_keep_a_checkpoint(tmp_path):
    trainer = manage(tmp_path, 1, keep_best=1)
    manage(tmp_path, 1).pin(trainer.save())
    trainer.save(metric=1)
    notes = tmp_path / "ckpt-2.tk-keep"
    for bit in range(8 * notes.stat().st_size):
        flip(notes, bit)
        with pytest.warns(tk.CheckpointWarning, match="counts as pinned"):
            assert numbers(manage(tmp_path, 1).pinned_checkpoints) == [1, 2]
        flip(notes, bit)
    assert on_disk(tmp_path) == [1, 2]


def test_the_iterator_yields_each_change_and_ends_at_its_timeout(tmp_path):
    manager = manage(tmp_path)
    assert list(tk.train.checkpoints_iterator(tmp_path, timeout=0)) == []
    manager.save()
    turns = iter([2, 0, 1])

    def on_timeout():
        saves = next(turns, None)
        for _ in range(saves or 0):
            manager.save()
        return saves is None

    start = time.monotonic()
    found = list(tk.train.checkpoints_iterator(tmp_path, 0.05, timeout=0, timeout_fn=on_timeout))
    assert numbers(found) == [1, 3, 4]
    assert time.monotonic() - start >= 0.1


def test_a_manager_sees_what_was_saved_since_it_was_made(tmp_path):
    old = filled(tmp_path, 1)
    new, idle = manage(tmp_path), manage(tmp_path)
    save(old, 2), save(old, 3)
    assert (numbers([new.restore_or_initialize()]), values(new)) == ([3], {3})
    Checkpoint().write(tmp_path / "ckpt-4")
    assert numbers([idle.save(), new.save()]) == [5, 6]
    assert on_disk(tmp_path) == [3, 4, 5, 6]


def test_the_best_and_the_pinned_are_hard_to_lose(tmp_path):
    manager = manage(tmp_path, 1, keep_best=1)
    manager.save(1, pin=True), manager.save(10, metric=0.1)
    for metric in (None, 0.9):
        with pytest.raises(tk.InvalidArgumentError, match="one of the best"):
            manager.save(10, metric=metric)
    with pytest.raises(tk.InvalidArgumentError, match="pinned"):
        Checkpoint().save(tmp_path / "ckpt")

    Checkpoint().save(tmp_path / "plain")
    forgetful = manage(tmp_path, 1)
    with pytest.raises(tk.InvalidArgumentError, match="keep_best"):
        forgetful.save(metric=1)
    forgetful.save(), forgetful.save()
    assert on_disk(tmp_path) == numbers(forgetful.checkpoints) == [1, 10, 12]

    tk.train.Saver({"w": np.ones(1)}, max_to_keep=1).save(tmp_path / "ckpt", 13)
    assert (on_disk(tmp_path), [path.name for path in tmp_path.glob("*.tk-keep")]) == ([1, 13], ["ckpt-1.tk-keep"])


def test_relative_folders_do_not_follow_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    manager = manage("run", 1)
    checkpoint = Checkpoint()
    checkpoint.save("plain/c", asynchronous=True, write_callbacks=[lambda: os.chdir("elsewhere")])
    checkpoint.wait()
    assert [manager.save(), manager.save(), manager.restore_or_initialize()] == ["run/ckpt-1", *["run/ckpt-2"] * 2]
    assert (os.listdir(), on_disk(tmp_path / "run")) == ([], [2])
    assert tk.train.latest_checkpoint(tmp_path / "plain") == str(tmp_path / "plain" / "c-1")
