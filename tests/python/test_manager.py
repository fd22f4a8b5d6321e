"""CheckpointManager: retention, restarts, recovery from damage, and background saves."""

import gc
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
import warnings
import weakref

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep.train import Checkpoint, CheckpointManager, Variable


def manage(folder, max_to_keep=3, **options):
    checkpoint = Checkpoint(a=np.zeros(4), b=np.zeros(4), step=Variable(0))
    return CheckpointManager(checkpoint, folder, max_to_keep, **{"durable": False} | options)


def save(manager, value, **options):
    manager.checkpoint.a[:] = manager.checkpoint.b[:] = value
    return manager.save(**options)


def filled(folder, count=3, **options):
    manager = manage(folder, **options)
    for value in range(1, count + 1):
        save(manager, value)
    return manager


def values(manager):
    return {*manager.checkpoint.a, *manager.checkpoint.b}


def numbers(paths):
    return [int(str(path).removesuffix(".index").rpartition("-")[2]) for path in paths]


def on_disk(folder):
    return sorted(numbers(folder.glob("ckpt-*.index")))


def replace(path, contents):
    """Many times faster than writing over the file, which some file systems follow with a flush."""
    path.unlink(missing_ok=True)
    path.write_bytes(contents)


def flip(path, bit):
    contents = bytearray(path.read_bytes())
    contents[bit // 8] ^= 1 << bit % 8
    replace(path, contents)


def run_script(tmp_path, body):
    head = "import os, sys, time, numpy as np, tensorkeep as tk\ncheckpoint = tk.train.Checkpoint(w=np.ones(3))\n"
    return subprocess.run(
        [sys.executable, "-W", "ignore", "-c", head + textwrap.dedent(body)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )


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


@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
def test_any_damage_to_the_newest_gives_all_of_one_checkpoint(tmp_path, suffix):
    filled(tmp_path)
    file = tmp_path / f"ckpt-3.{suffix}"
    whole = file.read_bytes()
    edits = [lambda at=at: flip(file, 8 * at + at % 8) for at in range(len(whole))]
    edits += [lambda at=at: replace(file, whole[:at]) for at in range(len(whole))] + [file.unlink]
    harmless = 0
    for edit in edits:
        edit()
        manager = manage(tmp_path)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            (number,) = numbers([manager.restore_or_initialize()])
        assert values(manager) == {number}
        assert (number, ["ckpt-3" in str(warning.message) for warning in caught]) in [(3, []), (2, [True])]
        harmless += number == 3
        replace(file, whole)
    # An index has an empty block and some padding that are never read.
    assert harmless <= (13 + 40 if suffix == "index" else 0)


def test_damage_in_a_value_that_is_deferred_counts_too(tmp_path):
    filled(tmp_path)
    flip(tmp_path / "ckpt-3.data-00000-of-00001", 8 * 40)
    manager = CheckpointManager(Checkpoint(a=np.zeros(4)), tmp_path, 3)
    with pytest.warns(tk.CheckpointWarning, match="ckpt-3"):
        assert numbers([manager.restore_or_initialize()]) == [2]
    manager.restore_status.expect_partial()


def test_a_damaged_checkpoint_is_not_counted_as_kept_nor_overwritten(tmp_path):
    filled(tmp_path, max_to_keep=2)
    flip(tmp_path / "ckpt-3.data-00000-of-00001", 0)
    manager = manage(tmp_path, 2)
    with pytest.warns(tk.CheckpointWarning):
        manager.restore_or_initialize()
    assert numbers([manager.latest_checkpoint, manager.save()]) == [2, 4]
    assert (numbers(manager.checkpoints), on_disk(tmp_path)) == ([2, 4], [2, 3, 4])


@pytest.mark.filterwarnings("ignore::tensorkeep.CheckpointWarning")
@pytest.mark.parametrize("as_tensorflow_writes_it", [False, True])
def test_no_flipped_bit_or_cut_in_the_state_file_loses_the_newest(tmp_path, as_tensorflow_writes_it):
    filled(tmp_path, max_to_keep=2)
    file = tmp_path / "checkpoint"
    whole = file.read_bytes().partition(b"#")[0] if as_tensorflow_writes_it else file.read_bytes()
    edits = [lambda bit=bit: flip(file, bit) for bit in range(8 * len(whole))]
    for edit in edits + [lambda at=at: replace(file, whole[:at]) for at in range(len(whole))]:
        replace(file, whole)
        edit()
        manager = manage(tmp_path, 2)
        assert (manager.restore_or_initialize(), values(manager)) == (str(tmp_path / "ckpt-3"), {3}), file.read_bytes()


def test_recovery_from_the_folder_repairs_the_state_file_and_deletes_nothing_spared(tmp_path):
    filled(tmp_path, 11, max_to_keep=None)
    (tmp_path / "checkpoint").write_bytes(b"\0" * 50)
    with pytest.warns(tk.CheckpointWarning, match="going by the folder"):
        manager = manage(tmp_path, 2)
    manager.save()
    assert on_disk(tmp_path) == [*range(1, 10), 11, 12]
    assert numbers(tk.train.get_checkpoint_state(tmp_path).all_model_checkpoint_paths) == [11, 12]


@pytest.mark.filterwarnings("ignore::tensorkeep.CheckpointWarning")
def test_it_never_starts_afresh_beside_what_it_cannot_read(tmp_path):
    def refuses(error):
        manager = manage(tmp_path, init_fn=lambda: pytest.fail("started afresh"))
        with pytest.raises(error):
            manager.restore_or_initialize()
        assert values(manager) == {0}

    filled(tmp_path)
    state = (tmp_path / "checkpoint").read_bytes()
    for data in tmp_path.glob("*.data*"):
        flip(data, 8 * 40)
    refuses(tk.CorruptError)
    (tmp_path / "checkpoint").unlink()
    refuses(tk.CorruptError)
    for file in tmp_path.iterdir():
        file.unlink()
    (tmp_path / "checkpoint").write_bytes(state)
    refuses(tk.NotFoundError)
    (tmp_path / "checkpoint").write_bytes(b"")
    refuses(tk.CorruptError)


def test_a_changed_model_is_an_error_and_no_reason_to_go_back(tmp_path):
    filled(tmp_path)
    with pytest.raises(tk.MismatchError, match="ckpt-3"):
        CheckpointManager(Checkpoint(a=np.zeros(5)), tmp_path, 3).restore_or_initialize()


def test_the_next_save_clears_what_a_dead_one_left(tmp_path):
    filled(tmp_path, 1)
    before = set(os.listdir(tmp_path))
    for name in ("tk-lock", "data-00000-of-00001", "index.tk-tmp-0123456789abcdef", "tk-keep"):
        (tmp_path / f"ckpt-70.{name}").touch()
    (tmp_path / "ckpt-71.tk-keep.tk-tmp-0123456789abcdef").touch()
    manager = manage(tmp_path)
    assert numbers([manager.restore_or_initialize()]) == [1]
    manager.save(80)
    assert set(os.listdir(tmp_path)) - before == {"ckpt-80.index", "ckpt-80.data-00000-of-00001"}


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


def test_a_resume_that_matches_nothing_is_refused_and_a_partial_one_warns(tmp_path):
    filled(tmp_path, 1)
    with pytest.raises(tk.MismatchError, match="renamed"):
        CheckpointManager(Checkpoint(net=np.zeros(4)), tmp_path, 1).restore_or_initialize()
    manager = CheckpointManager(Checkpoint(a=np.zeros(4), new=np.zeros(1)), tmp_path, None)
    with pytest.warns(tk.CheckpointWarning, match="nothing for 1 value .'new/"):
        manager.restore_or_initialize()
    manager.restore_status.expect_partial()

    manager = CheckpointManager(Checkpoint(), tmp_path, None)
    manager.restore_or_initialize()
    manager.checkpoint.a, manager.checkpoint.step = np.zeros(4), Variable(0)
    with pytest.warns(tk.CheckpointWarning, match="no object took 1 value .'b/"):
        manager.save()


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


def test_a_prefix_for_a_folder_and_data_without_an_index_are_no_fresh_start(tmp_path):
    with pytest.raises(tk.InvalidArgumentError, match="is a checkpoint"):
        manage(filled(tmp_path, 2).latest_checkpoint)
    for name in ("checkpoint", "ckpt-1.index", "ckpt-2.index"):
        (tmp_path / name).unlink()
    with pytest.raises(tk.NotFoundError):
        manage(tmp_path).restore_or_initialize()
    (tmp_path / "ckpt-2.tk-lock").touch()
    with pytest.warns(tk.CheckpointWarning, match="ckpt-1 has data but no index"):
        assert manage(tmp_path).restore_or_initialize() is None
    (tmp_path / "ckpt-1.tk-lock").touch()
    assert manage(tmp_path).restore_or_initialize() is None


def test_a_read_waits_for_another_checkpoints_background_save(tmp_path):
    writer, w = Checkpoint(w=np.ones(1)), np.zeros(1)
    writer.save(tmp_path / "c", asynchronous=True, write_callbacks=[lambda: time.sleep(0.1)])
    Checkpoint(w=w).restore(tmp_path).assert_consumed()
    assert w == 1
