"""Leases on stores whose clock is wrong or whose conditions are lax, and what they cost."""

import datetime
import json
import time
import warnings

import fsspec
import numpy as np
import pytest

import tensorkeep as tk
from s3_mock import BUCKET, s3_mock
from tensorkeep import _native
from tensorkeep._stores import _lease

RUN = f"s3://{BUCKET}/run"
LOCK = f"{RUN}/model.tk-lock"
KEY = "run/model.tk-lock"


@pytest.fixture
def server():
    with s3_mock() as running:
        yield running


@pytest.fixture
def storage(server):
    return _native.Storage.of(RUN)


def rivals_lease(term=30, clock=0.0):
    return json.dumps(["rival", "lease", term, time.time() + clock]).encode()


def waits_in(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "tensorkeep"]


def test_a_lease_costs_one_request_to_take_one_to_release_and_none_to_confirm(server, storage):
    storage.try_lock(LOCK)
    server.requests.clear()
    lease = storage.try_lock(LOCK)
    storage.create(f"{RUN}/model.index", 0, True).close()
    del lease
    assert server.requests == [("put", KEY), ("put", "run/model.index"), ("delete", KEY)]


@pytest.mark.parametrize("skew", [-3600, 0, 3600])
def test_the_age_of_a_lease_is_judged_by_the_stores_clock(server, storage, skew, caplog):
    server.now = lambda: time.time() + skew
    server.objects[KEY] = rivals_lease(clock=-7200), server.now() - 20
    assert storage.is_locked(LOCK)
    assert storage.try_lock_at_once(LOCK) is None

    server.objects[KEY] = rivals_lease(clock=7200), server.now() - 40
    assert not storage.is_locked(LOCK)
    assert storage.try_lock(LOCK) is not None
    assert waits_in(caplog) == []


def test_a_save_waits_only_for_the_rest_of_a_term_and_says_so(server, caplog):
    server.objects[KEY] = rivals_lease(term=3000), int(server.now()) - 3000
    tk.save(f"{RUN}/model", {"w": np.ones(2)})
    assert KEY not in server.objects
    server.objects[KEY] = rivals_lease(term=0.2), server.now()
    tk.save(f"{RUN}/model", {"w": np.ones(2)})
    assert waits_in(caplog)[-1].startswith(f"{LOCK}: waiting up to 1 s")


@pytest.mark.parametrize(("step", "seconds_later"), [(3, 0), (2, 40)], ids=["another step", "expired"])
def test_the_first_save_after_a_kill_at_any_request_does_not_wait(server, monkeypatch, step, seconds_later):
    def manager():
        return tk.train.CheckpointManager(tk.train.Checkpoint(w=np.ones(2)), RUN, 1)

    doomed, left_by_kills = manager(), []
    doomed.save(1)
    with monkeypatch.context() as patch:
        patch.setattr(server, "allows", lambda action, key: left_by_kills.append(dict(server.objects)) or True)
        doomed.save(2)
    assert any(key.endswith(".tk-lock") for objects in left_by_kills for key in objects)

    monkeypatch.setattr(_lease, "_process", _lease._Process())
    monkeypatch.setattr(_lease.Lease, "_watch", lambda lease, *_: pytest.fail(f"it waits for {lease._name}"))
    stopped = time.time()
    server.now = lambda: stopped + seconds_later
    for server.objects in left_by_kills:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*left for a later save")
            assert manager().save(step) == f"{RUN}/ckpt-{step}"
        assert f"run/ckpt-{step}.index" in server.objects
        if seconds_later:
            assert len(server.objects) == 3, "only the state file, the index and the data stay"


def test_of_two_writers_that_both_find_the_path_free_one_is_refused(server):
    def rival_comes_first(action, key):
        # The rival lives, so its lease is new at every look.
        if key == KEY and ("put", KEY) in server.requests:
            server.objects[KEY] = rivals_lease(), server.now()
        return True

    server.allows = rival_comes_first
    with pytest.raises(tk.IoError, match="another save"):
        tk.save(f"{RUN}/model", {"w": np.ones(2)})
    assert list(server.objects) == [KEY]


@pytest.mark.parametrize("conditions", [(), ("If-Match",), ("If-None-Match",)])
def test_a_server_that_ignores_a_condition_is_found_out_and_no_rival_is_overwritten(server, storage, conditions):
    server.conditions = conditions
    with pytest.warns(tk.CheckpointWarning, match="does not honour conditional writes"):
        lease = storage.try_lock(LOCK)
    file = storage.create(f"{RUN}/model.index", 0, True)
    server.objects[KEY] = rivals_lease(), server.now()
    before = dict(server.objects)
    with pytest.raises(tk.IoError, match="another has taken its place"):
        file.close()
    del lease
    with warnings.catch_warnings():
        warnings.simplefilter("error", tk.CheckpointWarning)
        assert storage.try_lock_at_once(LOCK) is None
    assert server.objects == before


def test_a_warning_that_is_made_an_error_leaves_no_lease(server, storage):
    server.conditions = ()
    with warnings.catch_warnings():
        warnings.simplefilter("error", tk.CheckpointWarning)
        with pytest.raises(tk.IoError, match="conditional writes"):
            storage.try_lock(LOCK)
    assert server.objects == {}


def test_a_holder_that_was_suspended_looks_before_it_renews(server, storage, monkeypatch):
    lease = storage.try_lock(LOCK)
    server.conditions = ()
    server.objects[KEY] = rivals_lease(), server.now()
    later = _lease._now() + 40
    monkeypatch.setattr(_lease, "_now", lambda: later)
    with pytest.raises(tk.IoError, match="another has taken its place"):
        storage.remove(f"{RUN}/model.index")
    del lease
    assert b"rival" in server.objects[KEY][0]


def test_another_driver_tells_the_age_of_a_lease_by_its_files(tmp_path):
    folder, memory = f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    lock, storage = f"{folder}/model.tk-lock", _native.Storage.of(folder)
    memory.pipe_file(lock, rivals_lease(clock=-7200))
    assert storage.try_lock_at_once(lock) is None
    memory.store[memory._strip_protocol(lock)].created -= datetime.timedelta(seconds=40)
    assert not storage.is_locked(lock)
    assert storage.try_lock_at_once(lock) is not None
    assert storage.names(folder) == []
