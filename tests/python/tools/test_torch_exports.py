"""Exports of the PyTorch checkpoints that tensorkeep writes."""

import random

import numpy as np
import pytest

import tensorkeep as tk

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def make_model(torch):
    """Nested, with buffers and with two names for one weight."""
    nn = torch.nn
    model = nn.ModuleDict({"body": nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), "Skip": nn.Linear(3, 3)})
    model["Skip"].weight = model["body"][0].weight
    return model


@pytest.fixture(scope="module")
def run(torch, tmp_path_factory):
    """A model, and a checkpoint of it with every kind of training state under a name that tells nothing."""
    model = make_model(torch)
    adam = torch.optim.Adam(model.parameters())
    model["Skip"](model["body"](torch.randn(4, 3))).sum().backward()
    adam.step()
    rates = torch.optim.lr_scheduler
    state = [adam, rates.StepLR(adam, 2), rates.ReduceLROnPlateau(adam), torch.amp.GradScaler("cpu")]
    state += [torch.Generator(), np.random.default_rng(), np.random.RandomState(), random.Random()]
    checkpoint = tk.train.Checkpoint(model=model, epoch=np.array(3), **{f"x{n}": one for n, one in enumerate(state)})
    return model, checkpoint.write(tmp_path_factory.mktemp("torch") / "ckpt")


def assert_state(path, module):
    found, expected = tk.load(path), module.state_dict()
    assert sorted(found) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_array_equal(found[name], value.numpy())


def without_recorded_kinds(tf, path, copy):
    """The checkpoint as the first release wrote it."""
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    tensors = tk.load(path)
    graph = TrackableObjectGraph.FromString(tensors[GRAPH].item())
    for attribute in (one for node in graph.nodes for one in node.attributes if one.name == "STATE_DICT_JSON"):
        attribute.full_name = ""
    return tk.save(copy, tensors | {GRAPH: np.array(graph.SerializeToString(), object)})


@pytest.mark.parametrize("kinds", ["recorded", "inferred"])
def test_stripping_leaves_the_module_and_the_counter(tf, run, tmp_path, kinds):
    model, path = run
    path = path if kinds == "recorded" else without_recorded_kinds(tf, path, tmp_path / "old")
    found = tk.load(tk.convert(path, tmp_path / "m.safetensors", strip_optimizer=True).path)
    assert sorted(found) == sorted({"epoch", *(f"model/{key}" for key in model.state_dict())} - {"model/Skip.weight"})
    stripped = tk.convert(path, tmp_path / "m", strip_optimizer=True)
    assert not [key for key in stripped.written if key.startswith("x")]


def test_stripping_leaves_out_a_metric_of_torchmetrics(torch, tmp_path):
    import torchmetrics

    model, seen = torch.nn.Linear(1, 1), torchmetrics.MeanSquaredError()
    seen.persistent(True)
    path = tk.train.Checkpoint(model=model, seen=seen).write(tmp_path / "c")
    assert "seen/sum_squared_error" in tk.open(path)
    tk.train.Checkpoint(model=model, seen=seen).read(path, strict=True).assert_consumed()
    export = tk.convert(path, tmp_path / "m.safetensors", strip_optimizer=True)
    assert sorted(export.written) == ["model/bias", "model/weight"]


def test_an_object_is_exported_as_its_state_dict(torch, run, tmp_path):
    from safetensors.torch import load_file

    model, path = run
    export = tk.convert(path, tmp_path / "m.safetensors", from_object="model").path
    make_model(torch).load_state_dict(load_file(export))
    assert_state(export, model)
    assert tk.diff(path, export).same
    assert tk.diff(export, path).same
    for name in ("body", "Skip"):
        assert_state(tk.convert(path, tmp_path / f"{name}.safetensors", from_object=f"model/{name}").path, model[name])


def test_an_object_can_be_the_root_of_a_new_checkpoint(torch, run, tmp_path):
    model, path = run
    fresh = make_model(torch)
    tk.train.Checkpoint(fresh).read(tk.convert(path, tmp_path / "m", from_object="model").path).assert_consumed()
    assert all(torch.equal(value, model.state_dict()[key]) for key, value in fresh.state_dict().items())


def test_an_export_goes_back_into_its_checkpoint(torch, run, tmp_path):
    from safetensors.torch import save_file

    other, fresh = make_model(torch), make_model(torch)
    save_file({key: value.clone() for key, value in other.state_dict().items()}, tmp_path / "new.safetensors")
    result = tk.convert(tmp_path / "new.safetensors", tmp_path / "m", like=run[1], strict=True)
    assert list(tk.open(result.path)) == list(tk.open(run[1]))
    tk.train.Checkpoint(model=fresh).read(result.path).expect_partial()
    assert all(torch.equal(value, other.state_dict()[key]) for key, value in fresh.state_dict().items())


def test_names_have_single_dots_and_the_old_spellings_still_match(command, run, tmp_path):
    path = run[1]
    old = r"model/body\.\.0\.\.bias"
    assert command("cat", path, "model/body.0.bias").stdout == command("cat", path, "model/body..0..bias").stdout != ""
    assert [one.readable_name for one in tk.list_tensors(path, include=old).tensors.values()] == ["model/body.0.bias"]
    for pattern in (old, r"model/body\.0\.bias", old + "/.ATTRIBUTES/VARIABLE_VALUE"):
        result = tk.convert(path, tmp_path / "m.npz", include=pattern, rename={pattern: "b"}, force=True)
        assert list(result.written) == ["b"]
    (tmp_path / "old.rules").write_text("model/body..{n}..bias -> bias{n}")
    result = tk.convert(path, tmp_path / "n.npz", include=r".*body.*bias", rules=tmp_path / "old.rules", strict=True)
    assert list(result.written) == ["bias0", "bias1"]


def test_a_cast_spares_the_steps_that_adam_counts_in_floats(run, tmp_path):
    written = tk.convert(run[1], tmp_path / "m.safetensors", cast="bfloat16").written
    assert (written["x0/state/0/step"].dtype, written["x0/state/0/exp_avg"].dtype) == ("float32", "bfloat16")


def test_reordering_an_optimizer_changes_nothing(torch, tmp_path):
    def saved(name, order, rate=0.0):
        model = torch.nn.ParameterDict({key: torch.ones(2) for key in "abc"})
        optimizer = torch.optim.SGD([model[key] for key in order], lr=rate, momentum=0.9)
        sum(10 * at * model[key].sum() for at, key in enumerate("abc")).backward()
        optimizer.step()
        return tk.train.Checkpoint(model=model, opt=optimizer).write(tmp_path / name)

    base, turned = saved("base", "abc"), saved("turned", "cab")
    assert tk.diff(base, turned).same
    assert tk.diff(tk.average([turned, base], tmp_path / "mean").path, base).same
    assert list(tk.diff(base, saved("faster", "cab", 1e-30)).differences) == ["opt/.ATTRIBUTES/STATE_DICT_JSON"]
