"""Saves by real processes, under mpirun, torchrun and plain fork."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import rank_scripts
import tensorkeep as tk
from launchers import launch, mpirun
from rank_scripts import assert_same, model

SCRIPT = [sys.executable, rank_scripts.__file__]


def assert_tensorflow_reads(tf, path, expected, key="{}"):
    reader = tf.train.load_checkpoint(str(path))
    assert_same({name: reader.get_tensor(key.format(name)) for name in expected}, expected)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_save_comes_back_on_another_number_of_processes_and_another_axis(tf, tmp_path):
    tk.save(tmp_path / "0", model(0))
    for seed, (processes, axis) in enumerate([(2, 0), (3, 1), (4, 0), (1, 1), (4, -1), (2, 1)], start=1):
        mpirun(
            processes, *SCRIPT, "load_then_save", tmp_path / str(seed - 1), seed - 1, tmp_path / str(seed), seed, axis
        )
        assert len(list(tmp_path.glob(f"{seed}.data-*-of-0000{processes}"))) == processes
        assert_tensorflow_reads(tf, tmp_path / str(seed), model(seed))


def test_pieces_that_do_not_fit_and_folders_that_are_not_shared_fail_on_every_rank(tmp_path):
    mpirun(3, *SCRIPT, "refusals", tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_saves_on_one_communicator_disturb_neither_each_other_nor_the_caller(tmp_path):
    mpirun(3, *SCRIPT, "independent_saves", tmp_path)
    for seed in range(4):
        assert_same(tk.load(tmp_path / str(seed)), model(seed))


def test_no_mpi_rank_waits_for_ever(tmp_path):
    mpirun(3, *SCRIPT, "rank_stays_away", tmp_path / "model")
    assert_same(tk.load(tmp_path / "model"), model(1))


def test_no_gloo_rank_waits_for_ever(torch, tmp_path):
    launch(*SCRIPT, "gloo_rank_stays_away", tmp_path)
    assert_same(tk.load(tmp_path / "model"), model(1))


def test_a_rank_killed_at_any_phase_leaves_the_old_checkpoint_and_no_success_or_else_the_new_one(torch, tf, tmp_path):
    results = json.loads(launch(*SCRIPT, "gloo_ranks_die", tmp_path).stdout)
    assert len(results) == 2 * len(rank_scripts.PHASES)
    for result in results:
        path, endings = Path(result["path"]), result["endings"]
        assert endings.pop(result["victim"]) == "killed", result
        committed = result["phase"] in ("before call 5", "after the last call")
        assert set(endings) <= ({"fine", "IoError"} if committed else {"IoError"}), result
        assert_same(tk.load(path), model(2 if committed else 1))
        assert_tensorflow_reads(tf, path, model(2 if committed else 1))
        tk.save(path, model(3), durable=False)
        assert len(names_in(path.parent)) == 2, result


def test_a_job_that_mpirun_ends_over_a_killed_rank_leaves_a_whole_checkpoint(tmp_path):
    tk.save(tmp_path / "model", model(1))
    for phase in rank_scripts.PHASES[:5]:
        job = mpirun(2, *SCRIPT, "mpi_rank_dies", tmp_path / "model", phase, check=False)
        assert "signal 9" in job.stdout + job.stderr
        assert "saved" not in job.stdout
        assert_same(tk.load(tmp_path / "model"), model(1))


def test_dtensors_move_between_any_placements_and_meshes(torch, tmp_path):
    launch(*SCRIPT, "dtensors", tmp_path)
    assert tk.load(tmp_path / "stage")["w"].ravel().tolist() == list(range(40))
    for row in range(2):
        assert_same(tk.load(tmp_path / f"row-{row}"), model(row))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_all_ranks_resume_from_one_checkpoint_though_only_one_meets_the_damage(tf, tmp_path, asynchronous):
    mpirun(2, *SCRIPT, "managed", tmp_path, 0, 3, 0, asynchronous)
    assert [path.name for path in sorted(tmp_path.glob("*.index"))] == ["ckpt-2.index", "ckpt-3.index"]
    assert tf.train.latest_checkpoint(tmp_path) == str(tmp_path / "ckpt-3")
    assert_tensorflow_reads(tf, tmp_path, model(3), "state/{}/.ATTRIBUTES/VARIABLE_VALUE")
    mpirun(3, *SCRIPT, "managed", tmp_path, 3, 0, 1, asynchronous)

    shard = tmp_path / "ckpt-3.data-00001-of-00002"
    contents = bytearray(shard.read_bytes())
    contents[contents.index(model(3)["table"][-1].tobytes())] ^= 1
    shard.write_bytes(contents)
    assert "ckpt-3" in mpirun(2, *SCRIPT, "managed", tmp_path, 2, 0, 0, asynchronous).stderr


def test_a_background_save_that_fails_on_one_rank_fails_on_all_and_the_next_one_works(tmp_path):
    mpirun(2, *SCRIPT, "managed_failure", tmp_path)


def test_the_mpi_examples_save_what_tensorflow_reads(tf, example, root, tmp_path):
    expected = {"table": np.arange(64_000, dtype=np.float32).reshape(1000, 64), "bias": np.full(64, 0.5, np.float32)}
    for name, program in [("cpp", [example("mpi_save")]), ("python", [sys.executable, root / "examples/mpi_save.py"])]:
        assert "rank 2 has columns from 42 to 63999" in mpirun(3, *program, tmp_path / name).stdout
        assert_tensorflow_reads(tf, tmp_path / name, expected)


def test_convert_joins_the_slices_that_tensorflow_cannot(tf, command, tmp_path):
    whole = np.arange(12, dtype=np.float16).reshape(4, 3)
    tk.save(tmp_path / "sliced", {"w": [rank_scripts.share(whole, rank, 2, 0) for rank in range(2)]})
    with pytest.raises(Exception, match="not supported"):
        tf.train.load_variable(str(tmp_path / "sliced"), "w")
    assert command("convert", tmp_path / "sliced", tmp_path / "joined").returncode == 0
    assert_tensorflow_reads(tf, tmp_path / "joined", {"w": whole})


@pytest.mark.parametrize("processes", [2, 8])
def test_a_rank_reads_little_more_than_its_own_rows(tmp_path, processes):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    table = np.random.default_rng(0).random((100_003, 128), np.float32)
    tk.save(tmp_path / "model", {"table": [rank_scripts.share(table, rank, 3, 0) for rank in range(3)]}, durable=False)
    for rank in range(processes):
        expected = rank_scripts.share(table, rank, processes, 0)
        part = tk.Sharded(np.empty_like(expected.local), shape=table.shape, offset=expected.offset)
        before = bytes_read()
        tk.load_into(tmp_path / "model", {"table": part})
        assert part.local.nbytes <= bytes_read() - before <= 1.1 * part.local.nbytes
        assert_same({"table": part}, {"table": expected})


def test_a_group_of_another_kind_or_a_senseless_timeout_is_refused(tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="mpi4py"):
        tk.save(tmp_path / "model", {}, group=4)
    monkeypatch.setenv("TENSORKEEP_GROUP_TIMEOUT", "soon")
    with pytest.raises(tk.InvalidArgumentError, match="TENSORKEEP_GROUP_TIMEOUT"):
        tk.save(tmp_path / "model", {}, group=4)
