"""The tools keep object checkpoints restorable, and know tensors by the names that exports give them."""

import os

import numpy as np
import pytest

import tensorkeep as tk

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


@pytest.fixture
def keras(fixtures):
    return fixtures / "tf2.19-v2-keras3" / "ckpt"


def objects(tf, value):
    """A variable, a slot of it, and a variable with a name that keys escape."""
    w = tf.Variable([value] * 4)
    optimizer = tf.compat.v1.train.MomentumOptimizer(1.0, 0.5)
    optimizer.apply_gradients([(tf.constant([value] * 4), w)])
    w.assign([value] * 4)
    extra = {"a/b.c": tf.Variable(value)}
    return tf.train.Checkpoint(w=w, opt=optimizer, extra=extra), [w, optimizer.get_slot(w, "momentum"), extra["a/b.c"]]


def restored(tf, path):
    checkpoint, variables = objects(tf, 0.0)
    checkpoint.read(str(path)).expect_partial()
    return [float(np.max(variable)) for variable in variables]


def test_tensorflow_restores_an_average_of_chosen_tensors(tf, tmp_path):
    paths = [objects(tf, value)[0].write(str(tmp_path / f"in{value}")) for value in (1.0, 3.0)]
    assert restored(tf, tk.average(paths, tmp_path / "one", include="w").path) == [2, 0, 0]
    assert restored(tf, tk.average(paths, tmp_path / "two", exclude="extra/.*").path) == [2, 2, 0]
    assert tk.load(tk.average(paths, tmp_path / "mean.safetensors").path)["w"].tolist() == [2] * 4


def test_tensorflow_restores_what_is_salvaged_without_its_graph(tf, tmp_path):
    path = objects(tf, 5.0)[0].write(str(tmp_path / "in"))
    os.truncate(data := f"{path}.data-00000-of-00001", os.path.getsize(data) - 1)
    with pytest.warns(tk.CheckpointWarning, match="made from the keys"):
        assert tk.salvage(path, tmp_path / "out").lost == [GRAPH]
    assert restored(tf, tmp_path / "out") == [5, 5, 5]
    assert tk.verify(tmp_path / "out")


def test_salvage_exports_under_readable_names(tf, tmp_path):
    path = objects(tf, 5.0)[0].write(str(tmp_path / "in"))
    with open(f"{path}.data-00000-of-00001", "r+b") as data:
        data.write(b"\xff")
    result = tk.salvage(path, tmp_path / "out.safetensors")
    assert (len(result.lost), len(tk.load(result.path))) == (1, 2)
    assert not any(".ATTRIBUTES" in name for name in tk.load(result.path))


def test_a_graph_that_names_a_missing_tensor_is_a_problem(keras, tmp_path):
    tensors = tk.load(keras)
    del tensors[name := next(name for name in tensors if name != GRAPH)]
    (problem,) = tk.verify(tk.save(tmp_path / "m", tensors)).problems
    assert (problem.kind, problem.tensors) == ("unreadable-tensor", [name])


def test_exported_names_work_in_diff_ls_and_cat(command, keras, tmp_path):
    export = tmp_path / "k.safetensors"
    tk.convert(keras, export)
    assert tk.diff(keras, export).same
    tensors = tk.load(export)
    name = next(name for name in tensors if name.endswith("/kernel"))
    (key,) = tk.list_tensors(keras, include=name).tensors
    assert key != name
    assert command("cat", keras, name).stdout == command("cat", export, name).stdout != ""
    report = tk.diff(tk.save(export, tensors | {name: tensors[name] + 1}), keras)
    assert list(report.differences) == [name]
    with pytest.raises(TypeError, match="same"):
        bool(report)
    assert "tensorkeep tree" in command("convert", keras, tmp_path / "m", "--rename", f"{name}=x").stderr


def test_v1_warns_of_dtypes_that_tensorflows_reader_refuses(tf, command, tmp_path):
    source = tk.save(tmp_path / "m", {"h": np.ones(2, "f2")})
    assert "load_checkpoint cannot read" in command("convert", source, tmp_path / "v1", "--format", "v1").stderr
    with pytest.raises(tf.errors.OpError):
        tf.train.load_variable(str(tmp_path / "v1"), "h")
