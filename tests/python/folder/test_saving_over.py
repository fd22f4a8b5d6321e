"""A save replaces the checkpoint at its path, whatever its format, and nothing else."""

import fcntl
import itertools
import json
import os
import resource
import signal
import stat
import threading
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorkeep as tk
from managed_runs import manage
from tensorkeep import train

KINDS = [
    {},
    {"shards": 2},
    {"format": "v1"},
    {"format": "v1", "shards": 2},
    {"format": "safetensors"},
    {"format": "safetensors", "shards": 2},
]
FLAX_WEIGHTS = b"\x82\xa6params\x81\xafcheckpoint_path\xc7\x20" + bytes(range(200))


def save(path, value, **options):
    return tk.save(path, {"a": np.full(2, value), "b": np.ones(50_000)}, durable=False, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(KINDS, KINDS)))
def test_the_path_loads_the_new_save_and_the_old_one_is_gone(tmp_path, first, second):
    save(tmp_path / "run/p", 1, **first)
    before = contents(tmp_path / "run")
    if second == {"format": "v1", "shards": 2}:
        with pytest.raises(tk.UnsupportedError, match="in one step"):
            save(tmp_path / "run/p", 2, **second)
        assert contents(tmp_path / "run") == before
        return
    assert tk.load(save(tmp_path / "run/p", 2, **second))["a"][0] == tk.load(tmp_path / "run/p")["a"][0] == 2
    save(tmp_path / "fresh/p", 2, **second)
    assert contents(tmp_path / "run") == contents(tmp_path / "fresh")


@pytest.mark.parametrize("old", [kind for kind in KINDS if "shards" in kind])
@pytest.mark.parametrize("new", ["v1", "v2", "safetensors"])
def test_a_shard_of_another_checkpoint_is_neither_saved_over_nor_removed(tmp_path, old, new):
    save(tmp_path / "p", 1, **old)
    before = contents(tmp_path)
    shard = tmp_path / next(name for name in before if "00001-of" in name)
    with pytest.raises(tk.InvalidArgumentError):
        save(shard, 2, format=new)
    train.remove_checkpoint(shard)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("p.index", {}),
        ("p.index", {"format": "v1"}),
        ("p", {"format": "safetensors", "shards": 2}),
        ("p", {"format": "v1", "shards": 2}),
        ("p.index.json", {"format": "safetensors", "shards": 2}),
        ("p-00000-of-00002", {"format": "v1", "shards": 2}),
    ],
)
def test_a_file_of_another_program_that_is_in_the_way_refuses_the_save(tmp_path, name, options):
    (tmp_path / name).write_bytes(FLAX_WEIGHTS)
    with pytest.raises(tk.Error, match="another name"):
        save(tmp_path / "p", 1, **options)
    train.remove_checkpoint(tmp_path / "p")
    assert contents(tmp_path) == {name: FLAX_WEIGHTS}


@pytest.mark.parametrize("options", KINDS[2:])
def test_a_folder_that_would_hide_the_save_refuses_it(tmp_path, options):
    save(tmp_path / "p/old", 1)
    with pytest.raises(tk.InvalidArgumentError, match="folder"):
        save(tmp_path / "p", 2, **options)
    assert os.listdir(tmp_path) == ["p"]


def test_a_save_whose_files_would_pass_for_another_formats_is_refused(tmp_path):
    for name, options in [("train.data", {"format": "v1", "shards": 2}), ("m.index", {"format": "safetensors"})]:
        with pytest.raises(tk.InvalidArgumentError, match="cannot have the name"):
            save(tmp_path / name, 1, **options)
    assert not os.listdir(tmp_path)


def test_records_that_are_named_like_v1_shards_outlive_saves_removals_and_tidying(tmp_path):
    records = {f"train-0000{shard}-of-00002": FLAX_WEIGHTS for shard in range(2)}
    for name, data in records.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "train.tk-lock").touch()
    save(tmp_path / "train", 1)
    assert tk.load(tmp_path)["a"][0] == 1
    for path in ("train", "train-?????-of-00002"):
        train.remove_checkpoint(tmp_path / path)
    tk.tidy(tmp_path, apply=True, older_than_minutes=0)
    assert contents(tmp_path) == records


@pytest.mark.parametrize("index", [None, "model.safetensors.index.fp16.json"])
@pytest.mark.parametrize("shards", [1, 2])
def test_shards_of_another_program_outlive_a_save_under_their_name(tmp_path, index, shards):
    names = {tensor: f"model.fp16-0000{number}-of-00002.safetensors" for number, tensor in enumerate("ab", 1)}
    for tensor, name in names.items():
        save_file({tensor: np.zeros(2)}, tmp_path / name)
    if index:
        (tmp_path / index).write_text(json.dumps({"weight_map": names}))
    before = contents(tmp_path)
    for value in (1, 2):
        (tmp_path / "model.fp16.safetensors.tk-lock").touch()
        assert tk.load(save(tmp_path / "model.fp16.safetensors", value, shards=shards))["a"][0] == value
    train.remove_checkpoint(tmp_path / "model.fp16.safetensors")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("path", "index"), [("p", "p.index"), ("p.safetensors", "p.safetensors.index.json")])
def test_data_that_lost_its_index_outlives_a_failed_save(tmp_path, full_disk, path, index):
    save(tmp_path / path, 1, shards=2)
    (tmp_path / index).unlink()
    before = contents(tmp_path)
    full_disk()
    with pytest.raises(tk.IoError):
        save(tmp_path / path, 2, shards=2)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("data", [FLAX_WEIGHTS, b"notes on the run\n", b'{"model_checkpoint_path": "x"}'])
@pytest.mark.filterwarnings("ignore::tensorkeep.CheckpointWarning")
def test_a_file_called_checkpoint_that_never_was_a_state_file_stays(tmp_path, data):
    for step in (1, 2):
        save(tmp_path / f"ckpt-{step}", step)
    (tmp_path / "checkpoint").write_bytes(data)
    before = contents(tmp_path)
    for call in [
        manage(tmp_path).save,
        lambda: train.Checkpoint().save(tmp_path / "plain"),
        lambda: train.Saver({"w": np.ones(1)}).save(tmp_path / "m"),
        lambda: train.update_checkpoint_state(tmp_path, tmp_path / "ckpt-2"),
        lambda: save(tmp_path / "checkpoint", 1, format="v1"),
    ]:
        with pytest.raises(tk.InvalidArgumentError, match="move it"):
            call()
    tk.tidy(tmp_path, apply=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("options", KINDS)
def test_removal_takes_every_file_of_any_format(tmp_path, options):
    for spelling in ("as given", "as returned"):
        returned = save(tmp_path / "p", 1, **options)
        for name in (
            "p.meta",
            "p.tk-keep",
            "p.tk-unlisted",
            "p.tk-unlisted.best",
            "p.tk-unlisted.tk-lock",
            "p.index.tk-tmp-0123456789abcdef",
        ):
            (tmp_path / name).touch()
        assert train.checkpoint_exists(returned)
        train.remove_checkpoint(returned if spelling == "as returned" else tmp_path / "p")
        assert os.listdir(tmp_path) == (["p.meta"] if options.get("format") == "safetensors" else [])


def test_loose_files_that_are_named_like_another_formats_stay(tmp_path):
    (tmp_path / "p.data-00000-of-00001").write_text("mine")
    save(tmp_path / "q", 1), save(tmp_path / "q.meta", 1, format="safetensors")
    save(tmp_path / "p", 1, format="safetensors")
    tk.tidy(tmp_path, apply=True, older_than_minutes=0)
    train.remove_checkpoint(tmp_path / "q")
    assert sorted(os.listdir(tmp_path)) == ["p", "p.data-00000-of-00001", "q.meta"]


@pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")
def test_files_that_cannot_be_opened_are_no_checkpoints(tmp_path):
    os.mkfifo(tmp_path / "pipe.index.json"), os.mkfifo(tmp_path / "ckpt-9")
    (tmp_path / "loop.json").symlink_to("loop.json")
    for value in (1, 2):
        save(tmp_path / "m.safetensors", value, shards=2)
    assert tk.load(tmp_path)["a"][0] == 2
    assert manage(tmp_path).save().endswith("ckpt-1")


@pytest.mark.parametrize("options", [kind for kind in KINDS if kind != {"format": "v1", "shards": 2}])
def test_an_overwrite_keeps_the_permissions(tmp_path, options):
    save(tmp_path / "p", 1, **options)
    for path in tmp_path.iterdir():
        path.chmod(0o640)
    save(tmp_path / "p", 2, **options)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o640}


def test_no_name_becomes_a_path_in_an_archive(tmp_path):
    for name in ["../x", "/x", "a/../../x", "..\\x", "C:\\x"]:
        with pytest.raises(tk.UnsupportedError, match="path outside"):
            tk.save(tmp_path / "n.npz", {name: 1})
    assert zipfile.ZipFile(tk.save(tmp_path / "n.npz", {"a/b..c:0": 1})).namelist() == ["a/b..c:0.npy"]


def test_a_conversion_can_be_repeated_after_it_was_killed(tmp_path):
    source = save(tmp_path / "source", 1)
    (tmp_path / "out.data-00000-of-00001").write_bytes(b"half")
    with pytest.raises(tk.IoError, match="already exists"):
        tk.convert(source, tmp_path / "out")
    (tmp_path / "out.tk-lock").touch()
    assert tk.load(tk.convert(source, tmp_path / "out").path)["a"][0] == 1


@pytest.mark.parametrize("holder", ["one who looks", "tidy"])
def test_only_another_save_fails_a_save(tmp_path, holder):
    with open(tmp_path / "p.tk-lock", "w") as lock, open(tmp_path / ".tk-tidy.tk-lock", "w") as tidy:
        fcntl.flock(lock, fcntl.LOCK_EX if holder == "tidy" else fcntl.LOCK_SH)
        fcntl.flock(tidy, fcntl.LOCK_EX if holder == "tidy" else fcntl.LOCK_UN)
        threading.Timer(0.1, fcntl.flock, (lock, fcntl.LOCK_UN)).start()
        save(tmp_path / "p", 1)
    with open(tmp_path / "p.tk-lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(tk.IoError, match="another save"):
            save(tmp_path / "p", 2)


def test_a_dead_lock_that_may_only_be_read_blocks_nothing(tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    save("warm", 1), tk.tidy(".")
    for name in ("p.tk-lock", "q.tk-lock"):
        (tmp_path / name).touch(0o444)
    if not (child := os.fork()):
        try:
            if os.getuid() == 0:
                os.setuid(60001)
            save("p", 1), tk.tidy(".", apply=True)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert (tk.load("p")["a"][0], list(tmp_path.glob("*.tk-lock"))) == (1, [])
