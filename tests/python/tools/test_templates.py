"""`convert --like`, and SavedModels. TensorFlow writes each template, and both of its loaders serve each result."""

import importlib
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import tensorkeep as tk
from keras_models import INPUTS, train, trained_model

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


def make_tf1(tf, folder):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4])
        wide = v1.get_variable("fc/wide", [4, 64], partitioner=v1.fixed_size_partitioner(2))
        y = x @ tf.convert_to_tensor(wide) @ v1.get_variable("fc/out", [64, 2])
        step = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(y**2), v1.train.get_or_create_global_step())
        session.run(v1.global_variables_initializer())
        session.run(step, {x: INPUTS})
        v1.saved_model.simple_save(session, str(folder / "served"), {"x": x}, {"y": y})
        before = session.run(y, {x: INPUTS})
        same = v1.train.Saver().save(session, str(folder / "same"))
        session.run(step, {x: INPUTS})
        return before, same, session.run(y, {x: INPUTS}), v1.train.Saver().save(session, str(folder / "later"))


def make_keras(tf, folder, kind):
    model = trained_model(importlib.import_module("tf_keras" if kind == "Keras 2" else "keras"))
    served = str(folder / "served")
    serve = tf.function(lambda x: {"y": model(x)}).get_concrete_function(tf.TensorSpec([None, 4]))
    if kind == "Keras 3 export":
        model.export(served, verbose=False)
    elif kind == "Keras 3 export with copies":
        # As earlier releases export: what the model lists are not the objects that the function captured.
        archive = tf.__internal__.tracking.AutoTrackable()
        with tf.init_scope():
            archive.variables = [tf.Variable(one.value, name=one.path) for one in model.weights]
        archive._all_variables = [one.value for one in reversed(model.weights)]
        tf.saved_model.save(archive, served, serve)
    else:
        tf.saved_model.save(model, served, serve)
    before, same = model(INPUTS), tf.train.Checkpoint(model=model).save(str(folder / "same"))
    train(model)
    return before, same, model(INPUTS), tf.train.Checkpoint(model=model).save(str(folder / "later"))


@pytest.fixture(scope="module", params=["TF1", "Keras 2", "Keras 3", "Keras 3 export", "Keras 3 export with copies"])
def made(request, tf, tmp_path_factory):
    """A SavedModel and its outputs, a checkpoint of the same moment, and a later one with its outputs."""
    folder, kind = tmp_path_factory.mktemp("templates"), request.param
    before, same, after, later = make_tf1(tf, folder) if kind == "TF1" else make_keras(tf, folder, kind)
    (folder / "served" / "assets.extra").mkdir()
    (folder / "served" / "assets.extra" / "warm-up").write_text("requests")
    assert not np.allclose(before, after)
    return SimpleNamespace(kind=kind, served=folder / "served", before=before, same=same, after=after, later=later)


def assert_serves(tf, made, folder, expected):
    loaded = tf.saved_model.load(str(folder))
    (found,) = loaded.signatures["serving_default"](x=tf.constant(INPUTS)).values()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    if made.kind == "Keras 3":
        return  # A session cannot run what `tf.saved_model.save` makes of Keras 3, even untouched.
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        (output,) = signature.outputs.values()
        found = session.run(output.name, {signature.inputs["x"].name: INPUTS})
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def other_files(folder):
    paths = [path for path in folder.rglob("*") if path.parent.name != "variables"]
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in paths}


def data_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("variables/*.data-*"))


def test_a_checkpoint_equals_its_saved_model(made):
    assert tk.diff(made.same, made.served).same
    assert tk.diff(made.served, made.same).same
    assert not tk.diff(made.later, made.served).same
    assert tk.verify(made.served).ok


def test_new_values_are_served_from_a_copy(tf, made, tmp_path):
    result = tk.convert(made.later, tmp_path / "2", like=made.served, strict=True)
    assert result.path == str(tmp_path / "2")
    assert_serves(tf, made, tmp_path / "2", made.after)
    assert other_files(tmp_path / "2") == other_files(made.served)
    assert list(tk.open(result.path)) == list(tk.open(made.served))


def test_a_stripped_saved_model_is_smaller_and_serves_the_same(tf, command, made, tmp_path):
    command("convert", made.served, f"{tmp_path}/small/", "--strip-optimizer", check=True)
    assert_serves(tf, made, tmp_path / "small", made.before)
    assert tk.verify(tmp_path / "small").ok
    listing = tk.list_tensors(tmp_path / "small", roles=True, statistics=True).tensors.values()
    slots = [one for one in listing if one.role == "optimizer" and one.shape and one.dtype == "float32"]
    assert bool(slots) == ("export" not in made.kind)
    assert all(one.statistics.minimum == one.statistics.maximum == 0 for one in slots)
    saving = sum(one.nbytes for one in slots) - max((one.nbytes for one in slots), default=0)
    assert data_bytes(tmp_path / "small") <= data_bytes(made.served) - saving


def test_an_export_goes_back_in_the_dtypes_of_the_template(made, tmp_path):
    options = {"strip_optimizer": True, "cast": "float64"}
    export = tk.convert(made.later, tmp_path / "m.safetensors", **options).path
    assert tk.diff(tk.convert(export, tmp_path / "2", like=made.served).path, export, ignore_dtypes=True).same
    assert tk.verify(tmp_path / "2").ok


def test_an_export_and_a_mean_hold_each_weight_once(made, tmp_path):
    weights = {
        one.readable_name for one in tk.list_tensors(made.same, roles=True).tensors.values() if one.role == "weights"
    }
    found = tk.convert(made.served, tmp_path / "m.npz", strip_optimizer="export" not in made.kind).written
    assert {name for name, one in found.items() if one.dtype == "float32"} == weights
    later = tk.convert(made.later, tmp_path / "2", like=made.served).path
    mean = tk.average([made.served, later], tmp_path / "mean").path
    expected = tk.average([made.same, made.later], tmp_path / "expected").path
    assert tk.diff(mean, expected, include=sorted(weights)).same
    assert tk.list_tensors(mean, roles=True).by_role["weights"].tensors == len(weights)


@pytest.mark.parametrize(
    "options", [{"cast": "float16"}, {"transpose": ".*(kernel|out)"}, {"exclude": ".*(kernel|out)"}]
)
def test_convert_refuses_to_break_a_saved_model_and_verify_finds_a_broken_one(made, tmp_path, options):
    copy = shutil.copytree(made.served, tmp_path / "copy")
    with pytest.raises(tk.InvalidArgumentError, match=r"could not restore the result.*--like"):
        tk.convert(made.served, copy / "variables" / "variables", force=True, **options)
    assert tk.diff(copy, made.served).same
    tk.convert(made.served, tmp_path / "apart" / "variables", **options)
    shutil.copytree(tmp_path / "apart", copy / "variables", dirs_exist_ok=True)
    (problem,) = tk.verify(copy).problems
    assert (problem.kind, problem.file) == ("saved-model", str(copy / "saved_model.pb"))
    assert len(problem.tensors) == len(problem.readable_names) > 0
    if "cast" in options:
        assert {"head/kernel", "fc/out"} & set(problem.readable_names)


@pytest.fixture
def served(fixtures, tmp_path):
    return shutil.copytree(fixtures / "tf2.19-v2-saved-model", tmp_path / "served")


def test_verify_finds_a_graph_that_is_cut_short(served):
    os.truncate(served / "saved_model.pb", 1000)
    assert [problem.kind for problem in tk.verify(served).problems] == ["saved-model"]


def test_a_copy_never_takes_the_place_of_its_template_or_of_another_model(served, tmp_path):
    source = tk.convert(served, tmp_path / "values").path
    for destination in (served, served / "2", tmp_path / "m.safetensors"):
        with pytest.raises(tk.InvalidArgumentError, match=r"overwrite the source|within its template|has its format"):
            tk.convert(source, destination, like=served, force=True)
    assert tk.convert(source, tmp_path / "2", like=served, dry_run=True).written
    assert not (tmp_path / "2").exists()
    tk.convert(source, tmp_path / "2", like=served / "saved_model.pb")
    with pytest.raises(tk.IoError, match="--force"):
        tk.convert(source, tmp_path / "2", like=served)
    assert tk.verify(tk.convert(source, tmp_path / "2", like=served, force=True).path).ok


def test_stripping_keeps_the_sums_that_serving_reads(tf, tmp_path):
    model = tf.Module()
    model.w, model.seen = tf.Variable(1.0), tf.Module()
    model.seen.total, model.seen.count = tf.Variable([6.0, 8.0]), tf.Variable([2.0, 4.0])
    model.mean = tf.function(lambda: model.seen.total / model.seen.count, input_signature=[])
    tf.saved_model.save(model, str(tmp_path / "served"))
    tk.convert(tmp_path / "served", f"{tmp_path}/small/", strip_optimizer=True)
    assert tf.saved_model.load(str(tmp_path / "small")).mean().numpy().tolist() == [3, 2]


def test_a_stripped_saved_model_never_has_an_index_without_its_slots(tf, tmp_path, monkeypatch):
    make_tf1(tf, tmp_path)
    indexes, opened = [], MemoryFileSystem._open

    def record(self, path, mode="rb", *arguments, **options):
        if "r" not in mode and ".index" in path:
            indexes.append(path)
        return opened(self, path, mode, *arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "_open", record)
    result = tk.convert(tmp_path / "served", f"memory://{tmp_path.name}/small/", strip_optimizer=True)
    assert sum(one.steps == "zeros" for one in result.written.values()) == 4
    assert len(indexes) == 1
    assert list(tk.open(result.path)) == list(tk.open(tmp_path / "served"))


def test_a_plain_destination_is_still_a_prefix(command, served, tmp_path):
    assert "with its slash" in command("convert", served, tmp_path / "m", "--strip-optimizer").stderr
    assert (tmp_path / "m.index").exists()


@pytest.mark.parametrize("format", ["v1", "v2", "safetensors"])
def test_the_template_keeps_its_own_value_where_the_source_has_none(tmp_path, format):
    ending = ".safetensors" if format == "safetensors" else ""
    tensors = {"a": np.zeros(2, np.float32), "b": np.ones(2, np.float32), "b/Adam": np.ones(2, np.float32)}
    like = tk.save(tmp_path / f"like{ending}", tensors, format=format)
    source = tk.save(tmp_path / "source", {"old/a": [5.0, 6.0], "extra": [1.0]})
    options = {"like": like, "rename": {"old/(.*)": r"\1"}}
    with pytest.raises(tk.MismatchError, match=r"no value for these weights of .*: 'b'$"):
        tk.convert(source, tmp_path / f"m{ending}", strict=True, **options)
    with pytest.warns(tk.CheckpointWarning) as said:
        result = tk.convert(source, tmp_path / f"m{ending}", **options)
    assert [str(one.message).split(", which ")[1] for one in said] == ["keep their own: 'b'", "are left out: 'extra'"]
    assert {name: value.tolist() for name, value in tk.load(result.path).items()} == {
        "a": [5, 6],
        "b": [1, 1],
        "b/Adam": [1, 1],
    }
    assert (result.format, result.written["a"].steps, result.written["b"].sources) == (format, "cast float32", ())
    assert result.left_out == {"extra": "has no place in the template"}


def test_a_checkpoint_takes_its_graph_along_unless_it_is_stripped(fixtures, tmp_path):
    like = fixtures / "tf1.10-v2-training" / "model.ckpt-9"
    result = tk.convert(fixtures / "tf1.10-v2-training" / "model.ckpt-10", tmp_path / "m", like=like)
    assert (tmp_path / "m.meta").read_bytes() == like.with_name("model.ckpt-9.meta").read_bytes()
    stripped = tk.convert(result.path, tmp_path / "n", like=like, strip_optimizer=True)
    assert len(stripped.written) < len(result.written)
    assert not (tmp_path / "n.meta").exists()


def test_values_that_do_not_fit_are_refused(tmp_path):
    like = tk.save(tmp_path / "like", {"w": np.zeros((2, 3))})
    for tensors, cause in [({"w": np.zeros((3, 2))}, r"'w' is float64 \[3, 2\] but"), ({"v": [1.0]}, "no weight of")]:
        with pytest.raises(tk.MismatchError, match=cause):
            tk.convert(tk.save(tmp_path / "source", tensors), tmp_path / "m", like=like)
    assert not list(tmp_path.glob("m*"))
