"""Leftovers that make a complete save are reported by `verify` and finished by `tidy`, never deleted."""

import os

import numpy as np
import pytest

import tensorkeep as tk

DATA = ".data-00000-of-00001"
VALUES = {"a": np.arange(4.0), "b": np.arange(5.0)}


def index_not_renamed(run):
    tk.save(run / "m-9", VALUES)
    (run / "m-9.index").rename(run / "m-9.index.tempstate123")


def nothing_renamed(run):
    index_not_renamed(run)
    (run / f"m-9{DATA}").rename(run / f"m-9{DATA}.tempstate45")


def new_data_under_the_old_index(run):
    old = (run.parent / "old.index", tk.save(run.parent / "old", {name: 0 * value for name, value in VALUES.items()}))
    index_not_renamed(run)
    old[0].rename(run / "m-9.index")


def v1_not_renamed(run):
    os.rename(tk.save(run / "m-9", VALUES, format="v1"), run / "m-9.tempstate6")


def one_v1_shard_not_renamed(run):
    tk.save(run / "m-9", VALUES, format="v1", shards=2)
    (run / "m-9-00001-of-00002").rename(run / "m-9-00001-of-00002.tempstate7")


def our_own_file_not_renamed(run):
    os.rename(tk.save(run / "m-9", VALUES, format="safetensors"), run / "m-9.tk-tmp-0123456789abcdef")


def parts_not_merged(run):
    for number, name in enumerate(VALUES):
        tk.save(run / f"m-9_temp/part-0000{number}-of-00002", {name: VALUES[name]})


def merge_half_done(run):
    parts_not_merged(run)
    (run / f"m-9_temp/part-00001-of-00002{DATA}").rename(run / "m-9.data-00001-of-00002")


STATES = [
    index_not_renamed,
    nothing_renamed,
    new_data_under_the_old_index,
    v1_not_renamed,
    one_v1_shard_not_renamed,
    our_own_file_not_renamed,
    parts_not_merged,
    merge_half_done,
]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("leave", STATES)
def test_it_is_reported_and_once_rested_is_finished(tf, tmp_path, leave):
    leave(run := tmp_path / "run")
    before = snapshot(run)
    for path in (run, run / "m-9"):
        assert "unfinished-save" in [problem.kind for problem in tk.verify(path).problems]
    assert {step.action for step in tk.tidy(run, apply=True)} == {"keep"}
    assert {step.action for step in tk.tidy(run, older_than_minutes=0)} <= {"finish", "keep", "rewrite"}
    assert snapshot(run) == before

    assert "finish" in {step.action for step in tk.tidy(run, apply=True, older_than_minutes=0)}
    assert tk.verify(run / "m-9").ok
    assert not [path for path in run.iterdir() if "temp" in path.name or "tk-" in path.name]
    with tk.open(run / "m-9") as finished:
        read = finished.read if finished.format == "safetensors" else tf.train.load_checkpoint(finished.path).get_tensor
        assert all(np.array_equal(read(name), value) for name, value in VALUES.items())


@pytest.mark.parametrize("leave", [v1_not_renamed, parts_not_merged])
def test_it_stays_as_it_is_beside_a_whole_checkpoint(tmp_path, leave):
    leave(tmp_path)
    tk.save(tmp_path / "m-9", {"other": 1}, format="v1")
    tk.train.update_checkpoint_state(tmp_path, tmp_path / "m-9")
    before = snapshot(tmp_path)
    assert [step.action for step in tk.tidy(tmp_path, apply=True, older_than_minutes=0)] == ["keep"]
    assert snapshot(tmp_path) == before
    with pytest.warns(tk.CheckpointWarning, match="complete save"):
        assert tk.verify(tmp_path).ok


def test_leftovers_that_fail_their_checksums_are_no_save(tmp_path):
    nothing_renamed(tmp_path)
    (data,) = tmp_path.glob("*.data*")
    data.write_bytes(bytes(data.stat().st_size))
    assert {step.action for step in tk.tidy(tmp_path, apply=True, older_than_minutes=0)} == {"remove"}
    assert not os.listdir(tmp_path)


def test_temporaries_of_other_files_stay(tmp_path):
    for name in ("photo.jpg.tempstate1", "graph.pbtxt.tmp" + "0" * 32):
        (tmp_path / name).write_bytes(b"mine")
    (tmp_path / "empty_temp").mkdir()
    assert tk.tidy(tmp_path, apply=True, older_than_minutes=0) == []
