"""Memory, mappings and descriptors follow the work."""

import os
import random
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from process_scripts import run_script

import tensorkeep as tk

MIB = 1 << 20


def open_files_in(folder):
    return sum(os.path.realpath(entry.path).startswith(str(folder)) for entry in os.scandir("/proc/self/fd"))


def test_with_large_pages_a_dropped_tensor_leaves_its_neighbours(tmp_path):
    library = tmp_path / "pages.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("large_pages.c")], check=True)
    tk.save(tmp_path / "m", {f"{i:02}": np.ones([300_001, 700, 20_000][i % 3], "f4") for i in range(30)})
    code = """
        loaded = tk.load("m")
        for name in [*loaded][::2] + [*loaded][1::2]:
            del loaded[name]
            assert all(tensor.all() for tensor in loaded.values()), name
    """
    run_script(tmp_path, code, env=os.environ | {"LD_PRELOAD": str(library)})


def test_a_kept_tensor_holds_about_its_own_memory(tmp_path):
    # Tiny tensors, small ones, and a load that is too small for a block of huge pages.
    for name, count, size in [("tiny", 10_000, 500), ("small", 1000, 8000), ("few", 20, 20_000)]:
        tensors = {f"x{i}": np.ones(size, "f4") for i in range(count)}
        tk.save(tmp_path / name, tensors | {"x10step": 1}, durable=False)
    code = """
        def memory():
            return np.array(open("/proc/self/statm").read().split()[:2], int) * resource.getpagesize() >> 20
        for name, loads in [("tiny", 8), ("small", 8), ("few", 100)]:
            tk.load(name)
            before = memory()
            kept = [tk.load(name)["x10step"] for _ in range(loads)]
            addresses, resident = memory() - before
            assert kept == [1] * loads and resident < 12 and addresses < 100, (name, addresses, resident)
            del kept
    """
    run_script(tmp_path, code, env=os.environ | {"TENSORKEEP_THREADS": "1"})


def test_a_read_with_steps_needs_about_its_result_and_skips_chunks(tmp_path):
    tk.save(tmp_path / "m", {"t": np.broadcast_to(np.float32(1), (128_000, 256))}, durable=False)
    code = """
        def count(file, field):
            return next(int(line.split()[1]) for line in open("/proc/self/" + file) if line.startswith(field))
        reader = tk.open("m")
        peak, fetched = count("status", "VmHWM"), count("io", "rchar")
        assert reader.read("t", np.s_[::-30_000]).shape == (5, 256)
        assert count("io", "rchar") - fetched < 2 << 20
        for index in [np.s_[:, ::128], np.s_[::50], np.s_[::3, 7]]:
            assert reader.read("t", index).all()
        assert count("status", "VmHWM") - peak < 30 << 10
    """
    run_script(tmp_path, code)


@pytest.mark.parametrize("options", [{}, {"format": "v1"}, {"max_shard_bytes": 3 * MIB}], ids=["v2", "v1", "sliced"])
def test_reads_with_steps_give_what_numpy_does(tmp_path, options):
    stored = {"x": np.arange(2_400_000, dtype="f4").reshape(12, 400, 500), "s": np.array([*b"a b c d e".split()], "O")}
    reader = tk.open(tk.save(tmp_path / "m", stored, durable=False, **options))
    choose = random.Random(1).choice

    def any_index(size):
        start, stop = (choose([None, None, choose(range(size))]) for _ in range(2))
        return choose([choose(range(size)), *(slice(start, stop, step) for step in (1, 2, -1, -7, 150, 10**30))])

    for name in ["x"] * 40 + ["s"] * 20:
        index = (*map(any_index, stored[name].shape), ...)
        np.testing.assert_array_equal(reader.read(name, index), stored[name][index], strict=True)


def test_a_reader_maps_a_file_once(tmp_path):
    path = tk.save(tmp_path / "m.safetensors", {f"t{i}": np.full(8, i) for i in range(50)})
    with tk.open(path) as reader:
        kept = [reader.read_many([name], mmap=True) for name in reader]
    assert Path("/proc/self/maps").read_text().count(path) == 1
    assert kept[0]["t0"].tolist() == [0] * 8
    del kept
    assert path not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("format", ["v1", "v2", "safetensors"])
def test_far_from_the_limit_a_reader_keeps_every_shard(tmp_path, format):
    stored = {f"t{i}": i for i in range(150)}
    with tk.open(tk.save(tmp_path / "m", stored, format=format, shards=150, durable=False)) as reader:
        for file in tmp_path.iterdir():
            file.unlink()
        assert reader.read_many() == stored
    assert open_files_in(tmp_path) == 0


@pytest.fixture
def few_descriptors():
    """Leaves the process some 60 descriptors."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 60, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.usefixtures("few_descriptors")
@pytest.mark.parametrize("format", ["v1", "v2", "safetensors"])
def test_more_checkpoints_than_descriptors_can_be_open_and_averaged(tmp_path, monkeypatch, format):
    monkeypatch.chdir(tmp_path)
    paths = [tk.save(f"m{i}", {"w": np.full((2, 3), i, "f4")}, format=format, durable=False) for i in range(201)]
    readers = [tk.open(path) for path in paths]
    tk.average(paths, "mean")
    assert (tk.load("mean")["w"] == 100).all()

    # The first kept its files. The last did not, and says so instead of reading its successor.
    for path in (paths[0], paths[-1]):
        tk.save(path, {"w": np.full((2, 4), -1, "f4")}, format=format, durable=False)
    monkeypatch.chdir("/")
    assert [reader["w"][0, 0] for reader in readers[:-1]] == [*range(200)]
    with pytest.raises(tk.NotFoundError, match="replaced"):
        readers[-1].read("w")


@pytest.mark.usefixtures("few_descriptors")
def test_readers_make_room_when_the_program_has_taken_the_rest(tmp_path):
    readers = [tk.open(tk.save(tmp_path / f"m{i}", {"w": i}, durable=False)) for i in range(12)]
    tk.train.remove_checkpoint(readers[-1].path)
    taken = []
    try:
        with pytest.raises(OSError, match="Too many open files"):
            taken.extend(iter(lambda: os.dup(0), None))
        assert tk.load(tk.save(tmp_path / "new", {"w": 1})) == {"w": 1}
        assert [reader["w"] for reader in readers] == [*range(12)]
    finally:
        for descriptor in taken:
            os.close(descriptor)
