"""Keys that may not do everything, missing buckets and checksums, on a mock that refuses as Amazon does."""

import fsspec
import numpy as np
import pytest

import tensorkeep as tk
from s3_mock import BUCKET, s3_mock

RUN = f"s3://{BUCKET}/run"


@pytest.fixture
def server():
    with s3_mock() as running:
        yield running


def resumed(url=RUN):
    weights = np.zeros(2)
    manager = tk.train.CheckpointManager(tk.train.Checkpoint(w=weights), url, max_to_keep=2)
    manager.restore_or_initialize()
    return manager, weights


def train(steps):
    manager, weights = resumed()
    for _ in range(steps):
        weights += 1
        manager.save()
    return weights


def test_keys_limited_to_a_prefix_train_and_resume(server):
    server.allows = lambda action, key: key.startswith("run/")
    train(2)
    assert train(1).tolist() == [3, 3]
    assert tk.load(RUN)["w/.ATTRIBUTES/VARIABLE_VALUE"].tolist() == [3, 3]
    assert {key.partition(".")[0] for key in server.objects} == {"run/checkpoint", "run/ckpt-2", "run/ckpt-3"}
    with pytest.raises(tk.NotFoundError):
        tk.load(f"{RUN}/ckpt-1")
    with pytest.raises(tk.IoError, match=r"[Dd]enied"):
        resumed(f"s3://{BUCKET}/other")


def test_keys_that_may_only_get_objects_load(server):
    train(1)
    for name in ("model.safetensors", "model"):
        tk.save(f"s3://{BUCKET}/{name}", {"w": np.ones(2)}, shards=1)
    server.allows = lambda action, key: action == "get"
    for name in ("model.safetensors", "model", "model.index", "run", "run/"):
        assert [1, 1] in [value.tolist() for value in tk.load(f"s3://{BUCKET}/{name}").values()]
    for name in ("absent.safetensors", ""):
        with pytest.raises(tk.IoError, match=r"[Dd]enied"):
            tk.load(f"s3://{BUCKET}/{name}")


@pytest.mark.parametrize("allowed", [(), ("list",), ("list", "put", "delete"), ("put", "delete")])
def test_a_run_that_may_not_be_read_is_never_started_afresh(server, allowed):
    train(1)
    server.allows = lambda action, key: action in allowed and key.startswith("run/")
    with pytest.raises(tk.IoError):
        resumed()
    with pytest.raises(tk.IoError):
        tk.train.latest_checkpoint(RUN)


def test_keys_that_may_not_list_do_not_overwrite_a_checkpoint_unseen(server):
    tk.save(f"{RUN}/model", {"w": np.ones(2)})
    before = dict(server.objects)
    server.allows = lambda action, key: action != "list"
    with pytest.raises(tk.IoError, match=r"[Dd]enied"):
        tk.save(f"{RUN}/model", {"w": np.zeros(2)})
    assert server.objects == before


@pytest.mark.parametrize("url", ["s3://misspelt/run", "s3://misspelt"])
def test_a_bucket_that_does_not_exist_is_not_an_empty_run(server, url):
    for call in (resumed, tk.train.latest_checkpoint, tk.load):
        with pytest.raises(tk.NotFoundError, match="bucket 'misspelt' does not exist"):
            call(url)
    assert resumed(f"s3://{BUCKET}")[0].latest_checkpoint is None


def test_a_run_that_was_copied_from_a_bucket_since_deleted_resumes(server):
    train(1)
    state = 'model_checkpoint_path: "s3://gone/run/ckpt-1"\nall_model_checkpoint_paths: "s3://gone/run/ckpt-1"\n'
    server.objects["run/checkpoint"] = state.encode(), server.now()
    assert train(1).tolist() == [2, 2]


@pytest.mark.parametrize("algorithm", [None, "CRC32", "SHA1", "SHA256"])
def test_an_upload_is_completed_with_the_checksums_that_were_asked_for(server, algorithm):
    fsspec.config.conf["s3"]["s3_additional_kwargs"] = {"ChecksumAlgorithm": algorithm} if algorithm else {}
    tensors = {"w": np.arange(6 << 18, dtype=np.int32)}
    np.testing.assert_equal(tk.load(tk.save(f"{RUN}/model", tensors)), tensors)
