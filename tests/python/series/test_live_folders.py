"""Pins, failures, `tidy`, `verify` and resumes beside a job that is saving."""

import concurrent.futures
import contextlib
import fcntl
import threading
import time
import warnings

import numpy as np
import pytest

import tensorkeep as tk
from managed_runs import filled, manage, numbers, on_disk, save, values
from tensorkeep import train

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


@contextlib.contextmanager
def running_job(folder):
    """Saves as fast as it can, keeping one. Whatever it raises or warns of fails the test."""
    manager, stop = filled(folder, 1, max_to_keep=1), threading.Event()

    def keep_saving():
        while not stop.is_set():
            save(manager, int(manager.checkpoint.save_counter) + 1)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        job = thread.submit(keep_saving)
        try:
            yield manager
        finally:
            stop.set()
        job.result()


def test_tidy_changes_nothing_of_a_running_job(tmp_path):
    with running_job(tmp_path) as manager:
        while int(manager.checkpoint.save_counter) < 300:
            assert {step.action for step in tk.tidy(tmp_path, apply=True, older_than_minutes=0)} <= {"keep"}
    assert len(list(tmp_path.iterdir())) == 3


def test_verify_and_a_resume_look_again_when_retention_overtakes_them(tmp_path):
    with running_job(tmp_path):
        for _ in range(100):
            assert tk.verify(tmp_path).ok
            assert train.latest_checkpoint(tmp_path)
            evaluator = manage(tmp_path)
            assert set(numbers([evaluator.restore_or_initialize()])) == values(evaluator)


def test_a_pin_that_has_returned_is_never_overtaken(tmp_path):
    # As a mark, this would lose against that of the module.
    warnings.filterwarnings("ignore", "the old checkpoint.*could not be deleted")
    pinned = set()
    with running_job(tmp_path):
        evaluator = manage(tmp_path)
        while len(pinned) < 30:
            with contextlib.suppress(tk.NotFoundError):
                evaluator.pin(path := train.latest_checkpoint(tmp_path))
                pinned.update(numbers([path]))
    assert pinned <= set(on_disk(tmp_path))


@pytest.mark.parametrize("moment", ["during the write", "before the state file"])
def test_a_pin_in_the_middle_of_a_save_holds(tmp_path, moment):
    first = filled(tmp_path, 1).latest_checkpoint
    if moment == "during the write":
        manage(tmp_path, 1, write_callbacks=[lambda: manage(tmp_path).pin(first)]).save()
    else:
        with open(tmp_path / "checkpoint.tk-lock", "w") as lock, concurrent.futures.ThreadPoolExecutor(1) as thread:
            fcntl.flock(lock, fcntl.LOCK_EX)
            saving = thread.submit(manage(tmp_path, 1).save)
            while not (tmp_path / "ckpt-1.tk-unlisted").exists():
                assert not saving.done()
            manage(tmp_path).pin(first)
            fcntl.flock(lock, fcntl.LOCK_UN)
    manager = manage(tmp_path, 1)
    manager.save()
    assert on_disk(tmp_path) == numbers(manager.checkpoints) == [1, 3]


@pytest.mark.parametrize(
    "replace",
    [
        lambda path: tk.save(path, {"w": 1}),
        lambda path: train.Saver({"w": np.ones(1)}, write_version=1).save(path, write_state=False),
        lambda path: (train.remove_checkpoint(path), train.Checkpoint().write(path)),
    ],
)
def test_a_pin_and_a_metric_go_with_their_save(tmp_path, replace):
    replace(manage(tmp_path, keep_best=1).save(metric=1, pin=True))
    manager = manage(tmp_path, keep_best=1)
    assert (manager.pinned_checkpoints, manager.best_checkpoints, list(tmp_path.glob("*.tk-keep"))) == ([], [], [])


@pytest.mark.parametrize("restarts", [False, True])
def test_a_checkpoint_that_retention_had_let_go_outlives_a_pin(tmp_path, restarts):
    filled(tmp_path, 1)
    kept_for_good = train.Checkpoint().write(tmp_path / "ckpt-0")
    manager = manage(tmp_path, 1)
    for change in ("pin", "unpin"):
        getattr(manager, change)(kept_for_good)
        manager = manage(tmp_path, 1) if restarts else manager
        manager.save()
    assert (on_disk(tmp_path), numbers(manager.checkpoints)) == ([0, 3], [3])


def test_a_pin_does_not_return_while_its_checkpoint_is_about_to_be_overwritten(tmp_path):
    manager = filled(tmp_path, 1)
    time.sleep(0.02)
    with open(tmp_path / "ckpt-1.tk-unlisted.tk-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(tk.IoError, match="may overwrite"):
            manager.pin(manager.latest_checkpoint)


def test_a_failed_deletion_is_tried_until_it_succeeds(tmp_path):
    manager = filled(tmp_path, 1, max_to_keep=1)
    with open(tmp_path / "ckpt-1.tk-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.warns(tk.CheckpointWarning, match="could not be deleted"):
            manager.save()
        for _ in range(2):
            time.sleep(0.02)
            manager.save()
    manage(tmp_path, 1).save()
    assert (on_disk(tmp_path), list(tmp_path.glob("*.tk-*"))) == ([5], [])


def test_a_failed_background_save_is_raised_before_the_next_is_due(tmp_path):
    failures = [OSError("disk")]

    def fail_once():
        if failures:
            raise failures.pop()

    options = {"step_counter": lambda: 1, "checkpoint_interval": 100, "write_callbacks": [fail_once]}
    manager = manage(tmp_path, asynchronous=True, **options)
    assert manager.save()
    deadline = time.monotonic() + 60
    with pytest.raises(OSError, match="disk"):  # noqa: PT012
        while time.monotonic() < deadline:
            assert manager.save() is None
    assert manager.save() == str(tmp_path / "ckpt-1")
    manager.wait()


def test_tidy_clears_side_files_that_have_lost_their_checkpoint(tmp_path):
    filled(tmp_path, 2)
    before = set(tmp_path.iterdir())
    for name in ["ckpt-2.tk-unlisted", "ckpt-7.tk-keep", "ckpt-8.tk-unlisted", "ckpt-8.data-00000-of-00001"]:
        (tmp_path / name).touch()
    (tmp_path / "ckpt-9.tk-unlisted.best.tk-lock").touch()
    assert {step.action for step in tk.tidy(tmp_path, apply=True)} == {"remove"}
    assert set(tmp_path.iterdir()) == before
