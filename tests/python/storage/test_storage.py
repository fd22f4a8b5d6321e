"""The storage interface's contract, as the engine sees it, on every backend that can be written to."""

import concurrent.futures
import random
import time
import uuid

import numpy as np
import pytest

import tensorkeep as tk
from gcs_emulator import gcs_emulator
from s3_server import BUCKET
from tensorkeep import _native


@pytest.fixture(scope="module")
def gs():
    with gcs_emulator(BUCKET):
        yield


@pytest.fixture(params=["local", "file", "memory", "s3", "gs"])
def folder(request, tmp_path):
    if request.param in ("s3", "gs"):
        request.getfixturevalue(request.param)
    if request.param in ("local", "file"):
        return f"file://{tmp_path}" if request.param == "file" else str(tmp_path)
    return f"{request.param}://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def storage(folder):
    return _native.Storage.of(folder)


def put(storage, path, contents, size=None, piece=1 << 30):
    file = storage.create(path, len(contents) if size is None else size, True)
    for offset in range(0, len(contents), piece):
        file.write(offset, contents[offset : offset + piece])
    file.close()


def get(storage, path):
    file = storage.open(path)
    return file.read(0, file.status().size)


def test_what_is_missing_is_reported_as_missing(storage, folder):
    assert storage.status(f"{folder}/nothing") is None
    assert storage.names(f"{folder}/nothing") == []
    storage.remove(f"{folder}/nothing")
    with pytest.raises(tk.NotFoundError, match="/nothing"):
        storage.open(f"{folder}/nothing")


def test_a_read_gives_the_range_asked_for_and_is_short_only_at_the_end(storage, folder):
    contents = random.Random(0).randbytes(1000)
    put(storage, f"{folder}/file", contents)
    file = storage.open(f"{folder}/file")
    for offset, size in [(0, 1000), (0, 1), (999, 1), (17, 400), (5, 0), (990, 50), (1000, 5), (2000, 5)]:
        assert file.read(offset, size) == contents[offset : offset + size]


def test_an_empty_file_is_a_file(storage, folder):
    put(storage, f"{folder}/empty", b"")
    status = storage.status(f"{folder}/empty")
    assert (status.is_folder, status.size) == (False, 0)
    assert storage.open(f"{folder}/empty").read(0, 10) == b""


@pytest.mark.parametrize(("size", "is_known"), [(16 << 20, True), ((32 << 20) + 1, True), (32 << 20, False)])
def test_a_large_file_survives_odd_writes_and_parallel_reads(storage, folder, size, is_known):
    contents = random.Random(size).randbytes(size)
    put(storage, f"{folder}/large", contents, size if is_known else 0, piece=7_000_001)
    file = storage.open(f"{folder}/large")
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert b"".join(threads.map(lambda offset: file.read(offset, 5_000_000), range(0, size, 5_000_000))) == contents
    storage.remove(f"{folder}/large")


def test_a_listing_has_the_files_and_folders_directly_inside(storage, folder):
    storage.make_folder(f"{folder}/inner")
    for name in ["a", "ab", "inner/deep"]:
        put(storage, f"{folder}/{name}", b"x")
    assert sorted(storage.names(folder)) == sorted(storage.names(folder + "/")) == ["a", "ab", "inner"]
    assert storage.names(f"{folder}/a") == []
    assert storage.status(f"{folder}/inner").is_folder
    with pytest.raises(tk.IoError, match="folder"):
        storage.open(f"{folder}/inner")


def test_names_are_literal(storage, folder):
    names = ["a[1]", "a1", "a*", "a?b", "a b", "a%20b", "a#b", "a+b", "größe"]
    for name in names:
        put(storage, f"{folder}/{name}", name.encode())
    for name in list(names):
        assert sorted(storage.names(folder)) == sorted(names)
        assert get(storage, f"{folder}/{name}") == name.encode()
        storage.remove(f"{folder}/{name}")
        names.remove(name)


def test_doubled_slashes_and_dots_lead_to_the_same_place(storage, folder):
    put(storage, f"{folder}//file", b"x")
    assert get(storage, f"{folder}/./file") == b"x"
    assert storage.canonical(f"{folder}//./file") == storage.canonical(f"{folder}/file")


def test_a_change_shows_at_once(storage, folder):
    path = f"{folder}/file"
    assert (storage.names(folder), storage.status(path)) == ([], None)
    put(storage, path, b"old")
    old = storage.status(path)
    assert (storage.names(folder), old.size) == (["file"], 3)
    assert abs(old.modified - time.time()) < 600
    held_open = storage.open(path)
    assert held_open.status().version == old.version
    put(storage, path, b"new")
    assert storage.status(path).version != old.version
    storage.remove(path)
    assert (storage.names(folder), storage.status(path)) == ([], None)


def test_a_listing_and_an_upload_tell_a_status_as_a_look_does_or_not_at_all(storage, folder):
    file = storage.create(f"{folder}/file", 3, True)
    file.write(0, b"abc")
    file.close()
    looked_up = storage.status(f"{folder}/file")
    assert file.version() in ("", looked_up.version)
    listed = storage.list_with_status(folder)
    assert (listed is None) == storage.is_file_system
    if listed is not None:
        told = [(one.name, one.status.size, one.status.modified, one.status.version) for one in listed]
        assert told == [("file", 3, looked_up.modified, looked_up.version)]


def test_a_shared_file_outlives_its_source(storage, folder):
    put(storage, f"{folder}/source", b"abc")
    assert storage.share(f"{folder}/source", f"{folder}/copy", "", True)
    storage.remove(f"{folder}/source")
    assert get(storage, f"{folder}/copy") == b"abc"
    with pytest.raises(tk.NotFoundError):
        storage.share(f"{folder}/source", f"{folder}/other", "", True)


def test_an_open_file_never_gives_the_bytes_of_its_replacement(storage, folder):
    put(storage, f"{folder}/file", b"old")
    file = storage.open(f"{folder}/file")
    put(storage, f"{folder}/file", b"new")
    if storage.is_file_system:
        assert file.read(0, 3) == b"old"
    else:
        with pytest.raises(tk.NotFoundError, match="replaced"):
            file.read(0, 3)


@pytest.mark.parametrize("size", [10, 20 << 20])
def test_a_write_that_is_given_up_does_no_harm(storage, folder, size):
    put(storage, f"{folder}/file", b"old")
    reader = storage.open(f"{folder}/file")
    file = storage.create(f"{folder}/file", 0, True)
    file.write(0, bytes(size))
    assert reader.read(0, 10) == b"old"
    del file
    assert reader.read(0, 10) == b"old"
    assert storage.names(folder) == ["file"]


def test_a_lock_has_one_holder_at_a_time_and_shows_while_held(storage, folder):
    lock = storage.try_lock(f"{folder}/a.lock")
    assert lock is not None
    assert storage.try_lock(f"{folder}/a.lock") is None
    assert storage.try_lock(f"{folder}/b.lock") is not None
    assert storage.names(folder) == ["a.lock"]
    assert storage.is_locked(f"{folder}/a.lock")
    del lock
    assert not storage.is_locked(f"{folder}/a.lock")
    assert storage.names(folder) == []
    assert storage.try_lock(f"{folder}/a.lock") is not None


@pytest.mark.parametrize(
    ("name", "options"), [("model", {"shards": 2}), ("v1", {"format": "v1"}), ("m.safetensors", {})]
)
def test_a_checkpoint_is_saved_overwritten_and_read(storage, folder, name, options):
    file_counts = set()
    for value in range(3):
        tensors = {"a": np.arange(600.0).reshape(20, 30) + value, "b": np.full(3, value)}
        tk.save(f"{folder}/run/{name}", tensors, **options)
        with tk.open(f"{folder}/run") as checkpoint:
            np.testing.assert_equal(dict(checkpoint), tensors)
            np.testing.assert_equal(checkpoint.read("a", index=np.s_[3:5, 7:]), tensors["a"][3:5, 7:])
        file_counts.add(len(storage.names(f"{folder}/run")))
    assert len(file_counts) == 1
