"""What a CheckpointManager makes of damage, of a changed model, and of what dead saves left."""

import os
import warnings

import numpy as np
import pytest

import tensorkeep as tk
from managed_runs import filled, flip, manage, numbers, on_disk, replace, values
from tensorkeep.train import Checkpoint, CheckpointManager, Variable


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


def test_recovery_from_the_folder_repairs_the_state_file_and_deletes_nothing(tmp_path):
    filled(tmp_path, 11, max_to_keep=None)
    (tmp_path / "checkpoint").write_bytes(b"\0" * 50)
    with pytest.warns(tk.CheckpointWarning, match="going by the folder"):
        manager = manage(tmp_path, 2)
    manager.save()
    assert on_disk(tmp_path) == [*range(1, 13)]
    assert numbers(tk.train.get_checkpoint_state(tmp_path).all_model_checkpoint_paths) == [12]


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


def test_a_prefix_for_a_folder_and_data_without_an_index_are_no_fresh_start(tmp_path):
    with pytest.raises(tk.InvalidArgumentError, match="is a checkpoint"):
        manage(filled(tmp_path, 2).latest_checkpoint)
    for name in ("checkpoint", "ckpt-1.index", "ckpt-2.index"):
        (tmp_path / name).unlink()
    with pytest.raises(tk.NotFoundError):
        manage(tmp_path).restore_or_initialize()
    (tmp_path / "ckpt-2.tk-lock").touch()
    with pytest.raises(tk.NotFoundError, match=r"ckpt-1\.index"):
        manage(tmp_path).restore_or_initialize()
    (tmp_path / "ckpt-1.tk-lock").touch()
    assert manage(tmp_path).restore_or_initialize() is None
