"""Whatever a person has at hand opens the checkpoint that they mean, or the error says what is there instead."""

import gzip
import io
import os
import shutil
import tarfile
import unicodedata
import zipfile

import numpy as np
import pytest

import tensorkeep as tk

V2, V1_SHARDS, SAVED_MODEL = "tf1.10-v2-training", "tf1.1-v1-sharded", "tf2.19-v2-saved-model"


def opened(path):
    with tk.open(path) as checkpoint:
        return checkpoint.path


@pytest.fixture
def run(fixtures, tmp_path):
    """A folder in which TensorFlow saved steps 9 and 10."""
    return shutil.copytree(fixtures / V2, tmp_path / "run")


@pytest.mark.parametrize(
    ("case", "typed", "meant"),
    [
        *(
            (V2, f"model.ckpt-9{tail}", "model.ckpt-9")
            for tail in ["", ".index", ".meta", ".data-00000-of-00001", ".data", ".data-?????-of-00001", ".", ".*", "*"]
        ),
        *((V2, typed, "model.ckpt-10") for typed in ["", "checkpoint"]),
        ("tf1.1-v2-sharded", "model.ckpt.data-00003-of-00004", "model.ckpt"),
        ("tf1.1-v2-sharded", "model.ckpt.meta", "model.ckpt"),
        ("tf1.1-v2-sharded", "", "model.ckpt"),
        *(
            (V1_SHARDS, typed, "model.ckpt-?????-of-00003")
            for typed in [
                "",
                "model.ckpt",
                "model.ckpt-00001-of-00003",
                "model.ckpt-?????-of-00003",
                "model.ckpt-*-of-*",
            ]
        ),
        (V1_SHARDS, "model.ckpt-?????-of-?????", "model.ckpt-?????-of-00003"),
        ("tf1.1-v1-training", "", "model.ckpt-10"),
        ("tf1.1-v1-training", "model.ckpt-2.meta", "model.ckpt-2"),
        ("tf1.1-v1-dtypes", "", "model.ckpt"),
        *(
            (SAVED_MODEL, typed, "variables/variables")
            for typed in ["", "saved_model.pb", "fingerprint.pb", "variables", "variables/variables.index"]
        ),
    ],
)
@pytest.mark.parametrize("folder", ["plain", "r[1] é*"])
def test_each_form_leads_to_its_checkpoint(fixtures, tmp_path, folder, case, typed, meant):
    copy = shutil.copytree(fixtures / case, tmp_path / folder)
    assert opened(f"{copy}/{typed}") == f"{copy}/{meant}"
    assert tk.verify(f"{copy}/{typed}").ok


def test_relative_paths_need_no_folder(run, monkeypatch):
    monkeypatch.chdir(run)
    assert [opened(typed) for typed in ["checkpoint", ".", "model.ckpt-9.meta"]] == [
        "model.ckpt-10",
        "./model.ckpt-10",
        "model.ckpt-9",
    ]


@pytest.mark.parametrize("typed", ["{}/model.ckpt-9\r\n", ' "{}/model.ckpt-9" ', "{}\\model.ckpt-9.index"])
def test_a_pasted_path_opens(run, typed):
    assert opened(typed.format(run)) == f"{run}/model.ckpt-9"


def test_a_name_that_exists_as_typed_is_taken_literally(tmp_path):
    names = ["m", "m ", "m*", "m.", "m.index", "a\\b"]
    for number, name in enumerate(names):
        tk.save(tmp_path / name, {"n": number}, format="v2")
    assert [tk.load(tmp_path / name)["n"] for name in names] == list(range(len(names)))


@pytest.mark.parametrize(
    "state",
    [
        b'model_checkpoint_path: "/somewhere/else/model.ckpt-9"\n',
        b'model_checkpoint_path: "C:\\\\Users\\\\me\\\\run\\\\model.ckpt-9"\r\n',
        rb'model_checkpoint_path: "D:\train\run\model.ckpt-9"',
        rb'model_checkpoint_path: "run\model.ckpt-9"',
        b'model_checkpoint_path: ".\\\\run\\\\model.ckpt-9"\r\n',
        b'\xef\xbb\xbfmodel_checkpoint_path: "model.ckpt-9"\r\nall_model_checkpoint_paths: "model.ckpt-9"\r\n',
        pytest.param(b'model_checkpoint_path: "model.ckpt-9.index"\n', marks=pytest.mark.filterwarnings("ignore")),
    ],
)
def test_a_folder_from_elsewhere_opens(run, state):
    (run / "checkpoint").write_bytes(state)
    assert opened(run) == opened(run / "checkpoint") == f"{run}/model.ckpt-9"


def test_a_copied_folder_does_not_lead_back_to_the_original(run, tmp_path):
    (run / "checkpoint").write_text(f'model_checkpoint_path: "{run}/model.ckpt-10"\n')
    copy = shutil.copytree(run, tmp_path / "copy")
    assert opened(copy) == f"{copy}/model.ckpt-10"
    tk.train.remove_checkpoint(copy / "model.ckpt-10")
    for look in [tk.open, tk.verify]:
        with pytest.warns(tk.CheckpointWarning, match="outside its folder"):
            assert look(copy).path == f"{run}/model.ckpt-10"


def test_a_state_file_of_another_name_opens(run):
    (run / "best").write_text('model_checkpoint_path: "model.ckpt-9"\n')
    assert opened(run / "best") == f"{run}/model.ckpt-9"


def test_a_folder_that_passed_through_macos_opens(tmp_path):
    decomposed = unicodedata.normalize("NFD", "modèle")
    tk.save(tmp_path / decomposed, {"w": 1})
    (tmp_path / f"._{decomposed}.index").write_bytes(b"\0\5\26\7\0\2\0\0")
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "modèle"\n')
    with pytest.warns(tk.CheckpointWarning, match="is gone"):
        assert opened(tmp_path) == f"{tmp_path}/{decomposed}"


@pytest.mark.parametrize("typed", ["", "model.ckpt", "model.ckpt-", "model.ckpt*", "other"])
def test_several_that_fit_are_listed_in_order_of_step(run, typed):
    (run / "checkpoint").unlink()
    with pytest.raises(tk.NotFoundError) as caught:
        tk.open(f"{run}/{typed}")
    assert str(caught.value).endswith(f"\n  {run}/model.ckpt-9\n  {run}/model.ckpt-10")


def test_a_damaged_state_file_is_damage_unless_there_is_nothing_to_choose(run):
    (run / "checkpoint").write_text('model_checkpoint_path: "model.ck')
    with pytest.raises(tk.CorruptError, match=r"(?s)tidy.*model\.ckpt-9"):
        tk.open(run)
    tk.train.remove_checkpoint(run / "model.ckpt-9")
    with pytest.warns(tk.CheckpointWarning, match="only checkpoint"):
        assert opened(run) == f"{run}/model.ckpt-10"


def test_safetensors_opens_by_any_of_its_names(tmp_path):
    index = tk.save(tmp_path / "hub" / "model.safetensors", {"a": np.ones(4), "b": np.ones(4)}, shards=2)
    for typed in ["", "model.safetensors", "model.safetensors.index.json", "model-00002-of-00002.safetensors"]:
        assert opened(tmp_path / "hub" / typed) == index
    os.rename(tk.save(tmp_path / "one.safetensors", {"a": 1}), tmp_path / "5e1f")
    assert tk.load(tmp_path / "5e1f") == {"a": 1}


@pytest.mark.parametrize(
    ("removed", "typed", "said"),
    [
        ("model.ckpt-9.index", "model.ckpt-9", r"model\.ckpt-9\.index is missing"),
        ("model.ckpt-9.index", "model.ckpt-9.data-00000-of-00001", r"model\.ckpt-9\.index is missing"),
        ("model.ckpt-9.[id]*", "model.ckpt-9.meta", "graph with no values"),
        ("[cm]*[tx]", "", r"\.index is missing"),
        ("*", "", "no checkpoint in this folder"),
        ("none", "..", r"further down, in:\n.*run"),
        ("none", "deeper/model", "there is no folder"),
    ],
)
def test_what_is_missing_is_named(run, removed, typed, said):
    for path in run.glob(removed):
        path.unlink()
    with pytest.raises(tk.NotFoundError, match=said):
        tk.open(run / typed)


def test_a_dangling_link_a_tilde_and_a_bare_saved_model_are_explained(command, tmp_path):
    assert "only a shell expands" in command("ls", "~/run").stderr
    (tmp_path / "model.index").symlink_to("gone")
    (tmp_path / "export").mkdir()
    (tmp_path / "export" / "saved_model.pb").write_bytes(b"\x08\x01")
    for typed, said in [(tmp_path, "link to a file that is gone"), (tmp_path / "export", "frozen")]:
        with pytest.raises(tk.NotFoundError, match=said):
            tk.open(typed)


def zipped(name, contents=b"x"):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, contents)
    return buffer.getvalue()


FOREIGN = {
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"ab" * 32 + b"\nsize 12345\n",
    "HTML page": b"\n<!DOCTYPE html><html><head><title>Sign in</title></head></html>",
    "error message": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(100),
    "zip archive": zipped("model.ckpt.index"),
    "gzip": gzip.compress(b"checkpoint"),
    "tar archive": tarfile.TarInfo("model").tobuf(),
    "git-annex": b"/annex/objects/SHA256E-s10--abc\n",
}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *((kind, name) for kind in FOREIGN for name in ["model.index", "model.data-00000-of-00001"]),
        # Under these names, a file of a format that is read would be opened as what it is.
        *(
            (kind, name)
            for kind in ["Git LFS", "HTML page", "error message", "git-annex"]
            for name in ["model.ckpt", "model.safetensors"]
        ),
    ],
)
def test_another_kind_of_file_is_named_by_open_and_by_verify(tmp_path, kind, name):
    tk.save(tmp_path / "model", {"w": np.arange(1000.0)})
    (tmp_path / name).write_bytes(FOREIGN[kind])
    with pytest.raises(tk.CorruptError, match=f"{name}.*{kind}"):
        tk.load(tmp_path / name)
    (problem,) = tk.verify(tmp_path / name).problems
    assert (problem.kind, problem.file) == ("foreign-file", str(tmp_path / name))
    assert kind in problem.description


def test_a_renamed_index_is_recognised(run):
    (run / "model.ckpt-9.index").rename(run / "model.index (1)")
    with pytest.raises(tk.CorruptError, match="index of a V2 checkpoint under another name"):
        tk.open(run / "model.index (1)")


@pytest.mark.parametrize("name", ["x.h5", "x.pt", "x.npy", "x.safetensor", "x.SafeTensors", "x.index"])
def test_a_destination_that_promises_another_format_is_refused_unless_told(command, run, name):
    assert command("convert", run, run / name).returncode == 2
    assert not list(run.glob("x.*"))
    assert command("convert", run, run / name, "--format", "v2").returncode == 0


def test_not_even_force_overwrites_a_state_file(command, run):
    state = run / "checkpoint"
    for call in [("convert", run, state, "--format", "v1"), ("cat", run, "global_step", "--npy", state)]:
        assert "state file" in command(*call, "--force").stderr
    assert opened(run) == f"{run}/model.ckpt-10"
