"""State that differs by rank, stopping together, uneven meshes, and the libraries that `group=` needs."""

import os
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk
from launchers import launch

SCRIPT = [sys.executable, Path(__file__).with_name("rank_states.py")]


@pytest.fixture(autouse=True)
def helpers_on_the_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)


def test_each_rank_gets_its_own_state_rank_zero_gives_the_rest_and_all_stop_together(torch, tmp_path):
    launch(*SCRIPT, "states", tmp_path)


def test_fsdp2_over_tensor_parallelism_with_50257_rows_on_a_4_by_2_mesh(torch, tf, tmp_path):
    launch(*SCRIPT, "uneven_rows", tmp_path)
    for layer, rows in enumerate((50_257, 5)):
        stored = tf.train.load_variable(str(tmp_path / "model"), f"model/{layer}..weight/.ATTRIBUTES/VARIABLE_VALUE")
        assert np.array_equal(stored.ravel(), np.arange(2 * rows))


@pytest.mark.parametrize(
    ("package", "version", "module", "kind", "least"),
    [
        ("torch", "2.8.0+cpu", "torch.distributed", "ProcessGroup", "2.9"),
        ("mpi4py", "3.0.3", "mpi4py.MPI", "Comm", "3.1"),
    ],
)
def test_a_library_that_is_too_old_is_named(monkeypatch, tmp_path, package, version, module, kind, least):
    group_class = type(kind, (), {})
    monkeypatch.setitem(sys.modules, package, types.SimpleNamespace(__version__=version))
    monkeypatch.setitem(sys.modules, module, types.SimpleNamespace(**{kind: group_class}, Intercomm=int))
    with pytest.raises(tk.UnsupportedError, match=f"needs {package} {least} or later, but this is {version[:3]}"):
        tk.save(tmp_path / "model", {}, group=group_class())
