"""What is particular to URLs: a real S3 server, two writers, and messages."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import traceback
import tracemalloc
import uuid

import fsspec
import numpy as np
import pytest

import rank_scripts
import tensorkeep as tk
from launchers import mpirun
from s3_server import ACCESS_KEY, BUCKET, SECRET_KEY, free_ports
from tensorkeep import _native
from tensorkeep._stores import _s3, _s3_slot, _s3_upload
from tensorkeep._stores._store import MOST_PARTS

MIB = 1 << 20


@pytest.fixture
def folder(s3):
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


class Requests(list):
    """The (method, URL, arguments) of each S3 request for an object's bytes. `before` is called with each of them."""

    def before(self, method, url, arguments):
        pass

    def ranges(self, mark):
        asked = [arguments["Range"] for method, url, arguments in self if method == "get_object" and mark in url]
        return [tuple(map(int, text.removeprefix("bytes=").split("-"))) for text in asked]


@pytest.fixture
def requests(monkeypatch):
    seen = Requests()
    request = _s3.S3Store.request

    async def recorded(store, method, url, **arguments):
        seen.append((method, url, {name: value for name, value in arguments.items() if name != "Body"}))
        seen.before(method, url, arguments)
        return await request(store, method, url, **arguments)

    monkeypatch.setattr(_s3.S3Store, "request", recorded)
    return seen


def weights(value, megabytes=0):
    return {"w": np.arange(megabytes * MIB // 4 + 1, dtype=np.int32) + value}


def assert_holds(path, tensors):
    np.testing.assert_equal(tk.load(path), tensors)


def names_in(s3, folder):
    return sorted(path.rpartition("/")[2] for path in s3.client().ls(folder))


def unfinished_uploads(s3, folder):
    uploads = s3.client().list_multipart_uploads(BUCKET)
    return [upload for upload in uploads if folder.rpartition("/")[2] in upload["Key"]]


def python(script, *arguments, start=subprocess.run, **options):
    code = "import os, signal, sys, numpy as np, tensorkeep as tk\n" + textwrap.dedent(script)
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def python_command(*arguments, **environment):
    command = [sys.executable, "-m", "tensorkeep", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=300)


def test_tensorflow_reads_what_was_saved_to_s3_and_the_reverse(tf, s3, folder, tmp_path):
    for value in (1, 2):
        tk.save(f"{folder}/ours/model", weights(value, 17))
    s3.client().get(f"{folder}/ours/", f"{tmp_path}/ours", recursive=True)
    np.testing.assert_equal(tf.train.load_variable(f"{tmp_path}/ours/model", "w"), weights(2, 17)["w"])

    tf.train.CheckpointManager(tf.train.Checkpoint(w=tf.Variable([4, 5])), f"{tmp_path}/theirs", 1).save()
    s3.client().put(f"{tmp_path}/theirs/", f"{folder}/theirs", recursive=True)
    assert tk.load(f"{folder}/theirs")["w/.ATTRIBUTES/VARIABLE_VALUE"].tolist() == [4, 5]


def test_the_installed_command_takes_urls(folder, tmp_path):
    tk.save(tmp_path / "model", weights(1))
    assert python_command("convert", tmp_path / "model", f"{folder}/model").returncode == 0
    assert python_command("diff", tmp_path / "model", folder).returncode == 0
    missing = python_command("ls", f"{folder}/absent")
    assert (missing.returncode, f"{folder}/absent" in missing.stderr) == (1, True)


def test_listing_fetches_no_tensor_data(folder, requests, capfd):
    tk.save(f"{folder}/model", {f"{uuid.uuid4().hex}/kernel": np.zeros(4) for _ in range(20_000)})
    requests.clear()
    assert _native.run_command(["ls", f"{folder}/model"]) == 0
    assert capfd.readouterr().out.count("/kernel") == 20_000
    assert requests.ranges(".data-") == []
    assert 1 <= len(requests.ranges(".index")) <= 3


def test_reads_are_ranged_parallel_and_of_a_megabyte_or_more(folder, requests, monkeypatch):
    tensors = weights(0, 48) | {f"small/{number}": np.full(256, number) for number in range(2000)}
    tk.save(f"{folder}/model", tensors)
    with tk.open(f"{folder}/model") as checkpoint:
        assert checkpoint.read("w", index=np.s_[5_000_000:5_000_002]).tolist() == [5_000_000, 5_000_001]
    assert [last + 1 - first for first, last in requests.ranges(".data-")] == [MIB // 4]

    requests.clear()
    read, waiting, together = _s3.S3Store.read, [], threading.Event()

    def read_in_company(store, url, *arguments):
        if ".data-" in url:
            waiting.append(url)
            if len(waiting) >= 3:
                together.set()
            assert together.wait(60)
        read(store, url, *arguments)

    monkeypatch.setattr(_s3.S3Store, "read", read_in_company)
    assert_holds(f"{folder}/model", tensors)
    assert len(requests.ranges(".data-")) <= 48 + 4 + 2


def test_an_upload_streams_in_bounded_memory_and_the_index_goes_last(folder, requests, monkeypatch):
    monkeypatch.setattr(_s3_upload, "BYTES_IN_FLIGHT", 40 * MIB)
    tensors = {"w": np.zeros(256 * MIB, np.uint8)}
    tk.save(f"{folder}/warm-up", weights(0))
    tracemalloc.start()
    try:
        tk.save(f"{folder}/model", tensors)
        assert tracemalloc.get_traced_memory()[1] < 80 * MIB
    finally:
        tracemalloc.stop()
    writes = [(method, url.rpartition(".")[2]) for method, url, _ in requests if "/model." in url and "lock" not in url]
    assert writes.count(("upload_part", "data-00000-of-00001")) == 52
    assert writes[-2:] == [("complete_multipart_upload", "data-00000-of-00001"), ("put_object", "index")]


@pytest.mark.parametrize("size", [0, 1, 160_000 * MIB, 160_000 * MIB + 1, 5 << 40])
def test_parts_stay_within_the_limits_of_s3_up_to_its_largest_object(size):
    parts = [_s3_upload.part_bytes(size, number) for number in range(MOST_PARTS)]
    assert 5 * MIB <= min(parts) <= max(parts) <= 5 << 30
    assert sum(parts) >= (size or 5 << 40)


def test_a_failure_at_any_request_of_an_overwrite_leaves_the_old_checkpoint_and_no_upload(s3, folder, requests):
    failed = []

    def fail_at(number):
        def before(method, url, arguments):
            if len(requests) == number:
                failed.append((method, url.rpartition(".")[2]))
                raise RuntimeError("the network is down")

        return before

    tk.save(f"{folder}/model", weights(1))
    new = weights(2, 6)
    while ("put_object", "index") not in failed:
        requests.clear()
        requests.before = fail_at(len(failed) + 1)
        with pytest.raises(tk.IoError, match="the network is down"):
            tk.save(f"{folder}/model", new)
        del requests.before
        assert_holds(f"{folder}/model", weights(1))
        assert unfinished_uploads(s3, folder) == []
    assert "complete_multipart_upload" in dict(failed)
    tk.save(f"{folder}/model", new)
    assert_holds(f"{folder}/model", new)
    assert len(names_in(s3, folder)) == 2


@pytest.mark.parametrize("method", ["upload_part", "put_object"])
def test_a_server_stopped_in_mid_save_leaves_the_old_checkpoint(s3, folder, requests, method):
    def stop_server(called, url, arguments):
        if called == method and (url.endswith(".index") or arguments.get("PartNumber") == 6):
            s3.kill()

    tk.save(f"{folder}/model", weights(1, 1))
    requests.before = stop_server
    try:
        with pytest.raises(tk.IoError, match=f"{folder}/model"):
            tk.save(f"{folder}/model", weights(2, 31))
        with pytest.raises(tk.IoError, match=r"[Cc]onnect"):
            tk.train.CheckpointManager(tk.train.Checkpoint(), folder, max_to_keep=1).restore_or_initialize()
    finally:
        del requests.before
        s3.kill()
        s3.start()
    assert_holds(f"{folder}/model", weights(1, 1))

    tk.save(f"{folder}/model", weights(3, 17))
    assert_holds(f"{folder}/model", weights(3, 17))
    assert (len(names_in(s3, folder)), unfinished_uploads(s3, folder)) == (2, [])


def test_no_listing_cache_hides_a_save_made_elsewhere(s3, folder, tmp_path):
    manager = tk.train.CheckpointManager(tk.train.Checkpoint(w=np.zeros(2)), tmp_path, max_to_keep=None)
    assert tk.train.latest_checkpoint(folder) is None
    for number in (1, 2):
        manager.save()
        s3.client().put(f"{tmp_path}/", folder, recursive=True)
        assert tk.train.latest_checkpoint(folder) == f"{folder}/ckpt-{number}"
        assert f"ckpt-{number}.index" in _native.Storage.of(folder).names(folder)
        fsspec.filesystem("s3").ls(folder)


# Saves 7s, but stops for `sys.argv[2]` just before it would publish the object whose name has `sys.argv[3]`.
PAUSING_SAVE = """
    from tensorkeep._stores._store import Upload
    close = Upload.close
    def pause_and_close(upload):
        if sys.argv[3] in upload._url:
            print("paused", flush=True)
            input() if sys.argv[2] == "input" else os.kill(os.getpid(), signal.Signals[sys.argv[2]])
        close(upload)
    Upload.close = pause_and_close
    tk.save(sys.argv[1], {"w": np.full(9 << 20, 7, np.int32)})
"""


@contextlib.contextmanager
def paused_save(path, how, where, lease_seconds):
    environment = os.environ | {"TENSORKEEP_LEASE_SECONDS": str(lease_seconds)}
    with python(
        PAUSING_SAVE, path, how, where, start=subprocess.Popen, stdin=subprocess.PIPE, env=environment
    ) as other:
        try:
            assert other.stdout.readline() == "paused\n", other.stderr.read()
            yield other
        finally:
            other.kill()


def test_a_second_writer_is_refused_while_the_first_lives(folder):
    with paused_save(f"{folder}/model", "input", ".index", 6) as first:
        assert _native.Storage.of(folder).is_locked(f"{folder}/model.tk-lock")
        with pytest.raises(tk.IoError, match="another save"):
            tk.save(f"{folder}/model", weights(2))
        assert (first.communicate("\n")[1], first.returncode) == ("", 0)
    assert (tk.load(f"{folder}/model")["w"] == 7).all()


def test_the_next_save_takes_over_from_a_dead_one_and_clears_its_upload(s3, folder):
    with paused_save(f"{folder}/model", "SIGKILL", ".data", 1):
        assert len(unfinished_uploads(s3, folder)) == 1
    assert "model.tk-lock" in names_in(s3, folder)
    tk.save(f"{folder}/model", weights(2, 17))
    assert (len(names_in(s3, folder)), unfinished_uploads(s3, folder)) == (2, [])


@pytest.mark.parametrize("where", [".data", ".index"])
def test_a_writer_that_wakes_after_a_takeover_changes_nothing(s3, folder, where):
    with paused_save(f"{folder}/model", "SIGSTOP", where, 1) as sleeper:
        tk.save(f"{folder}/model", weights(2))
        sleeper.send_signal(signal.SIGCONT)
        assert "another has taken its place" in sleeper.communicate()[1]
    assert_holds(f"{folder}/model", weights(2))
    assert (len(names_in(s3, folder)), unfinished_uploads(s3, folder)) == (2, [])


def test_a_store_without_conditional_writes_is_still_saved_to(folder, requests, monkeypatch):
    import botocore.exceptions

    monkeypatch.setattr(_s3_slot, "_honours_conditions", {})

    def refuse_conditions(method, url, arguments):
        if method == "put_object" and arguments.keys() & {"IfMatch", "IfNoneMatch"}:
            raise OSError from botocore.exceptions.ClientError({"Error": {"Code": "NotImplemented"}}, "PutObject")

    requests.before = refuse_conditions
    with pytest.warns(tk.CheckpointWarning, match="conditional writes"):
        tk.save(f"{folder}/model", weights(1))
    assert_holds(f"{folder}/model", weights(1))


def test_an_earlier_version_of_an_object_is_read_and_not_written(s3):
    client, url = s3.client(), "s3://versioned/model.safetensors"
    client.call_s3("create_bucket", Bucket="versioned")
    client.call_s3("put_bucket_versioning", Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    versions = [client.info(tk.save(url, weights(value)))["VersionId"] for value in range(2)]
    for value, version in enumerate(versions):
        assert_holds(f"{url}?versionId={version}", weights(value))
    with pytest.raises(tk.UnsupportedError, match="versionId"):
        tk.save(f"{url}?versionId={versions[0]}", weights(2))


def test_a_large_object_is_copied_in_parts_inside_the_store(s3, folder, requests, monkeypatch):
    monkeypatch.setattr(_s3_upload, "_COPIED_PART_BYTES", 5 * MIB)
    source = tk.save(f"{folder}/model.safetensors", weights(1, 11))
    requests.clear()
    assert _native.Storage.of(folder).share(source, f"{folder}/copy.safetensors", "", True)
    methods = [method for method, _, _ in requests]
    assert (methods.count("upload_part_copy"), "get_object" in methods) == (3, False)
    assert_holds(f"{folder}/copy.safetensors", weights(1, 11))


def test_a_group_saves_to_s3_and_loads_from_it(folder):
    tk.save(f"{folder}/first", rank_scripts.model(1))
    mpirun(2, sys.executable, rank_scripts.__file__, "load_then_save", f"{folder}/first", 1, f"{folder}/second", 2, 0)
    rank_scripts.assert_same(tk.load(f"{folder}/second"), rank_scripts.model(2))


def test_a_saver_keeps_and_restores_checkpoints_in_a_folder_that_was_never_made(s3, folder):
    tensors = weights(0)
    saver = tk.train.Saver(tensors, max_to_keep=1)
    for step in (1, 2):
        tensors["w"][:] = step
        saver.save(f"{folder}/model", global_step=step)
    tensors["w"][:] = 0
    saver.restore(tk.train.latest_checkpoint(folder))
    assert tensors["w"].tolist() == [2]
    assert {name.partition(".")[0] for name in names_in(s3, folder)} == {"checkpoint", "model-2"}


def test_the_example_resumes_and_keeps_two_checkpoints(s3, folder, root):
    command = [sys.executable, root / "examples" / "object_store.py", folder]
    outputs = [subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2)]
    assert outputs[1] == f"resumed from {folder}/ckpt-3\n{folder}/ckpt-6 has [6. 6.]\n"
    assert {name.partition(".")[0] for name in names_in(s3, folder)} == {"checkpoint", "ckpt-5", "ckpt-6"}


def test_the_cpp_example_saves_to_a_storage_of_its_own(example):
    output = subprocess.run([example("custom_storage")], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["weights[0] = 2", "model.data-00000-of-00002", "model.index"]


def test_a_reader_works_on_both_sides_of_a_fork(folder):
    tk.save(f"{folder}/model", weights(1))
    script = """
        reader = tk.open(sys.argv[1] + "/model")
        if os.fork() == 0:
            tk.save(sys.argv[1] + "/child", {"w": reader["w"] + 1})
            sys.exit()
        assert os.wait()[1] == 0
        print(reader["w"], tk.load(sys.argv[1] + "/child")["w"])
    """
    result = python(script, folder, env=os.environ | {"PYTHONWARNINGS": "ignore"}, timeout=120)
    assert (result.stdout, result.stderr, result.returncode) == ("[1] [2]\n", "", 0)


def test_a_background_save_is_finished_at_exit_also_where_the_endpoint_has_a_name(s3, folder):
    script = """
        checkpoint = tk.train.Checkpoint(w=np.ones(10 << 20, np.float32))
        manager = tk.train.CheckpointManager(checkpoint, sys.argv[1], max_to_keep=1, asynchronous=True)
        manager.save()
    """
    # Looking a name up needs a thread pool, which Python closes early in its exit.
    options = {"endpoint_url": s3.endpoint.replace("127.0.0.1", "localhost")}
    options["config_kwargs"] = {
        "connector_args": {"use_dns_cache": False, "force_close": True, "keepalive_timeout": None}
    }
    result = python(script, folder, env=os.environ | {"FSSPEC_S3": json.dumps(options)}, timeout=120)
    assert (result.stderr, result.returncode) == ("", 0)
    assert tk.load(folder)["w/.ATTRIBUTES/VARIABLE_VALUE"].all()


def test_options_come_from_fsspecs_configuration_and_no_message_shows_a_key(s3, folder, monkeypatch):
    tk.save(f"{folder}/model", weights(1))
    for options in [{"secret": "wrong-secret"}, {"key": "pasted-key\n"}, {"token": "pasted-token\n"}]:
        monkeypatch.setitem(fsspec.config.conf, "s3", {"key": ACCESS_KEY, "secret": SECRET_KEY} | options)
        for call in (tk.load, functools.partial(tk.save, tensors=weights(2))):
            with pytest.raises(tk.IoError, match=f"{folder}/model") as failure:
                call(f"{folder}/model")
            text = "".join(traceback.format_exception(failure.value.with_traceback(None)))
            assert not [word for word in ("wrong-", "pasted-", ACCESS_KEY, SECRET_KEY) if word in text]


def test_no_message_shows_the_credentials_in_a_url(s3):
    host = f"127.0.0.1:{free_ports(1)[0]}"
    for url in [f"s3://me:hush-hush@{BUCKET}/a", f"http://me:hush-hush@{host}/a", f"http://{host}/a?sig=hush-hush"]:
        result = python_command("ls", url)
        assert result.returncode != 0
        assert "/a" in result.stderr
        assert "hush" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("absent", "url", "advice"),
    [
        ("s3fs", "s3://bucket/model", "pip install s3fs"),
        ("fsspec", "s3://bucket/model", "pip install s3fs"),
        ("gcsfs", "gs://bucket/model", "pip install gcsfs"),
        ("aiohttp", "https://127.0.0.1/model", "pip install 'fsspec[http]'"),
        ("nothing", "s4://bucket/model", "no driver for s4://"),
    ],
)
def test_a_missing_driver_is_named(absent, url, advice):
    script = "assert 'fsspec' not in sys.modules; sys.modules[sys.argv[1]] = None; tk.load(sys.argv[2])"
    last_line = python(script, absent, url).stderr.splitlines()[-1]
    assert "UnsupportedError" in last_line
    assert advice in last_line


def test_a_link_signed_by_s3_is_read_from_and_a_bad_signature_is_named(s3, folder):
    link = s3.client().sign(tk.save(f"{folder}/model.safetensors", weights(1)))
    assert_holds(link, weights(1))
    with pytest.raises(tk.IoError, match="403"):
        tk.load(link.replace("Signature=", "Signature=0"))


def test_a_checkpoint_that_was_replaced_under_its_reader_is_not_called_damaged(tmp_path):
    url = f"memory://{tmp_path.name}/model"
    with tk.open(tk.save(url, weights(1, 1))) as checkpoint:
        # The second overwrite brings the data file's first name back.
        tk.save(url, weights(2, 1))
        tk.save(url, weights(3, 1))
        with pytest.raises(tk.NotFoundError, match="replaced") as refusal:
            checkpoint["w"]
    assert "checksum" not in str(refusal.value)
