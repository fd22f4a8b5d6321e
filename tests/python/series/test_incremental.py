"""A CheckpointManager that writes only what changed."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import tensorkeep as tk
from managed_runs import on_disk
from shared_files import damage_in_place, identities, largest_file, new_bytes
from tensorkeep.train import Checkpoint, CheckpointManager

pytestmark = pytest.mark.filterwarnings("error")

FROZEN = np.random.default_rng(0).random(100_000, dtype=np.float32)
HEAD_BYTES = 4000


def manage(folder, max_to_keep=3, **options):
    checkpoint = Checkpoint(frozen=FROZEN.copy(), head=np.zeros(HEAD_BYTES // 4, np.float32))
    return CheckpointManager(checkpoint, folder, max_to_keep, **{"durable": False, "incremental": True} | options)


class Run:
    """Saves one step after another, and notes which were written in full."""

    def __init__(self, folder, *arguments, **options):
        self.folder, self.step, self.full = folder, 0, []
        self.restart = lambda: setattr(self, "manager", manage(folder, *arguments, **options))
        self.restart()

    def save(self, count=1, **options):
        for _ in range(count):
            self.step += 1
            self.manager.checkpoint.head[:] = self.step
            path = self.manager.save(self.step, **options)
            self.manager.wait()
            if largest_file(path).stat().st_mode & 0o200:
                self.full.append(self.step)
            newest = [identities(self.folder / f"ckpt-{step}") for step in on_disk(self.folder)[-2:]]
            assert len(newest) == 1 or not newest[0] & newest[1]
            assert tk.verify(path)
        return path


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(("kept", "full"), [(1, [1]), (2, [1, 2]), (3, [1, 2]), (None, [1, 2])])
def test_only_the_first_saves_are_full_and_the_newest_two_share_nothing(tmp_path, kept, full, asynchronous):
    run = Run(tmp_path, kept, asynchronous=asynchronous)
    run.save(8)
    assert run.full == full
    assert on_disk(tmp_path) == list(range(1, 9))[-(kept or 8) :]


def test_ten_checkpoints_take_little_more_than_two(tmp_path):
    run = Run(tmp_path, 10)
    path = run.save(14)
    assert new_bytes(path, tmp_path / "ckpt-12") == HEAD_BYTES + 8
    on_the_disk = sum({file.stat().st_ino: file.stat().st_size for file in tmp_path.iterdir()}.values())
    assert on_the_disk < 2.2 * (FROZEN.nbytes + HEAD_BYTES)


def test_a_restart_goes_on_where_the_run_was_even_a_plain_one(tmp_path):
    run = Run(tmp_path, incremental=False)
    run.save(2)
    for resumes in (True, False, True, True):
        run.manager = manage(tmp_path)
        if resumes:
            run.manager.checkpoint.frozen[:] = 0
            run.manager.restore_or_initialize(strict=True)
            assert run.manager.checkpoint.head[0] == run.step
        run.save()
    assert run.full == [1, 2]


@pytest.mark.parametrize("kept", [1, 2, 5])
@pytest.mark.parametrize("pinned", [-1, 0])
def test_after_a_pin_no_save_reuses_its_files_and_one_save_is_full(tmp_path, command, kept, pinned):
    run = Run(tmp_path, kept)
    run.save(6)
    pin = run.manager.checkpoints[pinned]
    command("pin", pin, check=True)
    for _ in range(6):
        assert not identities(run.save()) & identities(pin)
    assert len([step for step in run.full if step > 6]) == 1


@pytest.mark.parametrize("kept", [1, 2])
def test_the_best_stay_whole_and_apart_from_the_newest(tmp_path, kept):
    run = Run(tmp_path, kept, keep_best=1)
    for metric in (5, 4, 3, 2, 6, 6, 6, 6, 1, 6, 6, 6):
        run.save(metric=metric)
    assert run.manager.best_checkpoints == [str(tmp_path / "ckpt-9")]
    assert all(map(tk.verify, run.manager.checkpoints))
    assert run.full == ([1, 5, 10] if kept == 1 else [1, 2])


def test_one_kept_by_the_hour_shares_nothing_with_the_next(tmp_path):
    Run(tmp_path, 1, keep_checkpoint_every_n_hours=1e-9).save(3)
    assert on_disk(tmp_path) == [1, 2, 3]


def test_saving_the_newest_step_again_keeps_it_apart_from_the_one_before(tmp_path):
    run = Run(tmp_path)
    run.save(5)
    run.step -= 1
    run.save(3)
    assert run.full == [1, 2]


def test_a_bad_sector_costs_one_step_and_the_run_heals(tmp_path):
    run = Run(tmp_path, 4)
    damage_in_place(largest_file(run.save(7)), 5000, keep_time=True)
    run.restart()
    with pytest.warns(match="ckpt-7 cannot be read"):
        assert run.manager.restore_or_initialize() == str(tmp_path / "ckpt-6")
    run.save(4)
    assert run.full == [1, 2, 8]


def test_damage_is_remembered_after_its_checkpoint_is_saved_again(tmp_path):
    run = Run(tmp_path, 4)
    damage_in_place(largest_file(run.save(7)), 5000, keep_time=True)
    with pytest.warns(match="ckpt-7 cannot be read"):
        run.manager.restore_or_initialize()
    run.step = 6
    run.save()
    # The pin leaves only ckpt-5 to build on, which has the damaged file.
    run.manager.pin(tmp_path / "ckpt-6")
    run.save()
    assert run.full == [1, 2, 7, 8]


def test_a_best_checkpoint_that_shares_the_damage_gives_way_to_a_whole_one(tmp_path):
    run = Run(tmp_path, 2, keep_best=1)
    for metric in (0.9, 0.8, 0.7, 0.1, 0.6, 0.5):
        newest = run.save(metric=metric)
    assert identities(newest) & identities(tmp_path / "ckpt-4")
    damage_in_place(largest_file(newest), 5000, keep_time=True)
    with pytest.warns(match="ckpt-6 cannot be read"), pytest.warns(match="ckpt-4 no longer counts among the best"):
        run.manager.restore_or_initialize()
    run.save(metric=0.2)
    run.restart()
    run.save(3, metric=0.6)
    assert run.manager.best_checkpoints == [str(tmp_path / "ckpt-7")]


def test_a_new_process_verifies_the_files_that_its_resume_did_not_read(tmp_path):
    Run(tmp_path, 4).save(6)
    damage_in_place(largest_file(tmp_path / "ckpt-5"), 5000, keep_time=True)
    restart = f"""
import numpy as np, tensorkeep as tk
state = tk.train.Checkpoint(frozen=np.zeros({FROZEN.size}, np.float32), head=np.zeros({HEAD_BYTES // 4}, np.float32))
manager = tk.train.CheckpointManager(state, {str(tmp_path)!r}, 4, incremental=True, durable=False)
manager.restore_or_initialize()
manager.save(7)
"""
    done = subprocess.run([sys.executable, "-c", restart], capture_output=True, text=True, check=True)
    assert "ckpt-7 gets a new file" in done.stderr
    assert tk.verify(tmp_path / "ckpt-7")


def test_a_manager_refuses_what_it_decides_itself(tmp_path):
    with pytest.raises(tk.InvalidArgumentError, match="chooses the base"):
        manage(tmp_path, base=tmp_path / "other")
    with pytest.raises(tk.InvalidArgumentError, match="shards cannot be chosen"):
        manage(tmp_path, shard_of=lambda key, size: 0)


def test_tensorflows_manager_resumes_the_run_and_deletes_its_checkpoints_one_by_one(tf, tmp_path):
    Run(tmp_path, 5).save(7)
    theirs = tf.train.Checkpoint(frozen=tf.Variable(np.zeros_like(FROZEN)), head=tf.Variable(tf.zeros(HEAD_BYTES // 4)))
    manager = tf.train.CheckpointManager(theirs, str(tmp_path), 5)
    assert manager.restore_or_initialize() == str(tmp_path / "ckpt-7")
    for step in itertools.takewhile(lambda _: on_disk(tmp_path)[0] <= 7, itertools.count(8)):
        for kept in range(on_disk(tmp_path)[0], 8):
            theirs.frozen.assign(np.zeros_like(FROZEN))
            theirs.restore(str(tmp_path / f"ckpt-{kept}")).assert_consumed()
            np.testing.assert_array_equal(theirs.frozen, FROZEN)
            assert theirs.head[0] == kept
        manager.save(step)
    assert {file.name.split(".")[0] for file in tmp_path.iterdir()} == {
        "checkpoint",
        *(f"ckpt-{n}" for n in range(8, 13)),
    }
