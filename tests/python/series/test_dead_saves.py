"""What the next save of a Saver or a manager takes for a dead one's, and what it must leave alone.

tests/reliability kills saves at every step. Here they stop at the one where the most is at stake: the checkpoint is
whole, and the state file does not name it yet.
"""

import fcntl
import os
import subprocess
import sys
import time

import ml_dtypes
import numpy as np
import pytest

import tensorkeep as tk
from managed_runs import filled, flip, manage, numbers, on_disk
from tensorkeep import train

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


def fail_before_the_state_file(folder, number):
    with pytest.raises(ZeroDivisionError):
        manage(folder, write_callbacks=[lambda: 1 / 0]).save(number)
    assert number in on_disk(folder)


def kill_before_the_state_file(folder, step, **options):
    script = f"""
import os, numpy, tensorkeep
clock = lambda: os._exit(9) if saving else 0
saving = False
saver = tensorkeep.train.Saver({{"w": numpy.ones(1)}}, clock=clock, **{options})
saving = True
saver.save({str(folder / "m")!r}, {step}, write_meta_graph=True)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 9


def test_an_unlisted_checkpoint_goes_once_the_next_is_on_record(tmp_path):
    filled(tmp_path, 1)
    fail_before_the_state_file(tmp_path, 2)
    seen = []
    manage(tmp_path, write_callbacks=[lambda: seen.extend(on_disk(tmp_path))]).save()
    assert (seen, on_disk(tmp_path), list(tmp_path.glob("*.tk-*"))) == ([1, 2, 3], [1, 3], [])


@pytest.mark.parametrize("step", [2, 3])
def test_a_killed_sharded_v1_save_blocks_no_step_and_leaves_nothing(tmp_path, step):
    options = {"write_version": 1, "sharded": True}
    train.Saver({"w": np.zeros(1)}, **options).save(tmp_path / "m", 1)
    kill_before_the_state_file(tmp_path, 2, **options)
    assert train.checkpoint_exists(tmp_path / "m-2-?????-of-00001")
    saver = train.Saver({"w": np.full(1, 7.0)}, **options)
    saver.save(tmp_path / "m", step)
    assert set(os.listdir(tmp_path)) == {"checkpoint", "m-1-00000-of-00001", f"m-{step}-00000-of-00001"}
    assert tk.load(tmp_path)["w"] == 7
    with pytest.raises(tk.UnsupportedError, match="cannot be overwritten"):
        saver.save(tmp_path / "m", step)


def test_a_save_with_another_state_file_leaves_it_alone(tmp_path):
    fail_before_the_state_file(tmp_path, 1)
    train.Saver({"w": np.zeros(1)}).save(tmp_path / "ckpt", 2, latest_filename="best")
    assert on_disk(tmp_path) == [1, 2]


def test_a_save_that_is_still_running_is_not_taken_for_dead(tmp_path):
    def save_another():
        manage(tmp_path).save(3)
        with pytest.raises(tk.IoError, match="another save"):
            manage(tmp_path).save(2)

    filled(tmp_path, 1)
    manage(tmp_path, write_callbacks=[save_another]).save(2)
    assert on_disk(tmp_path) == [1, 2, 3]


def test_a_checkpoint_that_was_there_before_the_dead_save_stays(tmp_path):
    filled(tmp_path, 1)
    tk.save(tmp_path / "ckpt-2", {"mine": 1})
    fail_before_the_state_file(tmp_path, 2)
    manage(tmp_path, 1).save()
    assert on_disk(tmp_path) == [2, 3]


def pin(folder):
    manage(folder).pin(folder / "ckpt-2")


def write_again(folder):
    train.Checkpoint().write(folder / "ckpt-2")


def write_again_with_a_saver(folder):
    train.Saver({"w": np.zeros(1)}).save(folder / "ckpt", 2, write_state=False)


def go_on_without_marks(folder):
    """As TensorFlow's manager does when it saves twice and spares the first."""
    for number in (2, 3):
        tk.save(folder / f"ckpt-{number}", {"w": 1})
        os.utime(folder / f"ckpt-{number}.index", (time.time() + number,) * 2)
    train.update_checkpoint_state(folder, folder / "ckpt-3")


def write_again_without_objects(folder):
    tk.save(folder / "ckpt-2", {"w": 1})


def lose_its_data(folder):
    (folder / "ckpt-2.data-00000-of-00001").unlink()


@pytest.mark.parametrize(
    "event",
    [pin, write_again, write_again_without_objects, write_again_with_a_saver, go_on_without_marks, lose_its_data],
)
def test_it_stays_if_it_has_since_become_somebody_elses_concern(tmp_path, event):
    filled(tmp_path, 1)
    fail_before_the_state_file(tmp_path, 2)
    event(tmp_path)
    for number in (8, 9):
        manage(tmp_path, 1).save(number)
    assert 2 in on_disk(tmp_path)
    assert not list(tmp_path.glob("*.tk-unlisted*"))


def test_it_stays_if_it_was_found_damaged(tmp_path):
    tk.train.Checkpoint(a=np.ones(4), b=np.ones(4), step=train.Variable(0)).write(tmp_path / "ckpt-1")
    train.update_checkpoint_state(tmp_path, tmp_path / "ckpt-0")
    fail_before_the_state_file(tmp_path, 2)
    flip(tmp_path / "ckpt-2.data-00000-of-00001", 0)
    manager = manage(tmp_path)
    with pytest.warns(tk.CheckpointWarning):
        assert numbers([manager.restore_or_initialize()]) == [1]
    manager.save(), manager.save()
    assert on_disk(tmp_path) == [1, 2, 3, 4]


def test_a_save_that_fails_before_it_has_a_checkpoint_leaves_the_folder_as_it_was(tmp_path):
    (tmp_path / "m-2.meta").write_text("mine")
    saver = train.Saver({"w": np.zeros(1, ml_dtypes.bfloat16)}, write_version=1)
    for step in (1, 2):
        with pytest.raises(tk.UnsupportedError):
            saver.save(tmp_path / "m", step)
    assert os.listdir(tmp_path) == ["m-2.meta"]


def kill_a_manager_before_the_state_file(folder, step, **request):
    """The state file's lock holds it up, once it has written its notes."""
    script = f"""
import sys; sys.path[:0] = {sys.path}
from managed_runs import manage
manage({str(folder)!r}, keep_best=1).save({step}, **{request})
"""
    with open(folder / "checkpoint.tk-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with subprocess.Popen([sys.executable, "-c", script]) as process:
            while not (folder / f"ckpt-{step}.tk-keep").exists():
                assert process.poll() is None
                time.sleep(0.01)
            process.kill()


@pytest.mark.parametrize("steps", [[200], [150, 200]])
@pytest.mark.parametrize("request_", [{"pin": True}, {"metric": 0.1}])
def test_the_pin_or_metric_of_a_killed_save_does_not_block_its_step(tmp_path, request_, steps):
    manage(tmp_path, keep_best=1).save(100, metric=0.5)
    kill_a_manager_before_the_state_file(tmp_path, 200, **request_)
    manager = manage(tmp_path, keep_best=1)
    assert numbers([manager.restore_or_initialize()]) == [100]
    for step in steps:
        manager.save(step, metric=0.4)
    assert numbers(manager.checkpoints) == on_disk(tmp_path) == [100, *steps]


def test_it_stays_if_the_run_resumed_from_it(tmp_path):
    filled(tmp_path, 1)
    fail_before_the_state_file(tmp_path, 2)
    flip(tmp_path / "ckpt-1.data-00000-of-00001", 0)
    manager = manage(tmp_path)
    with pytest.warns(tk.CheckpointWarning):
        assert numbers([manager.restore_or_initialize()]) == [2]
    manager.save()
    assert (numbers(manager.checkpoints), on_disk(tmp_path)) == ([2, 3], [1, 2, 3])


def test_a_marked_checkpoint_stays_where_no_state_file_can_speak_for_it(tmp_path):
    kill_before_the_state_file(tmp_path, 2)
    train.Saver({"w": np.zeros(1)}, max_to_keep=1).save(tmp_path / "m", 3)
    assert train.checkpoint_exists(tmp_path / "m-2")


def test_a_copy_of_the_folder_can_repeat_a_killed_sharded_v1_step(tmp_path):
    options = {"write_version": 1, "sharded": True}
    train.Saver({"w": np.zeros(1)}, **options).save(tmp_path / "m", 1)
    kill_before_the_state_file(tmp_path, 2, **options)
    os.utime(tmp_path / "m-1-00000-of-00001", (time.time() + 9,) * 2)
    train.Saver({"w": np.full(1, 7.0)}, **options).save(tmp_path / "m", 2)
    assert tk.load(tmp_path)["w"] == 7


def test_a_checkpoint_put_back_from_a_backup_stays_though_it_has_a_metric(tmp_path):
    manager = manage(tmp_path, 1, keep_best=1)
    manager.save(1, metric=0.9)
    backup = {path: path.read_bytes() for path in tmp_path.glob("ckpt-1.*")}
    manager.save(2, metric=0.5)
    assert on_disk(tmp_path) == [2]
    for path, contents in backup.items():
        path.write_bytes(contents)
    manage(tmp_path, 1, keep_best=1).save(3, metric=0.4)
    assert on_disk(tmp_path) == [1, 3]
