"""A sharded safetensors model is what its index says, and the index is checked against the shards."""

import json
import os

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorkeep as tk

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")

USUAL = "model-0000%d-of-00002.safetensors"
INDEX = "model.safetensors.index.json"
ALL = {"a": 1, "b": 1, "c": 2, "d": 2}


def publish(folder, shard=USUAL, index=INDEX, weight_map=None):
    """As the safetensors library and Hugging Face do it."""
    for number in (1, 2):
        save_file({name: np.full(2, at) for name, at in ALL.items() if at == number}, folder / (shard % number))
    (folder / "config.json").write_text('{"layers": 2}')
    if index:
        weight_map = weight_map or {name: shard % number for name, number in ALL.items()}
        (folder / index).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def salvaged(path, folder):
    return {name: value[0] for name, value in tk.load(tk.salvage(path, folder / "out/m").path).items()}


@pytest.mark.parametrize(
    ("index", "shard"),
    [
        (INDEX, "model-0000%d-of-000002.safetensors"),
        (INDEX, "model.safetensors-0000%d-of-00002.safetensors"),
        (INDEX, "model-%d-of-2.safetensors"),
        (INDEX, "layers_%d.safetensors"),
        (INDEX, "weights.%d"),
        ("model.safetensors.index.fp16.json", "model.fp16-0000%d-of-00002.safetensors"),
        ("weights.json", "part%d.safetensors"),
    ],
)
def test_the_folder_the_index_and_any_shard_open_the_whole_model(tmp_path, index, shard):
    publish(tmp_path, shard, index)
    for path in (tmp_path, tmp_path / index, tmp_path / (shard % 2)):
        assert sorted(tk.load(path)) == sorted(ALL)
        assert tk.verify(path).ok
    with pytest.raises(tk.InvalidArgumentError, match="is a shard of"):
        tk.save(tmp_path / (shard % 1), {"a": 1}, format="safetensors")
    tk.train.remove_checkpoint(tmp_path / index)
    assert os.listdir(tmp_path) == ["config.json"]


def test_an_index_of_one_file_and_that_file_are_one_checkpoint(tmp_path):
    save_file({"a": np.ones(2)}, tmp_path / "model.safetensors")
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": {"a": "model.safetensors"}}))
    assert list(tk.load(tmp_path)) == ["a"]
    tk.save(tmp_path / "model.safetensors", {"b": 1})
    assert (os.listdir(tmp_path), list(tk.load(tmp_path))) == (["model.safetensors"], ["b"])


def test_an_index_cannot_have_another_file_deleted(tmp_path):
    publish(tmp_path, weight_map={"a": USUAL % 1, "x": "config.json"})
    tk.save(tmp_path / "model.safetensors", {"a": 1})
    assert sorted(os.listdir(tmp_path)) == ["config.json", USUAL % 2, "model.safetensors"]


def test_shards_in_another_folder_outlive_an_index_that_names_them(tmp_path):
    (tmp_path / "base").mkdir()
    publish(tmp_path / "base")
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": {"a": f"base/{USUAL % 1}"}}))
    tk.save(tmp_path / "model.safetensors", {"a": 1})
    assert tk.verify(tmp_path / "base").ok


def test_a_copy_of_the_index_or_one_without_shards_is_no_second_model(tmp_path):
    publish(tmp_path)
    (tmp_path / "index.copy.json").write_bytes((tmp_path / INDEX).read_bytes())
    (tmp_path / "model.safetensors.index.fp16.json").write_text('{"weight_map": {"a": "absent.safetensors"}}')
    assert tk.open(tmp_path).path == tk.open(tmp_path / (USUAL % 1)).path == str(tmp_path / INDEX)


def test_a_tensor_that_the_index_omits_is_reported_and_salvaged(tmp_path):
    publish(tmp_path, weight_map={"a": USUAL % 1, "b": USUAL % 1, "c": USUAL % 2})
    with pytest.warns(tk.CheckpointWarning, match="does not list.*'d'"):
        assert sorted(tk.load(tmp_path)) == ["a", "b", "c"]
    assert ["'d'" in problem.description for problem in tk.verify(tmp_path).problems] == [True]
    assert salvaged(tmp_path, tmp_path) == ALL


def test_a_shard_that_the_index_omits_is_reported_and_salvaged(tmp_path):
    publish(tmp_path, weight_map={"a": USUAL % 1, "b": USUAL % 1})
    with pytest.warns(tk.CheckpointWarning, match="names 1 shard.*has 2"):
        assert sorted(tk.load(tmp_path)) == ["a", "b"]
    assert not tk.verify(tmp_path).ok
    assert salvaged(tmp_path, tmp_path) == ALL


def test_a_lone_shard_is_reported_and_salvaged_with_its_siblings(tmp_path):
    publish(tmp_path, index=None)
    with pytest.warns(tk.CheckpointWarning, match="shard 1 of 2"):
        assert sorted(tk.load(tmp_path / (USUAL % 1))) == ["a", "b"]
    assert not tk.verify(tmp_path / (USUAL % 1)).ok
    assert salvaged(tmp_path / (USUAL % 1), tmp_path) == ALL
    assert tk.verify(tk.save(tmp_path / "fold-1-of-5.safetensors", {"a": 1})).ok


@pytest.mark.parametrize("index", ["stale", "damaged"])
def test_the_shards_under_a_bad_index_open_and_are_salvaged(tmp_path, index):
    publish(tmp_path, weight_map={name: f"model-0000{at}-of-00004.safetensors" for at, name in enumerate(ALL, 1)})
    if index == "damaged":
        (tmp_path / INDEX).write_text('{"weight_map": {"a": "mod')
    with pytest.warns(tk.CheckpointWarning, match="no index beside it lists it"):
        assert sorted(tk.load(tmp_path / (USUAL % 2))) == ["c", "d"]
    assert [problem.file for problem in tk.verify(tmp_path).problems] == [str(tmp_path / INDEX)]
    assert salvaged(tmp_path, tmp_path) == ALL


def test_a_shard_of_another_save_never_stands_in_for_a_missing_one(tmp_path):
    for folder, value in [("old", 1), ("new", 2)]:
        tk.save(tmp_path / folder / "model.safetensors", {"a": np.full(2, value), "b": np.full(2, value)}, shards=2)
    (tmp_path / "new" / (USUAL % 2)).unlink()
    (tmp_path / "old" / (USUAL % 2)).rename(tmp_path / "new/model-00002-of-00002.tk1.safetensors")
    assert list(salvaged(tmp_path / "new", tmp_path).values()) == [2]


@pytest.mark.parametrize("index", [INDEX, None])
def test_trailing_bytes_are_reported_and_cost_no_tensor(tmp_path, index):
    publish(tmp_path, "part%d.safetensors", index)
    with open(tmp_path / "part1.safetensors", "ab") as file:
        file.write(b"extra")
    path = tmp_path / (index or "part1.safetensors")
    with pytest.raises(tk.CorruptError, match="goes on for 5 bytes"):
        tk.load(path)
    assert ["5 bytes" in problem.description for problem in tk.verify(path).problems] == [True]
    assert salvaged(path, tmp_path) == (ALL if index else {"a": 1, "b": 1})


@pytest.mark.parametrize("options", [{}, {"format": "v1"}, {"format": "safetensors"}])
def test_verify_names_a_shard_that_was_renamed(tmp_path, options):
    path = tk.save(tmp_path / "m", {"a": np.arange(9.0), "b": np.arange(9.0) + 1}, shards=2, **options)
    shard = sorted(tmp_path.glob("*-of-*"))[1]
    (tmp_path / "decoy").write_bytes(bytes(shard.stat().st_size))
    shard.rename(tmp_path / f"{shard.name} (1)")
    assert f"rename {shard.name} (1) to {shard.name}" in [problem.next_step for problem in tk.verify(path).problems]
