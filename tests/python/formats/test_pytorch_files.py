"""What torch.save writes, judged by PyTorch."""

import argparse
import collections
import json
import os
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
from format_checks import assert_holds, by_readable_name, damage, numbers

import tensorkeep as tk
from samples import assert_same_arrays

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:.*torch.*", "ignore::DeprecationWarning")


@pytest.fixture(params=["zip", "legacy"])
def save(request, torch, tmp_path):
    def save(state, name="model.anything", **options):
        torch.save(state, tmp_path / name, _use_new_zipfile_serialization=request.param == "zip", **options)
        return tmp_path / name

    save.is_zip = request.param == "zip"
    return save


def as_numpy(tensors, prefix=""):
    return {prefix + name: tensor.detach().resolve_conj().resolve_neg().numpy() for name, tensor in tensors.items()}


def network(torch):
    nn = torch.nn
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Sequential(nn.Linear(4, 2)))


def trained(torch):
    model = network(torch)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.rand(5, 3)).sum().backward()
    optimizer.step()
    return model, optimizer


def test_every_dtype(torch, save):
    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex64"]
    names += ["complex128", "uint16", "uint32", "uint64", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
    values = np.array([[0, 1, 2], [3, 4, 6]])
    path = save({name: torch.from_numpy(values).to(getattr(torch, name)) for name in names})
    assert_holds(path, {name: values.astype(getattr(ml_dtypes, name, name)) for name in names})
    assert tk.verify(path).unchecked == (0 if save.is_zip else len(names))


def test_views_of_shared_storage(torch, save):
    base, pairs = torch.from_numpy(numbers(60, 50, 40)), torch.randn(3, 4, dtype=torch.complex64)
    tensors = {
        "base": base,
        "again": base,
        "rows": base[7:9],
        "permuted": base.permute(2, 0, 1),
        "stepped": base[::3, 5:, ::7],
        "column": base[:, 3, 4],
        "expanded": base[0, 0].expand(3, 40),
        "windows": base.flatten()[:50].unfold(0, 8, 2),
        "scalar": base[1, 2, 3],
        "none": base[:0],
        "parameter": torch.nn.Parameter(base[2].T),
        "conjugate": pairs.conj(),
        "negative": pairs.clone().conj().imag,
    }
    assert_holds(save(tensors), as_numpy(tensors))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_nested_state_and_numpy_arrays(torch, save, protocol):
    one, array = torch.ones(2), np.asfortranarray(numbers(4, 3))
    ring = [one]
    ring.append(ring)
    state = {
        "a": [1.5, {"b": (None, one)}],
        7: collections.OrderedDict(c=one),
        (1, 2): collections.defaultdict(None, d=one),
        "ring": ring,
        "plain": [2**70, -3, b"bytes", "text" * 2000, {1}, np.float32(2), torch.Size([2]), torch.device("cpu")],
        "numpy": [array, np.arange(300, dtype=">i2"), np.array(["ä", "bc"]), np.zeros(0)],
    }
    expected = dict.fromkeys(["a/1/b/1", "7/c", "#2/d", "ring/0"], one.numpy())
    expected |= {"numpy/0": array, "numpy/1": np.arange(300, dtype="i2"), "numpy/3": np.zeros(0)}
    assert_holds(save(state, pickle_protocol=protocol), expected | {"numpy/2": np.array(["ä".encode(), b"bc"], object)})
    assert_holds(save(one), {"arr_0": one.numpy()})


def test_large_numpy_arrays_that_protocol_2_spells_as_text(save):
    arrays = {"rows": numbers(300, 500), "columns": numbers(130, 70).T, "zeros": np.zeros(8192, "u1")}
    assert_holds(save(arrays), arrays)


def test_quantized_and_sparse_tensors_come_as_their_parts(torch, save):
    values = torch.tensor([[0.0, 1], [2, 0]])
    whole = torch.quantize_per_tensor(values, 0.5, 3, torch.quint8)
    rows = torch.quantize_per_channel(values, torch.tensor([0.5, 0.25]).double(), torch.tensor([0, 1]), 0, torch.qint8)
    found = tk.load(save({"q": whole, "r": rows, "coo": values.to_sparse(), "csr": values.to_sparse_csr()}))
    assert {name: array.tolist() for name, array in found.items()} == {
        "q": whole.int_repr().tolist(),
        "q/scale": 0.5,
        "q/zero_point": 3,
        "r": rows.int_repr().tolist(),
        "r/scale": [0.5, 0.25],
        "r/zero_point": [0, 1],
        "r/quantized_dimension": 0,
        "coo/indices": [[0, 1], [1, 0]],
        "coo/values": [1, 2],
        "coo/dense_shape": [2, 2],
        "csr/compressed_indices": [0, 1, 2],
        "csr/plain_indices": [1, 0],
        "csr/values": [1, 2],
        "csr/dense_shape": [2, 2],
    }


def test_a_tensor_without_values_is_listed_and_says_why(torch, save):
    path = save({"ghost": torch.empty(2, 3, device="meta")})
    with pytest.warns(tk.CheckpointWarning, match="'ghost'"):
        assert tk.list_tensors(path).tensors["ghost"].shape == (2, 3)
    with pytest.raises(tk.UnsupportedError, match="meta device"):
        tk.load(path)


def test_a_whole_module_has_the_names_of_its_state_dict(torch, save):
    model = torch.nn.ModuleDict({"net": network(torch), "rnn": torch.nn.LSTM(2, 2)})
    with pytest.warns(tk.CheckpointWarning, match=r"torch\.nn\.modules\.linear\.Linear"):
        assert_same_arrays(tk.load(save({"model": model})), as_numpy(model.state_dict(), "model/"))


def test_the_warning_names_the_classes_of_a_whole_module(torch, save):
    with pytest.warns(tk.CheckpointWarning, match=r"them: 'torch\.nn\.modules\.linear\.Linear'$"):
        tk.open(save(torch.nn.Linear(2, 3)))


def test_protocol_1(torch, save):
    state = network(torch).state_dict()
    assert_holds(save({**state, "seed": 2**70}, pickle_protocol=1), as_numpy(state))


def test_torchscript(torch, tmp_path):
    model, offset = network(torch).eval(), torch.rand(2)
    torch.jit.trace(model, torch.rand(5, 3)).save(tmp_path / "module.pt")
    torch.jit.trace(lambda x: x + offset, torch.rand(2)).save(str(tmp_path / "function.pt"))
    assert_same_arrays(by_readable_name(tmp_path / "module.pt"), as_numpy(model.state_dict()))
    assert_same_arrays(by_readable_name(tmp_path / "function.pt"), {"constants/0": offset.numpy()})


def test_nothing_is_run_and_the_tensors_of_unknown_objects_are_still_listed(torch, save, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    one = torch.ones(1)
    marked = torch.zeros(1)
    marked.note = torch.full((1,), 2.0)
    path = save(
        {"call": MakesAFolder(), "args": argparse.Namespace(mean=one), "marked": marked, torch.full((1,), 3.0): 0}
    )
    with pytest.warns(tk.CheckpointWarning, match=r"'argparse\.Namespace', 'posix\.mkdir'"):
        found = {name: array.item() for name, array in tk.load(path).items()}
    assert found == {"args/mean": 1, "marked": 0, "unnamed/0": 3, "unnamed/1": 2}
    assert not (tmp_path / "made").exists()


def test_names_and_roles_are_those_of_the_same_objects_in_a_checkpoint(torch, save, tmp_path):
    model, optimizer = trained(torch)
    path = save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3})
    checkpoint = tk.train.Checkpoint(model=model, optimizer=optimizer).write(tmp_path / "objects")
    for role in ("weights", "optimizer"):
        theirs = {name: array for name, array in by_readable_name(checkpoint, role).items() if array.dtype != object}
        assert_same_arrays(by_readable_name(path, role), theirs)
    assert tk.diff(path, checkpoint).differences == {}
    tk.convert(path, tmp_path / "out.safetensors", strip_optimizer=True)
    assert_same_arrays(tk.load(tmp_path / "out.safetensors"), as_numpy(model.state_dict(), "model/"))


def test_lightnings_training_state_is_told_from_its_weights(torch, save):
    model, optimizer = trained(torch)
    callbacks = {"ModelCheckpoint{'monitor': None}": {"best_model_score": torch.tensor(0.5)}}
    state = {"state_dict": model.state_dict(), "optimizer_states": [optimizer.state_dict()], "callbacks": callbacks}
    assert_same_arrays(
        by_readable_name(save(state, "last.ckpt"), "weights"), as_numpy(model.state_dict(), "state_dict/")
    )


def test_hugging_faces_shards(torch, save, tmp_path):
    state = network(torch).state_dict()
    files = {name: f"pytorch_model-0000{1 + at % 2}-of-00002.bin" for at, name in enumerate(state)}
    for file in set(files.values()):
        save({name: tensor for name, tensor in state.items() if files[name] == file}, file)
    save(argparse.Namespace(), "training_args.bin")
    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": files}))
    for path in (index, tmp_path, tmp_path / "pytorch_model.bin", tmp_path / files["0.bias"]):
        assert_holds(path, as_numpy(state))

    (tmp_path / files["0.bias"]).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(tk.CorruptError, match=r"00002-of-00002\.bin.*git lfs pull"):
        tk.load(index)
    assert tk.verify(index).intact == list(files.values()).count(files["0.weight"])
    index.unlink()
    with pytest.warns(tk.CheckpointWarning, match="one shard of several"):
        tk.open(tmp_path / files["0.weight"])


def test_damage_costs_only_the_tensors_of_its_storage(torch, tmp_path):
    bad = torch.from_numpy(numbers(100))
    torch.save({"bad": bad, "part": bad[:2], "good": torch.ones(3)}, tmp_path / "m.pt")
    damage(tmp_path / "m.pt", bad.numpy())
    assert tk.salvage(tmp_path / "m.pt", tmp_path / "rest").lost == ["bad", "part"]


def test_a_file_that_was_saved_without_checksums_is_not_called_damaged(torch, command, tmp_path):
    state = network(torch).state_dict()
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(state, tmp_path / "model.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_holds(tmp_path / "model.pt", as_numpy(state))
    assert f"no checksums for {len(state)} tensors" in command("verify", tmp_path / "model.pt").stdout


def test_a_file_from_a_big_endian_machine(torch, tmp_path):
    torch.save({"w": torch.from_numpy(numbers(3, 4)).T}, tmp_path / "m.pt")
    with zipfile.ZipFile(tmp_path / "m.pt") as old, zipfile.ZipFile(tmp_path / "big.pt", "w") as new:
        changed = {"m/byteorder": b"big", "m/data/0": numbers(3, 4).astype(">f4").tobytes()}
        for name in old.namelist():
            new.writestr(name, changed.get(name, old.read(name)))
    assert_holds(tmp_path / "big.pt", as_numpy(torch.load(tmp_path / "big.pt")))


def test_saving_twice_to_one_open_file_does_not_pass_in_silence(torch, tmp_path):
    for is_zip, told in [
        (True, pytest.raises(tk.UnsupportedError, match="several zip")),
        (False, pytest.warns(match="follow")),
    ]:
        with open(tmp_path / "twice.pt", "wb") as file:
            for _ in range(2):
                torch.save(torch.ones(2), file, _use_new_zipfile_serialization=is_zip)
        with told:
            tk.open(tmp_path / "twice.pt")


def test_limits(torch, tmp_path):
    deep = wide = torch.ones(1)
    for _ in range(101):
        deep = [deep]
    for _ in range(60):
        wide = [wide, wide]
    for state in (deep, wide, torch.ones(1).expand(2**20, 2**20)):
        torch.save(state, tmp_path / "m.pt")
        with pytest.raises(tk.UnsupportedError, match="limit"):
            tk.open(tmp_path / "m.pt")
    with zipfile.ZipFile(tmp_path / "many.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("many/data.pkl", pickle.NONE + pickle.DUP * 40_000_000 + pickle.STOP)
    with pytest.raises(tk.UnsupportedError, match="more values than the limit"):
        tk.open(tmp_path / "many.pt")
