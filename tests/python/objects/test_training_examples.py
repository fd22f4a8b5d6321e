"""Each training example is killed, resumes, and ends bit for bit where an unbroken run does."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk
from launchers import launch, torchrun
from s3_server import free_ports

EXAMPLES = Path(__file__).parents[3] / "examples"
FSDP = "torch.distributed.fsdp,torch._dynamo"


def assert_same_bits(first, second, ignored=()):
    assert list(first) == list(second)
    for key in first.keys() - set(ignored):
        bits = (array.tolist() if array.dtype == object else array.tobytes() for array in (first[key], second[key]))
        assert next(bits) == next(bits), key


def forked_runs(modules, example, *runs):
    """For each run, the exit statuses of its ranks and the step at which it started."""
    plan = [
        (ranks, port, list(map(str, rest))) for (ranks, *rest), port in zip(runs, free_ports(len(runs)), strict=True)
    ]
    done = launch(
        sys.executable, Path(__file__).with_name("forked_runs.py"), modules, EXAMPLES / example, json.dumps(plan)
    )
    results = json.loads(done.stdout)
    assert all(statuses[0] in (0, -signal.SIGKILL) for statuses, _ in results), done.stderr
    return [(statuses, int(re.search(r"starting at \w+ (\d+)", output)[1])) for statuses, output in results]


def check_resuming(modules, example, folder, death, ranks=1, arguments=(), file="", ignored=()):
    unbroken, killed, resumed = forked_runs(
        modules,
        example,
        (ranks, folder / "unbroken", *arguments),
        (ranks, folder / "broken", *arguments, death),
        (ranks, folder / "broken", *arguments),
    )
    assert unbroken == ([0] * ranks, 0)
    assert -signal.SIGKILL in killed[0]
    assert resumed[0] == [0] * ranks
    assert death / 2 < resumed[1] <= death
    tensors = tk.load(folder / "unbroken" / file)
    assert_same_bits(tensors, tk.load(folder / "broken" / file), ignored)
    return tensors


def test_the_cpp_example(example, tmp_path):
    def run(*arguments):
        call = [example("train_and_resume"), *map(str, arguments)]
        result = subprocess.run(call, capture_output=True, text=True, timeout=300)
        return result.returncode, int(result.stdout.split()[3]), result.stdout.split()[-1]

    status, start, loss = run(tmp_path / "unbroken")
    assert (status, start) == (0, 0)
    assert float(loss) < 0.03
    # Before the first save, just after starting one, and between two.
    for death in (50, 600, 1450):
        assert run(tmp_path / "broken", death)[0] == -signal.SIGKILL
    status, start, resumed_loss = run(tmp_path / "broken")
    assert (status, resumed_loss) == (0, loss)
    assert 1450 / 2 < start <= 1450
    tensors = tk.load(tmp_path / "unbroken")
    assert_same_bits(tensors, tk.load(tmp_path / "broken"))
    assert tensors["model/kernel/.OPTIMIZER_SLOT/optimizer/momentum/.ATTRIBUTES/VARIABLE_VALUE"].shape == (16, 2)


def test_the_pytorch_example(torch, tmp_path):
    tensors = check_resuming("torch._dynamo", "train_pytorch.py", tmp_path, 140)
    assert tensors["optimizer/state/0/exp_avg/.ATTRIBUTES/VARIABLE_VALUE"].any()


def test_the_ddp_example(torch, tmp_path):
    tensors = check_resuming("torch._dynamo", "train_ddp.py", tmp_path, 50, ranks=2)
    assert tensors["model/1..running_mean/.ATTRIBUTES/VARIABLE_VALUE"].any()
    assert len(set(tensors["generator/.ATTRIBUTES/PER_RANK_JSON"])) == 2


def test_the_fsdp2_example_which_also_resumes_on_more_processes(torch, tmp_path):
    unbroken = check_resuming(FSDP, "fsdp_training.py", tmp_path, 5, ranks=2, arguments=[7])
    runs = forked_runs(FSDP, "fsdp_training.py", (2, tmp_path / "grown", 3), (3, tmp_path / "grown", 7))
    assert runs == [([0, 0], 0), ([0, 0, 0], 3)]
    grown = tk.load(tmp_path / "grown")
    assert grown.keys() == unbroken.keys()
    assert any("exp_avg_sq" in name for name in grown)
    for name in (name for name in grown if grown[name].dtype != object):
        np.testing.assert_allclose(grown[name], unbroken[name], rtol=1e-4, atol=1e-6, err_msg=name)


@pytest.mark.slow
def test_the_fsdp2_example_under_torchrun(torch, tmp_path):
    torchrun(2, EXAMPLES / "fsdp_training.py", tmp_path, 2)
    assert tk.train.latest_checkpoint(tmp_path).endswith("ckpt-2")


def test_the_flax_example(tmp_path):
    tensors = check_resuming("flax.nnx,optax", "train_flax.py", tmp_path, 45)
    assert tensors["model/dropout/rngs/count/.ATTRIBUTES/VARIABLE_VALUE"] == 60


@pytest.mark.parametrize(
    "backend", ["tensorflow", *(pytest.param(one, marks=pytest.mark.slow) for one in ("jax", "torch"))]
)
def test_the_keras_example(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    tensors = check_resuming("keras", "train_keras.py", tmp_path, 5)
    assert tensors["model/optimizer/_iterations/.ATTRIBUTES/VARIABLE_VALUE"] == 24


def test_the_lightning_example(torch, tmp_path):
    # The rest of the state names the folder.
    options = {"file": "last.ckpt", "ignored": ["_TENSORKEEP_STATE_JSON"]}
    tensors = check_resuming("lightning,torch._dynamo", "train_lightning.py", tmp_path, 5, **options)
    assert tensors["optimizer_states/0/state/0/step"] == 24
