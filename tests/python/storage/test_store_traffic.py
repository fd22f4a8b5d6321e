"""What a run costs on S3, counted at a proxy before a real server: requests, downloaded bytes and waiting."""

import os
import signal
import subprocess
import sys
import textwrap
import uuid

import numpy as np
import pytest

import tensorkeep as tk
from link_proxy import LinkProxy, s3_through
from s3_server import BUCKET

MIB = 1 << 20
MOST_REQUESTS = 20


@pytest.fixture(scope="module")
def link(s3):
    with LinkProxy(s3.endpoint) as proxy, s3_through(proxy.endpoint):
        yield proxy


@pytest.fixture
def folder(link):
    link.delay = 0
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


def manager_in(folder, kept, size=250_000, **options):
    return tk.train.CheckpointManager(tk.train.Checkpoint(w=np.zeros(size, np.float32)), folder, kept, **options)


def requests_of(link, action):
    link.reset()
    action()
    return list(link.requests)


def names_in(s3, folder):
    return sorted(path.rpartition("/")[2] for path in s3.client().ls(folder))


@pytest.mark.parametrize("kept", [1, 3, 22])
def test_a_manager_needs_few_requests_however_many_it_keeps(s3, link, folder, kept):
    filler = manager_in(folder, kept, size=1)
    for _ in range(kept):
        filler.save()
    link.reset()
    manager = manager_in(folder, kept)
    assert len(link.requests) <= MOST_REQUESTS, link.requests
    for _ in range(3):
        requests = requests_of(link, manager.save)
        assert len(requests) <= MOST_REQUESTS, requests
    assert len(manager.checkpoints) == kept
    assert len(names_in(s3, folder)) == 2 * kept + 1


def test_each_file_of_notes_costs_one_request_and_all_are_read_together(link, folder):
    notes = 8
    filler = manager_in(folder, 3, size=1, keep_best=notes)
    for step in range(notes):
        filler.save(metric=step)
    link.delay = 0.05
    link.reset()
    manager = manager_in(folder, 3, keep_best=notes)
    assert sum(".tk-keep" in request for request in link.requests) == notes
    assert len(link.requests) <= MOST_REQUESTS + notes
    assert link.most_at_once > notes // 2
    link.delay = 0
    requests = requests_of(link, lambda: manager.save(metric=notes / 2))
    assert len(requests) <= MOST_REQUESTS + notes, requests
    assert not [request for request in requests if request.startswith("GET") and ".tk-keep" in request]


def test_a_load_spreads_over_many_connections(link, folder):
    tk.save(f"{folder}/model", {"w": np.zeros(24 * MIB, np.uint8)})
    requests = requests_of(link, lambda: tk.load(f"{folder}/model"))
    assert sum(request.startswith("GET") and ".data-" in request for request in requests) == 24


def weights(seed):
    return {name: np.random.default_rng([seed, at]).random(MIB // 2, np.float32) for at, name in enumerate("abc")}


def by_manager(folder, arrays):
    tk.train.CheckpointManager(tk.train.Checkpoint(**arrays), folder, 1).restore_or_initialize()


def by_checkpoint(folder, arrays):
    tk.train.Checkpoint(**arrays).restore(f"{folder}/ckpt-1")


def by_saver(folder, arrays):
    keyed = {f"{name}/.ATTRIBUTES/VARIABLE_VALUE": array for name, array in arrays.items()}
    tk.train.Saver(keyed).restore(f"{folder}/ckpt-1")


def by_load_into(folder, arrays):
    tk.load_into(f"{folder}/ckpt-1", arrays)


@pytest.mark.parametrize("restore", [by_manager, by_checkpoint, by_saver, by_load_into])
def test_a_restore_downloads_each_byte_once_and_assigns_all_or_nothing(s3, link, folder, restore):
    tk.train.CheckpointManager(tk.train.Checkpoint(**weights(1)), folder, 1).save()
    arrays = weights(2)
    link.reset()
    restore(folder, arrays)
    np.testing.assert_equal(arrays, weights(1))
    assert 6 * MIB < link.downloaded < 6.1 * MIB

    data = f"{folder}/ckpt-1.data-00000-of-00001"
    damaged = bytearray(s3.client().cat_file(data))
    damaged[-MIB] ^= 1
    s3.client().pipe_file(data, bytes(damaged))
    arrays = weights(2)
    with pytest.raises(tk.CorruptError):
        restore(folder, arrays)
    np.testing.assert_equal(arrays, weights(2))


def test_a_value_that_is_restored_later_is_not_downloaded_again(link, folder):
    tk.train.CheckpointManager(tk.train.Checkpoint(**weights(1)), folder, 1).save()
    arrays = weights(2)
    checkpoint = tk.train.Checkpoint(a=arrays["a"])
    manager = tk.train.CheckpointManager(checkpoint, folder, 1)
    manager.restore_or_initialize()
    link.reset()
    checkpoint.b, checkpoint.c = arrays["b"], arrays["c"]
    np.testing.assert_equal(arrays, weights(1))
    assert link.requests == []


def test_resuming_from_a_bucket_that_does_not_exist_raises(link):
    with pytest.raises(tk.NotFoundError, match="no-such-bucket"):
        manager_in("s3://no-such-bucket/run", 3).restore_or_initialize()


def test_the_first_save_after_a_kill_leaves_another_steps_leases_alone(s3, link, folder):
    script = f"""
        import os, signal
        import numpy as np
        import tensorkeep as tk
        from tensorkeep._stores._store import Upload

        manager = tk.train.CheckpointManager(tk.train.Checkpoint(w=np.zeros(1, np.float32)), {folder!r}, 1)
        manager.save(1)
        Upload.write = lambda self, data: os.kill(os.getpid(), signal.SIGKILL)
        manager.save(2)
    """
    # A save that waited for these leases would then take them over, and remove them.
    killed = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], env=os.environ | {"TENSORKEEP_LEASE_SECONDS": "60"}
    )
    assert killed.returncode == -signal.SIGKILL
    leases = ["ckpt-2.tk-lock", "ckpt-2.tk-unlisted.tk-lock"]
    assert set(leases) < set(names_in(s3, folder))
    manager = manager_in(folder, 1, size=1)
    assert manager.restore_or_initialize().endswith("ckpt-1")
    manager.save(3)
    assert manager.checkpoints == [f"{folder}/ckpt-3"]
    assert set(leases) < set(names_in(s3, folder))
