"""Drivers that have one connection, no transactions, or transactions that publish at another moment."""

import json
import uuid

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

import tensorkeep as tk
from file_servers import ftp_server, sftp_server
from tensorkeep import _native


def weights(value):
    return {f"w{number}": np.arange(140_000, dtype=np.int32) + value + number for number in range(4)}


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("server", [ftp_server, sftp_server])
def test_a_driver_with_one_connection_serves_many_threads_and_a_lease(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_LEASE_SECONDS", "3")
    with server(tmp_path) as url:
        for value in (1, 2):
            tk.save(f"{url}/new/run/model", weights(value), threads=4)
        np.testing.assert_equal(tk.load(f"{url}/new/run", threads=8), weights(2))
        manager = tk.train.CheckpointManager(tk.train.Checkpoint(w=np.ones(2)), f"{url}/managed", max_to_keep=1)
        assert [manager.save(), manager.save()][1] == tk.train.latest_checkpoint(f"{url}/managed")
    np.testing.assert_equal(tk.load(tmp_path / "new/run"), weights(2))
    assert (len(files_in(tmp_path / "new/run")), len(files_in(tmp_path / "managed"))) == (2, 3)


def registered(driver):
    """The scheme of a new subclass."""
    scheme = f"test{uuid.uuid4().hex}"
    fsspec.register_implementation(scheme, type(driver.__name__, (driver,), {"protocol": scheme}))
    return scheme


def test_arrows_drivers_such_as_that_of_hdfs_are_read_from_and_a_save_touches_nothing(tmp_path):
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow.fs import LocalFileSystem

    class Hadoop(ArrowFSWrapper):
        def __init__(self, **options):
            super().__init__(LocalFileSystem(), **options)

    scheme = registered(Hadoop)
    for name in ("model", "model.safetensors"):
        tk.save(tmp_path / name, weights(1))
        before = files_in(tmp_path)
        with pytest.raises(tk.UnsupportedError, match="only read from"):
            tk.save(f"{scheme}://{tmp_path}/{name}", weights(2))
        assert files_in(tmp_path) == before
        np.testing.assert_equal(tk.load(f"{scheme}://{tmp_path}/{name}"), weights(1))


class PublishedByClose(AbstractBufferedFile):
    """As adlfs's files: `commit` and `discard` do nothing."""

    def _initiate_upload(self):
        self.blocks = []

    def _upload_chunk(self, final=False):
        self.blocks.append(self.buffer.getvalue())
        if final:
            self.publish()

    def publish(self):
        self.fs.pipe_file(self.path, b"".join(self.blocks))


class PublishedByCommit(PublishedByClose):
    def _upload_chunk(self, final=False):
        self.blocks.append(self.buffer.getvalue())

    commit = PublishedByClose.publish


class WrittenInPlace(PublishedByClose):
    """As gcsfs's files in a zonal bucket."""

    def _upload_chunk(self, final=False):
        super()._upload_chunk(final=True)

    def commit(self):
        if self.closed:
            raise ValueError("I/O operation on closed file.")


class NeverPublished(PublishedByCommit):
    commit = WrittenInPlace.commit


def folder_written_with(file_type):
    """A new folder, as a URL of a driver with such files, and as one of `memory://`."""
    memory = MemoryFileSystem()

    class Driver(AbstractFileSystem):
        info, ls, cat_file, pipe_file, rm_file = (
            memory.info,
            memory.ls,
            memory.cat_file,
            memory.pipe_file,
            memory.rm_file,
        )

        def _open(self, path, mode, **options):
            return file_type(self, path, mode, **options)

    name = uuid.uuid4().hex
    return f"{registered(Driver)}:///{name}", f"memory://{name}"


@pytest.mark.parametrize("file_type", [PublishedByClose, PublishedByCommit])
def test_a_writer_that_lost_its_lease_does_not_publish_whenever_its_driver_would(file_type):
    folder, in_memory = folder_written_with(file_type)
    tk.save(f"{folder}/model.safetensors", weights(1))
    storage = _native.Storage.of(folder)
    assert storage.names(folder) == ["model.safetensors"]

    lease = storage.try_lock(f"{folder}/model.safetensors.tk-lock")
    file = storage.create(f"{folder}/model.safetensors", 0, True)
    file.write(0, b"late")
    MemoryFileSystem().pipe_file(f"{in_memory}/model.safetensors.tk-lock", json.dumps(["rival", "", 30, 0]).encode())
    with pytest.raises(tk.IoError, match="another has taken its place"):
        file.close()
    del file, lease
    np.testing.assert_equal(tk.load(f"{folder}/model.safetensors"), weights(1))


@pytest.mark.parametrize("file_type", [WrittenInPlace, NeverPublished])
def test_a_driver_that_cannot_publish_in_one_step_is_refused_with_every_file_as_it_was(file_type):
    folder, in_memory = folder_written_with(file_type)
    tk.save(f"{in_memory}/model.safetensors", weights(1))
    with pytest.raises(tk.UnsupportedError, match="only read from"):
        tk.save(f"{folder}/model.safetensors", weights(2))
    assert _native.Storage.of(folder).names(folder) == ["model.safetensors"]
    np.testing.assert_equal(tk.load(f"{folder}/model.safetensors"), weights(1))
