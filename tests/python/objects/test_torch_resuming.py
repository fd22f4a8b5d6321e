"""What may change between a PyTorch run and its resumption: wrappers, the order of layers, the head and the dtype."""

import json

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep.train import Checkpoint, CheckpointManager, Variable

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


def wrappers(torch):
    def compiled(module):
        return torch.compile(module, backend="eager")

    def inner(module):
        module[0] = compiled(module[0])
        return module

    return [
        lambda module: module,
        compiled,
        torch.nn.DataParallel,
        inner,
        lambda one: compiled(torch.nn.DataParallel(one)),
    ]


def layers(torch):
    return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))


def same_weights(first, second):
    return [one.tolist() for one in first.state_dict().values()] == [
        one.tolist() for one in second.state_dict().values()
    ]


def test_wrappers_make_no_difference_on_either_side_or_in_older_files(torch, tmp_path):
    for wrap_source in wrappers(torch):
        source = wrap_source(layers(torch))
        ours = Checkpoint(model=source).write(tmp_path / "ours")
        assert list(tk.train.load_object_graph(ours)["model"].children) == list(layers(torch).state_dict())
        # Release 0.1 stored a module as this dict is stored: under its keys as they were.
        older = Checkpoint(model=source.state_dict()).write(tmp_path / "older")
        for path in (ours, older, tk.save(tmp_path / "named.safetensors", source.state_dict())):
            for wrap_target in wrappers(torch):
                target = wrap_target(layers(torch))
                Checkpoint(model=target).read(path, strict=True).assert_consumed()
                assert same_weights(target, source)


def test_a_child_that_is_merely_called_module_keeps_its_name(torch, tmp_path):
    def make():
        model = torch.nn.Linear(2, 2)
        model.module = torch.nn.Linear(2, 2)
        return model

    source, target = make(), make()
    Checkpoint(model=torch.nn.DataParallel(target)).read(Checkpoint(model=source).write(tmp_path / "c"), strict=True)
    assert same_weights(target, source)


def test_a_resume_raises_if_a_module_would_get_none_of_its_weights(torch, tmp_path):
    CheckpointManager(Checkpoint(model=torch.nn.Linear(2, 2), step=Variable(50)), tmp_path, 1).save()
    step = Variable(0)
    with pytest.raises(tk.MismatchError, match="'model': this Sequential would get none of the weights"):
        CheckpointManager(Checkpoint(model=layers(torch), step=step), tmp_path, 1).restore_or_initialize()
    assert int(step) == 0


def run_of(torch, names, sizes=None, groups=False):
    model = torch.nn.ModuleDict({name: torch.nn.Linear(2, (sizes or {}).get(name, 2)) for name in names})
    by_layer = [{"params": model[name].parameters(), "lr": 0.01 * ord(name[0])} for name in names]
    return Checkpoint(model=model, optimizer=torch.optim.Adam(by_layer if groups else model.parameters()))


def train(run):
    for name, parameter in run.model.named_parameters():
        parameter.grad = parameter.detach() * len(name) + ord(name[0])
    run.optimizer.step()
    return run


def moments(run):
    state = run.optimizer.state
    return {name: state[one]["exp_avg"].tolist() for name, one in run.model.named_parameters() if state.get(one)}


def as_release_wrote_it(path):
    tensors, key = tk.load(path), "optimizer/.ATTRIBUTES/STATE_DICT_JSON"
    layout = json.loads(tensors[key].item())
    del layout["parameters"]
    return tk.save(path, tensors | {key: json.dumps(layout)})


@pytest.mark.parametrize("prepare", [str, as_release_wrote_it])
@pytest.mark.parametrize("has_state", [False, True])
def test_optimizer_state_follows_its_parameter_when_layers_are_reordered(torch, tmp_path, prepare, has_state):
    source, target = train(run_of(torch, "abc", {"c": 3})), run_of(torch, "cba", {"c": 3})
    (train(target) if has_state else target).read(prepare(source.write(tmp_path / "c")), strict=True).assert_consumed()
    assert moments(train(target)) == moments(train(source))


def test_reordered_groups_take_the_settings_of_their_parameters(torch, tmp_path):
    source, target = train(run_of(torch, "ab", groups=True)), run_of(torch, "ba", groups=True)
    source.optimizer.param_groups[0]["lr"] = 7.0
    with pytest.warns(tk.CheckpointWarning, match="scheduler"):
        target.read(source.write(tmp_path / "c"))
    assert [group["lr"] for group in target.optimizer.param_groups] == [0.01 * ord("b"), 7.0]
    assert moments(target) == moments(source)


def test_a_new_layer_starts_afresh_and_the_state_of_a_removed_one_is_reported(torch, tmp_path):
    source, target = train(run_of(torch, "ab")), run_of(torch, "cb")
    report = target.read(source.write(tmp_path / "c")).expect_partial().report()
    assert moments(target) == {name: value for name, value in moments(source).items() if name[0] == "b"}
    assert "optimizer/state/0/exp_avg/.ATTRIBUTES/VARIABLE_VALUE" in report.unused


def test_an_optimizer_without_its_model_goes_by_position_unless_the_shapes_refute_that(torch, tmp_path):
    source, target = train(run_of(torch, "ab", {"b": 3})), run_of(torch, "ab", {"b": 3})
    path = Checkpoint(optimizer=source.optimizer).write(tmp_path / "c")
    Checkpoint(optimizer=target.optimizer).read(path, strict=True)
    assert moments(target) == moments(source)
    for names in ("ba", "abc"):
        with pytest.raises(tk.MismatchError, match=r"saved order|which is which"):
            Checkpoint(optimizer=run_of(torch, names, {"b": 3}).optimizer).read(path)


@pytest.mark.parametrize("is_older", [False, True])
def test_an_excluded_head_keeps_its_weights_and_gets_no_optimizer_state(torch, tmp_path, is_older):
    source, target = train(run_of(torch, ["body", "head"])), run_of(torch, ["body", "head"], {"head": 5})
    older = Checkpoint(model=torch.nn.DataParallel(source.model).state_dict(), optimizer=source.optimizer)
    path = as_release_wrote_it(older.write(tmp_path / "c")) if is_older else source.write(tmp_path / "c")
    before = target.model["head"].weight.tolist()
    target.read(path, exclude="model/head.*", strict=True).assert_consumed()
    assert target.model["head"].weight.tolist() == before
    assert same_weights(target.model["body"], source.model["body"])
    assert moments(target) == {name: value for name, value in moments(source).items() if name.startswith("body")}
    train(target)


def test_a_model_of_another_dtype_is_cast_only_on_request(torch, tmp_path):
    source, target = layers(torch), layers(torch).bfloat16()
    source(torch.rand(4, 2))
    path = Checkpoint(model=source).write(tmp_path / "c")
    with pytest.raises(tk.MismatchError, match="cast"):
        Checkpoint(model=target).read(path)
    Checkpoint(model=target).read(path, cast=True).assert_consumed()
    assert same_weights(target, source.bfloat16())


def test_weights_that_are_tied_since_the_save_must_be_equal_there(torch, tmp_path):
    source, target = run_of(torch, "ab").model, run_of(torch, "ab").model
    target["b"].weight = target["a"].weight
    with pytest.raises(tk.MismatchError, match=r"model/a\.\.weight.* and 'model/b\.\.weight.* differ"):
        Checkpoint(model=target).read(Checkpoint(model=source).write(tmp_path / "c"))
    source["b"].weight.data.copy_(source["a"].weight)
    Checkpoint(model=target).read(Checkpoint(model=source).write(tmp_path / "c"), strict=True)
    assert same_weights(target, source)


FILLS = {
    "load_into": lambda path, tensor: tk.load_into(tk.save(path, {"t": tensor}), {"t": tensor}),
    "read": lambda path, tensor: tk.open(tk.save(path, {"t": tensor})).read("t", np.s_[:], out=tensor),
    "saver": lambda path, tensor: (saver := tk.train.Saver({"t": tensor})).restore(saver.save(path)),
    "objects": lambda path, tensor: (checkpoint := Checkpoint(t=tensor)).read(checkpoint.write(path)),
}


@pytest.mark.parametrize("way", FILLS)
def test_autograd_hears_of_a_restore(torch, tmp_path, way):
    weight = torch.nn.Parameter(torch.ones(2))
    loss = (weight * weight).sum()
    FILLS[way](tmp_path / "m", weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        constant = torch.ones(2)
    FILLS[way](tmp_path / "m", constant)


@pytest.mark.parametrize("way", FILLS)
def test_a_tensor_without_memory_is_refused_by_name(torch, tmp_path, way):
    from torch.testing._internal.two_tensor import TwoTensor

    freed, shrunk = torch.ones(2000), torch.ones(2000)
    cases = [
        freed[1000:],
        freed,
        shrunk[1000:],
        TwoTensor(torch.ones(9), torch.ones(9))[3:],
        torch.empty(2, device="meta"),
    ]
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(7999)
    for tensor in cases:
        with pytest.raises(tk.UnsupportedError, match=r"'t'.*no (memory|values)"):
            FILLS[way](tmp_path / "m", tensor)


def test_the_kind_of_each_object_is_recorded(torch, tmp_path):
    run = run_of(torch, "a")
    run.schedule, run.scaler = torch.optim.lr_scheduler.StepLR(run.optimizer, 1), torch.amp.GradScaler("cpu")
    run.generator, run.state = torch.Generator(), tk.train.Tree(1)
    graph = tk.train.load_object_graph(run.write(tmp_path / "c"))
    for kind in ("optimizer", "schedule", "scaler", "generator", "state"):
        assert [attribute.full_name for attribute in graph[kind].attributes] == [kind]
