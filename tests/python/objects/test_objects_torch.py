"""PyTorch's modules, optimizers, schedulers and tensors as children of a Checkpoint."""

import gc

import pytest

import tensorkeep as tk
from tensorkeep.train import Checkpoint


def bits(torch, tensor):
    return (
        tensor.dtype,
        tensor.shape,
        tensor.detach().resolve_conj().reshape(-1).contiguous().view(torch.uint8).tolist(),
    )


class Holder:
    def __init__(self, **state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_every_dense_dtype_keeps_its_bits_in_place_and_in_a_state_dict(torch, tmp_path):
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype) and "q" not in str(value)}
    assert {torch.bfloat16, torch.float8_e8m0fnu, torch.complex32} < dtypes
    generator = torch.Generator().manual_seed(0)

    def random(dtype):
        top = 2 if dtype == torch.bool else 256
        return torch.randint(top, (2, 3 * dtype.itemsize), generator=generator, dtype=torch.uint8).view(dtype)

    source, target = ({str(dtype): random(dtype) for dtype in dtypes} for _ in range(2))
    holder = Holder()
    path = Checkpoint(direct=source, held=Holder(**source)).write(tmp_path / "c")
    Checkpoint(direct=target, held=holder).read(path).assert_consumed()
    for name, tensor in source.items():
        assert bits(torch, target[name]) == bits(torch, holder.state[name]) == bits(torch, tensor)
    assert tk.train.load_object_graph(path)["direct"]["torch.bfloat16"].read().dtype.name == "bfloat16"


def test_a_tensor_that_cannot_be_filled_directly_goes_through_its_own_copy(torch, tmp_path):
    """A lazily conjugated view takes the path that a tensor on another device does."""
    source, target = torch.tensor([1 + 2j, 3 - 4j]).conj(), torch.zeros(2, dtype=torch.complex64).conj()
    Checkpoint(t=target).read(Checkpoint(t=source).write(tmp_path / "c")).assert_consumed()
    assert target.tolist() == [1 - 2j, 3 + 4j]


def test_tensors_without_dense_values_are_refused(torch, tmp_path):
    for tensor in (torch.empty(2, device="meta"), torch.eye(2).to_sparse()):
        with pytest.raises(tk.UnsupportedError, match="'t'"):
            Checkpoint(t=tensor).write(tmp_path / "c")


def tied_model(torch, width=4):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.Linear(width, width))
    model[2].weight = model[0].weight
    return model


def test_a_module_is_restored_in_place_with_tied_weights_stored_once(torch, tmp_path):
    source, target = tied_model(torch), tied_model(torch)
    source(torch.rand(5, 4))
    path = Checkpoint(model=source, first=source[0]).write(tmp_path / "c")
    graph = tk.train.load_object_graph(path)
    assert graph["model"]["0.weight"] is graph["model"]["2.weight"] is graph["first/weight"]
    assert graph["model"].attributes == []
    address = target[0].weight.data_ptr()
    Checkpoint(model=target).read(path).assert_consumed()
    assert target[2].weight.data_ptr() == address
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
    assert any(one is target[0].weight for one in tk.train.list_objects(target))


def test_a_module_of_another_shape_or_dtype_is_left_as_it_was(torch, tmp_path):
    path = Checkpoint(a=torch.ones(1), model=tied_model(torch)).write(tmp_path / "c")
    for model in (tied_model(torch, 5), tied_model(torch).double()):
        a = torch.zeros(1)
        with pytest.raises(tk.MismatchError):
            Checkpoint(a=a, model=model).read(path)
        assert a == 0


def test_a_module_that_differs_is_restored_as_far_as_it_matches(torch, tmp_path):
    nn = torch.nn
    source = nn.ModuleDict({"body": nn.Linear(2, 2), "head": nn.Linear(2, 1, bias=False)})
    target = nn.ModuleDict({"body": nn.LazyLinear(2), "new": nn.Linear(2, 3, bias=False)})
    report = Checkpoint(target).read(Checkpoint(source).write(tmp_path / "c")).expect_partial().report()
    assert torch.equal(target["body"].weight, source["body"].weight)
    assert [key.partition("/")[0] for key in report.missing + report.unused] == ["new..weight", "head..weight"]


def test_extra_state_and_buffers_that_resize_themselves(torch, tmp_path):
    class Counting(torch.nn.Module):
        def __init__(self, seen):
            super().__init__()
            self.seen = seen
            self.observer = torch.ao.quantization.PerChannelMinMaxObserver()

        def get_extra_state(self):
            return {"seen": self.seen}

        def set_extra_state(self, state):
            self.seen = state["seen"]

    source, target = Counting([torch.ones(2), "text", torch.float16]), Counting(None)
    source.observer(torch.rand(3, 4))
    Checkpoint(m=target).read(Checkpoint(m=source).write(tmp_path / "c")).assert_consumed()
    assert repr(target.seen) == repr(source.seen)
    assert torch.equal(target.observer.min_val, source.observer.min_val)


def test_a_name_based_checkpoint_fills_a_module_by_its_keys(torch, tmp_path):
    source, target = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    Checkpoint(model=target).restore(tk.save(tmp_path / "names", source.state_dict())).assert_consumed()
    assert torch.equal(target.weight, source.weight)


@pytest.mark.parametrize("name", ["nested.pt", "exported.safetensors"])
def test_a_file_of_nested_state_fills_each_module_from_its_own_path(torch, tmp_path, name):
    sources, targets = ({role: torch.nn.Linear(2, 2) for role in ("model", "ema")} for _ in range(2))
    torch.save({role: module.state_dict() for role, module in sources.items()}, tmp_path / "nested.pt")
    tk.convert(Checkpoint(**sources).write(tmp_path / "c"), tmp_path / "exported.safetensors")
    checkpoint = Checkpoint(model=targets["model"])
    status = checkpoint.read(tmp_path / name, strict=True)
    checkpoint.ema = targets["ema"]
    status.assert_consumed()
    assert all(torch.equal(targets[role].weight, sources[role].weight) for role in sources)


@pytest.mark.parametrize(("role", "unused"), [("model", "optimizer/state/0/exp_avg"), ("net", "model/bias")])
def test_what_a_file_of_nested_state_does_not_restore_is_told(torch, tmp_path, role, unused):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, tmp_path / "nested.pt")
    optimizer.step()
    with pytest.warns(tk.CheckpointWarning, match=f"no object took .*{unused}"):  # noqa: PT031
        Checkpoint(optimizer=optimizer, **{role: model}).read(tmp_path / "nested.pt")
        gc.collect()
    assert optimizer.state[model.weight]["step"] == 2


@pytest.mark.parametrize(
    ("optimizer", "schedule"),
    [
        ("Adam", lambda lr, it: lr.OneCycleLR(it, 0.1, total_steps=9)),
        ("AdamW", lambda lr, it: lr.MultiStepLR(it, [1, 4])),
        ("RMSprop", lambda lr, it: lr.SequentialLR(it, [lr.LinearLR(it), lr.LambdaLR(it, lambda s: 0.9**s)], [2])),
        ("LBFGS", lambda lr, it: lr.StepLR(it, 2)),
    ],
)
def test_a_fresh_optimizer_and_scheduler_carry_on_bit_for_bit(torch, tmp_path, optimizer, schedule):
    def make():
        model = torch.nn.Linear(3, 2, dtype=torch.bfloat16 if optimizer == "AdamW" else None)
        made = getattr(torch.optim, optimizer)(model.parameters(), lr=0.01)
        return Checkpoint(model=model, optimizer=made, schedule=schedule(torch.optim.lr_scheduler, made))

    def train(run):
        def closure():
            run.optimizer.zero_grad()
            loss = run.model(torch.ones(3, dtype=run.model.bias.dtype)).square().sum()
            loss.backward()
            return loss

        for _ in range(3):
            run.optimizer.step(closure)
            run.schedule.step()
        return [bits(torch, parameter) for parameter in run.model.parameters()], run.schedule.get_last_lr()

    first, second = make(), make()
    train(first)
    second.read(first.write(tmp_path / "c")).assert_consumed()
    assert train(second) == train(first)
