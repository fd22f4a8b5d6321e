"""Checkpoints within zip and tar archives."""

import gzip
import pickle
import shutil
import tarfile
import zipfile

import h5py
import numpy as np
import pytest
from format_checks import assert_holds, damage, numbers

import tensorkeep as tk
from samples import assert_same_arrays

ARRAYS = {"dense/kernel": numbers(900, 700), "dense/bias": numbers(7)}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "contents").mkdir()
    return tmp_path / "contents"


def pack(folder, kind="zip"):
    return shutil.make_archive(folder.with_name("packed"), kind, folder)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.update(ARRAYS)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("name", ["bert_model.ckpt", "model.safetensors", "model.npz", "model.h5"])
def test_the_one_checkpoint_is_found_however_deep(folder, kind, name):
    inner = folder / "uncased_L-2" / ("längerer Name " * 10)
    inner.mkdir(parents=True)
    (inner / "vocab.txt").write_text("[PAD]\n")
    (inner / f"._{name}.index").write_bytes(b"\0\5\x16\7\0\2\0\0")
    write_hdf5(inner / name) if name.endswith(".h5") else tk.save(inner / name, ARRAYS)
    archive = pack(folder, kind)
    assert_holds(archive, ARRAYS)
    assert tk.list_tensors(archive).format == tk.list_tensors(inner / name).format
    assert tk.verify(archive).unchecked == (2 if (kind, name) == ("tar", "model.h5") else 0)


@pytest.mark.parametrize(
    "case", ["tf2.19-v2-saved-model", "tf2.19-v2-manager", "tf1.1-v1-sharded", "tf1.1-v1-training"]
)
def test_an_archived_folder_opens_as_the_folder_does(fixtures, tmp_path, case):
    archive = shutil.make_archive(tmp_path / "hub", "gztar", fixtures / case)
    assert_same_arrays(tk.load(archive), tk.load(fixtures / case))


@pytest.mark.parametrize("name", ["model.keras", "legacy.pt", "zipped.pt", "frozen.pb", "quantized.tflite"])
@pytest.mark.filterwarnings("ignore:.*no code is run")
def test_every_other_format_too(fixtures, folder, name):
    shutil.copy(fixtures / "other-formats" / name, folder)
    assert_same_arrays(tk.load(pack(folder)), tk.load(folder / name))


def test_several_are_listed_and_one_can_be_named(folder):
    tk.save(folder / "small/model.ckpt", {"w": numbers(1)})
    (folder / "large").mkdir()
    write_hdf5(folder / "large/model.h5")
    archive = pack(folder)
    for look in (tk.open, tk.verify):
        with pytest.raises(tk.NotFoundError, match="2 checkpoints") as raised:
            look(archive)
    listed = str(raised.value).split("\n  ")[1:]
    assert listed == [f"{archive}/large/model.h5", f"{archive}/small/model.ckpt"]
    for path in (listed[0], f"{archive}/large", f"{archive}/large/"):
        assert_holds(path, ARRAYS)
    for path in (listed[1], f"{listed[1]}.index"):
        assert_holds(path, {"w": numbers(1)})
    with pytest.raises(tk.NotFoundError, match=r"small/model\.ckpt"):
        tk.open(f"{archive}/small/other")


def test_a_data_pkl_beside_a_model_does_not_make_it_a_pytorch_file(folder):
    (folder / "project").mkdir()
    (folder / "project/data.pkl").write_bytes(pickle.dumps(["words"]))
    write_hdf5(folder / "project/model.h5")
    assert_same_arrays(tk.load(pack(folder)), ARRAYS)


def test_nothing_in_an_archive_leads_out_of_it(folder, tmp_path):
    outside = tk.save(tmp_path / "secret", ARRAYS)
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{outside}"\n')
    for suffix in (".index", ".data-00000-of-00001"):
        (folder / f"model{suffix}").symlink_to(outside + suffix)
    with pytest.raises(tk.NotFoundError, match="no checkpoint"):
        tk.open(pack(folder, "tar"))


def test_a_hard_link_in_a_tar_is_its_target(folder):
    write_hdf5(folder / "a.h5")
    (folder / "b.h5").hardlink_to(folder / "a.h5")
    archive = pack(folder, "tar")
    with tarfile.open(archive) as opened:
        assert opened.getmember("./b.h5").islnk()
    assert_holds(f"{archive}/b.h5", ARRAYS)


def test_gzip_in_many_members_and_around_one_file(folder):
    write_hdf5(folder / "model.h5")
    whole = (folder / "model.h5").read_bytes()
    parts = [gzip.compress(whole[at : at + 60_000], 1) for at in range(0, len(whole), 60_000)]
    (folder / "model.h5.gz").write_bytes(b"".join(parts) + bytes(100))
    assert_holds(folder / "model.h5.gz", ARRAYS)


def test_the_archives_checksum_covers_what_has_none_of_its_own(folder, tmp_path):
    write_hdf5(folder / "model.h5")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(folder / "model.h5", "model.h5")
    damage(tmp_path / "a.zip", ARRAYS["dense/kernel"])
    with pytest.raises(tk.CorruptError, match=r"a\.zip/model\.h5: tensor .*checksum"):
        tk.load(tmp_path / "a.zip")
    assert [problem.kind for problem in tk.verify(tmp_path / "a.zip").problems] == ["damaged"]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_cut_archive_is_called_so(folder, kind):
    write_hdf5(folder / "model.h5")
    archive = pack(folder, kind)
    with open(archive, "r+b") as file:
        file.truncate(100_000)
    with pytest.raises(tk.CorruptError, match="copied in full"):
        tk.open(archive)
    assert [problem.kind for problem in tk.verify(archive).problems] == ["cut-short"]


def test_what_cannot_be_unpacked_is_refused_by_name(folder, tmp_path):
    np.save(folder / "a.npy", numbers(2))
    with zipfile.ZipFile(tmp_path / "bzip2.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.write(folder / "a.npy", "a.npy")
        archive.writestr("notes.txt", "text")
    with pytest.raises(tk.UnsupportedError, match="zip method 12"):
        tk.open(tmp_path / "bzip2.zip")
    with tarfile.open(tmp_path / "outer.tar", "w") as archive:
        archive.add(pack(folder, "tar"), "inner.tar")
    with pytest.raises(tk.UnsupportedError, match="archive within an archive"):
        tk.open(tmp_path / "outer.tar")


def test_a_bomb_is_refused(tmp_path):
    (tmp_path / "bomb.tar.gz").write_bytes(gzip.compress(bytes(2**24)) * 1000)
    with pytest.raises(tk.UnsupportedError, match="limit of 100 times"):
        tk.open(tmp_path / "bomb.tar.gz")
