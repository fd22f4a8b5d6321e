"""The state file, and which checkpoints a Saver keeps."""

import os
import shutil

import fsspec
import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep import train

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


def make_saver(**options):
    return train.Saver({"w": np.zeros(2)}, durable=False, **options)


def save_steps(folder, steps, name="m", **options):
    folder.mkdir(exist_ok=True)
    saver = make_saver(**options)
    for step in steps:
        saver.save(folder / name, step)
    return saver


def on_disk(folder):
    return {name.split(".")[0] for name in os.listdir(folder)} - {"checkpoint"}


def listed(folder):
    return [os.path.relpath(path, folder) for path in train.get_checkpoint_state(folder).all_model_checkpoint_paths]


@pytest.mark.parametrize(("steps", "left"), [([1, 2, 3], [2, 3]), ([9, 5, 1], [5, 1]), ([1, 2, 1, 3], [1, 3])])
def test_the_order_of_saving_decides_what_is_kept(tmp_path, steps, left):
    saver = save_steps(tmp_path, steps, max_to_keep=2)
    names = [f"m-{step}" for step in left]
    assert (listed(tmp_path), on_disk(tmp_path)) == (names, set(names))
    assert saver.last_checkpoints == [str(tmp_path / name) for name in names]


@pytest.mark.parametrize("limit", [0, None])
def test_no_limit_deletes_nothing_and_lists_only_the_newest(tmp_path, limit):
    assert save_steps(tmp_path, [1, 2], max_to_keep=limit).last_checkpoints == []
    assert (listed(tmp_path), on_disk(tmp_path)) == (["m-2"], {"m-1", "m-2"})


@pytest.mark.parametrize(
    ("hours", "minutes", "left"),
    [
        (1, range(30, 211, 30), [90, 150, 210]),
        (0, [1, 2, 3], [1, 2, 3]),
        (1, [301, 302, 303, 304, 361, 362], [301, 361, 362]),
    ],
)
def test_one_checkpoint_is_spared_every_n_hours(tmp_path, hours, minutes, left):
    now = [0]
    saver = make_saver(max_to_keep=1, keep_checkpoint_every_n_hours=hours, clock=lambda: 60 * now[0])
    for now[0] in minutes:
        saver.save(tmp_path / "m", now[0])
    assert (on_disk(tmp_path), listed(tmp_path)) == ({f"m-{minute}" for minute in left}, [f"m-{left[-1]}"])


def test_write_state_off_records_and_deletes_nothing(tmp_path):
    saver = save_steps(tmp_path, [1], max_to_keep=1)
    saver.save(tmp_path / "m", 2, write_state=False)
    assert (listed(tmp_path), on_disk(tmp_path), len(saver.last_checkpoints)) == (["m-1"], {"m-1", "m-2"}, 1)


def test_latest_filename_names_the_state_file(tmp_path):
    path = make_saver().save(tmp_path / "m", latest_filename="best")
    assert (train.latest_checkpoint(tmp_path), train.latest_checkpoint(tmp_path, "best")) == (None, path)


@pytest.mark.parametrize("options", [{}, {"write_version": 1}, {"write_version": 1, "sharded": True}])
def test_a_checkpoint_retires_with_its_meta_and_with_nothing_else(tmp_path, options):
    saver = make_saver(max_to_keep=1, **options)
    saver.save(tmp_path / "m", 1, write_meta_graph=True, meta_graph_suffix="graph")
    own = set(os.listdir(tmp_path))
    assert "m-1.graph" in own
    others = {"m-1.notes", "m-10.index", "m-1.index.bak", "m-1.data-notes", "m-1.5.data-00000-of-00001"}
    for name in others:
        (tmp_path / name).write_text("mine")
    saver.save(tmp_path / "m", 2, meta_graph_suffix="graph")
    assert set(os.listdir(tmp_path)) & (own | others) == others | {"checkpoint"}


def test_a_restart_adopts_what_is_listed_in_whatever_format_and_trims_to_the_limit(tmp_path):
    save_steps(tmp_path, [1, 2, 3], write_version=1)
    save_steps(tmp_path, [4], write_version=1, sharded=True)
    tk.save(tmp_path / "m-0", {"unlisted": 1})
    save_steps(tmp_path, [5, 6], max_to_keep=2)
    assert (listed(tmp_path), on_disk(tmp_path)) == (["m-5", "m-6"], {"m-0", "m-5", "m-6"})


@pytest.mark.parametrize("method", ["recover_last_checkpoints", "set_last_checkpoints"])
def test_recovery_takes_those_that_exist_in_the_order_given(tmp_path, method):
    save_steps(tmp_path, [1, 2, 3, 4, 5])
    saver = make_saver(max_to_keep=2)
    getattr(saver, method)([tmp_path / f"m-{step}" for step in (4, 9, 3, 2, 1)])
    assert saver.last_checkpoints == [str(tmp_path / f"m-{step}") for step in (4, 3, 2, 1)]
    saver.save(tmp_path / "m", 6)
    assert (listed(tmp_path), on_disk(tmp_path)) == (["m-1", "m-6"], {"m-1", "m-5", "m-6"})


def test_given_times_and_file_times_decide_what_is_spared(tmp_path):
    save_steps(tmp_path, [1, 2])
    saver = make_saver(max_to_keep=1, keep_checkpoint_every_n_hours=1, clock=lambda: 1000)
    saver.set_last_checkpoints_with_time([(tmp_path / "m-1", 4000), (tmp_path / "m-2", 5000)])
    saver.save(tmp_path / "m", 3)
    saver.save(tmp_path / "m", 4, write_state=False)
    os.utime(tmp_path / "m-3.index", (8000, 8000))
    os.utime(tmp_path / "m-4.index", (9000, 9000))
    saver.recover_last_checkpoints([tmp_path / "m-3", tmp_path / "m-4"])
    saver.save(tmp_path / "m", 5)
    assert on_disk(tmp_path) == {"m-2", "m-4", "m-5"}


def test_another_spelling_of_the_newest_does_not_delete_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("k")
    os.symlink("k", "link")
    saver = make_saver(max_to_keep=1)
    for path in ("k/m", "./k/m", "link/m", tmp_path / "k/../k/m", "k//m"):
        saver.save(path)
        assert (on_disk("k"), listed("k")) == ({"m"}, ["m"])


def test_paths_are_not_patterns(tmp_path):
    save_steps(tmp_path / "r1", [1, 2])
    save_steps(tmp_path / "r[1]", [1, 2], max_to_keep=1).restore(train.latest_checkpoint(tmp_path / "r[1]"))
    assert (on_disk(tmp_path / "r1"), on_disk(tmp_path / "r[1]")) == ({"m-1", "m-2"}, {"m-2"})


def test_nothing_outside_the_folder_is_deleted(tmp_path):
    save_steps(tmp_path / "src", [1, 2])
    train.update_checkpoint_state(tmp_path / "run", tmp_path / "src/m-1")
    assert listed(tmp_path / "run") == ["../src/m-1"]
    saver = save_steps(tmp_path / "run", [5], max_to_keep=1)
    saver.recover_last_checkpoints([tmp_path / "src/m-2"])
    saver.save(tmp_path / "run/m", 6)
    assert on_disk(tmp_path / "src") == {"m-1", "m-2"}


def test_savers_of_different_names_share_a_folder_across_restarts(tmp_path):
    for step in (1, 2):
        save_steps(tmp_path, [step], "best", max_to_keep=1)
        save_steps(tmp_path, [step, step + 10], "last", max_to_keep=1)
    assert (on_disk(tmp_path), listed(tmp_path)) == ({"best-2", "last-12"}, ["best-2", "last-12"])


def test_names_that_look_like_shards_keep_their_own_meta(tmp_path):
    saver = make_saver(max_to_keep=1)
    (tmp_path / "fold.meta").write_text("mine")
    for fold in (1, 2):
        saver.save(tmp_path / f"fold-{fold}-of-5", write_meta_graph=True)
    assert sorted(path.name for path in tmp_path.glob("*.meta")) == ["fold-2-of-5.meta", "fold.meta"]


def test_a_checkpoint_that_lost_a_file_does_not_push_a_whole_one_out(tmp_path):
    saver = save_steps(tmp_path, [1, 2], max_to_keep=2)
    (tmp_path / "m-2.data-00000-of-00001").unlink()
    saver.save(tmp_path / "m", 3)
    assert listed(tmp_path) == ["m-1", "m-3"]


def test_a_failed_save_changes_nothing(tmp_path):
    saver = save_steps(tmp_path, [1], max_to_keep=1)
    (tmp_path / "state").mkdir()
    with pytest.raises(tk.IoError):
        saver.save(tmp_path / "m", 2, latest_filename="state")
    assert saver.last_checkpoints == [str(tmp_path / "m-1")]
    assert train.checkpoint_exists(tmp_path / "m-1")


@pytest.mark.parametrize("is_ours", [True, False])
def test_the_parts_of_a_sharded_save_are_cleared_only_if_its_lock_shows_it_dead(tmp_path, is_ours):
    part = tk.save(tmp_path / "m_temp/part-00000-of-00002", {"w": 1})
    if is_ours:
        (tmp_path / "m_temp.tk-lock").touch()

    class OwnBuilder(train.BaseSaverBuilder):
        def save_op(self, filename, saveables):
            return super().save_op(filename, saveables)

    make_saver(sharded=True, builder=OwnBuilder()).save(tmp_path / "m")
    assert on_disk(tmp_path) == ({"m"} if is_ours else {"m", "m_temp"})
    assert train.checkpoint_exists(part) != is_ours


@pytest.mark.parametrize("relative", [True, False])
def test_a_moved_or_copied_folder_uses_its_own_checkpoints(tmp_path, relative):
    save_steps(tmp_path / "a", [1], save_relative_paths=relative)
    recorded = "m-1" if relative else tmp_path / "a/m-1"
    assert (tmp_path / "a/checkpoint").read_text().startswith(f'model_checkpoint_path: "{recorded}"\n')
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    assert train.latest_checkpoint(tmp_path / "copy") == str(tmp_path / "copy/m-1")
    save_steps(tmp_path / "copy", [2], max_to_keep=1)
    assert (on_disk(tmp_path / "a"), on_disk(tmp_path / "copy")) == ({"m-1"}, {"m-2"})
    (tmp_path / "a").rename(tmp_path / "moved")
    assert train.latest_checkpoint(tmp_path / "moved") == str(tmp_path / "moved/m-1")


def test_a_relative_path_is_always_recorded_relative_to_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("run")
    assert make_saver(save_relative_paths=False).save("run/m") == train.latest_checkpoint("run") == "run/m"
    assert make_saver().save("m") == train.latest_checkpoint("") == "m"


@pytest.mark.parametrize("entry", [r"C:\\Users\\me\\m-1", "C:/runs/m-1", r".\\m-1", "run/m-1", "gs://bucket/m-1"])
def test_a_path_recorded_elsewhere_finds_the_checkpoint_beside_the_file(tmp_path, entry):
    save_steps(tmp_path, [1])
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{entry}"\r\n', "utf-8-sig")
    assert train.latest_checkpoint(tmp_path) == str(tmp_path / "m-1")


def test_update_appends_the_newest_unless_it_is_last(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    for given, expected in [(None, ["b"]), ([a], ["a", "b"]), ([a, b], ["a", "b"]), ([b, a], ["b", "a", "b"])]:
        train.update_checkpoint_state(tmp_path, b, given)
        assert listed(tmp_path) == expected
    train.update_checkpoint_state(tmp_path, b, [a, b], None, [1.5, 2], 1)
    assert train.get_checkpoint_state(tmp_path) == train.CheckpointState(str(b), [str(a), str(b)], [1.5, 2], 1)
    with pytest.raises(tk.InvalidArgumentError):
        train.update_checkpoint_state(tmp_path, b, [a], None, [1])


def test_no_state_file_is_none_and_the_folder_is_not_scanned(tmp_path):
    tk.save(tmp_path / "m", {"w": 1})
    for folder in (tmp_path, tmp_path / "missing"):
        assert train.get_checkpoint_state(folder) is train.latest_checkpoint(folder) is None


@pytest.mark.parametrize("text", ["", "\0" * 40, "model_che", 'model_checkpoint_path: "m-'])
def test_a_damaged_state_file_is_never_taken_for_a_missing_one(tmp_path, text):
    save_steps(tmp_path, [1])
    (tmp_path / "checkpoint").write_text(text)
    with pytest.raises(tk.CorruptError, match="checkpoint"):
        train.latest_checkpoint(tmp_path)
    with pytest.warns(tk.CheckpointWarning, match="left alone"):
        save_steps(tmp_path, [2], max_to_keep=1)
    assert (listed(tmp_path), on_disk(tmp_path)) == (["m-2"], {"m-1", "m-2"})


def test_an_edit_is_obeyed_with_a_warning(tmp_path):
    save_steps(tmp_path, [1, 2])
    state = tmp_path / "checkpoint"
    state.write_text(state.read_text().replace("m-2", "m-1", 1))
    with pytest.warns(tk.CheckpointWarning, match="edited or damaged"):
        assert train.latest_checkpoint(tmp_path) == str(tmp_path / "m-1")
    state.write_text(state.read_text().partition("#")[0] + "field_of_the_future: 1")
    assert train.latest_checkpoint(tmp_path) == str(tmp_path / "m-1")


def test_latest_falls_back_to_the_newest_whole_one_and_says_so(tmp_path):
    save_steps(tmp_path, [1, 2, 3])
    train.remove_checkpoint(tmp_path / "m-3")
    (tmp_path / "m-2.data-00000-of-00001").unlink()
    for expected in ("m-1", "m-2"):
        with pytest.warns(tk.CheckpointWarning, match="m-3, is gone"):
            assert train.latest_checkpoint(tmp_path) == str(tmp_path / expected)
        train.remove_checkpoint(tmp_path / expected)
    with pytest.warns(tk.CheckpointWarning):
        assert train.latest_checkpoint(tmp_path) is None
    assert (os.listdir(tmp_path), listed(tmp_path)) == (["checkpoint"], ["m-1", "m-2", "m-3"])


@pytest.mark.parametrize("options", [{"shards": 2}, {"format": "v1"}, {"format": "v1", "shards": 2}])
def test_a_checkpoint_exists_only_with_all_its_files(tmp_path, options):
    path = tk.save(tmp_path / "m", {"a": 1, "b": 2}, **options)
    for file in list(tmp_path.iterdir()):
        assert train.checkpoint_exists(path)
        file.rename(tmp_path / "aside")
        assert not train.checkpoint_exists(path)
        (tmp_path / "aside").rename(file)


def test_other_things_are_neither_checkpoints_nor_removed(tmp_path):
    tk.save(tmp_path / "m", {"a": 1})
    (tmp_path / "notes").write_text("mine" * 100)
    (tmp_path / "folder").mkdir()
    names = set(os.listdir(tmp_path))
    for name in ("notes", "folder", "m.index", "m.data-00000-of-00001", "*", "missing/m"):
        assert not train.checkpoint_exists(tmp_path / name)
        train.remove_checkpoint(tmp_path / name)
    assert set(os.listdir(tmp_path)) == names


def test_a_shard_that_no_tensor_uses_may_be_missing(tmp_path):
    path = tk.save(tmp_path / "m", {"a": 1}, shards=2)
    (tmp_path / "m.data-00001-of-00002").unlink()
    assert train.checkpoint_exists(path)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", [train.BulkSaverBuilder, train.BaseSaverBuilder])
def test_sharded_saves_and_retention_work_on_an_object_store(tmp_path, version, kind):
    folder = f"memory://bucket/{tmp_path.name}"
    variables = [train.Variable(0, name, device=f"cpu:{at}") for at, name in enumerate("ab")]
    for step in (1, 2):
        variables[1].assign(step)
        train.Saver(variables, sharded=True, max_to_keep=1, builder=kind(version)).save(f"{folder}/m", step)
    assert tk.load(train.latest_checkpoint(folder)) == {"a": 0, "b": 2}
    assert {os.path.basename(path)[:3] for path in fsspec.filesystem("memory").find(folder)} == {"che", "m-2"}
