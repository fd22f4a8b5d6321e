"""`diff` and `average` pair tensors by what they are, and every tool knows them by readable names."""

import importlib
import json

import numpy as np
import pytest

import tensorkeep as tk
from keras_models import dense_stack

VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


@pytest.fixture(scope="module")
def keras(tf):
    return importlib.import_module("keras")


@pytest.fixture
def saved(tf, keras, tmp_path):
    """Saves a stack of layers with an optimizer that lists `trained` of them, in that order.

    A layer's kernel holds its value, and its momentum ten times that.
    """

    def save(names=("a", "b", "c"), values=(1, 2, 3), trained=(0, 1, 2), library=keras, **others):
        model = dense_stack(library, names, values)
        optimizer = library.optimizers.Adam()
        optimizer.build([model.weights[position] for position in trained])
        for position, momentum in zip(trained, optimizer._momentums, strict=True):
            momentum.assign(np.full((4, 4), 10 * values[position], np.float32))
        path = str(tmp_path / f"ckpt{len(list(tmp_path.glob('*.index')))}")
        return tf.train.Checkpoint(model=model, optimizer=optimizer, **others).write(path)

    return save


def corner(path, name):
    return tk.open(path)[name][0, 0]


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_reordering_an_optimizer_changes_nothing(tf, saved, tmp_path, library):
    library = importlib.import_module(library)
    base = saved(library=library)
    assert tk.diff(base, saved(trained=(2, 1, 0), library=library)).same
    mean = tk.average([saved(values=(3, 4, 5), trained=(1, 2, 0), library=library), base], tmp_path / "mean").path
    model, optimizer = dense_stack(library, "abc"), library.optimizers.Adam()
    optimizer.build(model.weights)
    tf.train.Checkpoint(model=model, optimizer=optimizer).read(mean).assert_consumed()
    assert [weight.numpy()[0, 0] for weight in model.weights] == [2, 3, 4]
    assert [momentum.numpy()[0, 0] for momentum in optimizer._momentums] == [20, 30, 40]


def test_a_frozen_layer_lacks_only_its_slots(saved, tmp_path):
    base, frozen = saved(), saved(values=(3, 4, 5), trained=(1, 2))
    differences = tk.diff(base, saved(trained=(1, 2))).differences.values()
    slots = sorted(found.readable_name.split("/")[1] for found in differences if found.b is None)
    assert (slots, len(differences)) == (["a_kernel_momentum", "a_kernel_velocity"], 2)
    mean = tk.average([base, frozen], tmp_path / "mean").path
    assert [corner(mean, f"{name}/kernel") for name in "abc"] == [2, 3, 4]
    with pytest.warns(tk.CheckpointWarning, match="comes from the last: '.*a_kernel_momentum'"):
        assert corner(tk.average([frozen, base], tmp_path / "other").path, "a/kernel") == 2


def test_two_differences_with_one_key_are_both_reported(saved):
    report = tk.diff(saved(trained=(1, 2)), saved(values=(1, 5, 3)))
    assert sum(found.a is None for found in report.differences.values()) == 2
    assert sum(found.differing == 16 for found in report.differences.values()) == 2


def test_names_decide_where_a_layer_was_inserted(saved):
    assert tk.diff(saved(), saved(names=("a", None, "b", "c"))).same


def test_places_decide_where_keras_numbered_the_layers_anew(saved, tmp_path):
    first, second = saved(names=("dense", "dense_1", "dense_2")), saved(names=("dense_1", "dense_2", "dense_3"))
    assert tk.diff(first, second).same
    export = tk.convert(second, tmp_path / "m.safetensors", strip_optimizer=True).path
    with pytest.raises(tk.MismatchError, match="'dense_1/kernel' may be another layer in each"):
        tk.diff(first, export)


def test_names_and_places_that_contradict_each_other_are_refused(saved, tmp_path):
    base, swapped = saved(), saved(names="bac")
    for call in (lambda: tk.diff(base, swapped), lambda: tk.average([base, swapped], tmp_path / "mean")):
        with pytest.raises(tk.MismatchError, match=r"(?s)in doubt.*'a/kernel' is at 'model/_operations/1/_kernel'"):
            call()
    assert not list(tmp_path.glob("mean*"))
    assert tk.diff(base, swapped, include="c/kernel").same


def test_a_module_equals_its_saved_model_unless_it_fits_twice(tf, tmp_path):
    module, twin = tf.Module(), tf.Module()
    for one in (module, twin):
        one.layers = [tf.Variable([1.0]), tf.Variable([2.0])]
    tf.saved_model.save(module, tmp_path / "served")
    assert tk.diff(tf.train.Checkpoint(net=module).save(str(tmp_path / "one")), tmp_path / "served").same
    with pytest.raises(tk.MismatchError, match="fit both 'ema' and 'net'"):
        tk.diff(tf.train.Checkpoint(net=module, ema=twin).save(str(tmp_path / "two")), tmp_path / "served")


def test_state_is_skipped_only_for_another_kind_of_file(command, saved, tmp_path):
    base = saved()
    export = tk.convert(base, tmp_path / "m.safetensors", strip_optimizer=True).path
    report = tk.diff(base, export)
    assert (report.same, report.agreeing, report.skipped) == (True, 3, 8)
    assert "Not compared: 8 tensors" in command("diff", base, export).stdout
    assert len(tk.diff(base, tk.convert(base, tmp_path / "m", strip_optimizer=True).path).differences) == 8
    assert not tk.diff(base, tk.convert(base, tmp_path / "n.safetensors", exclude="b/kernel").path).same


def test_a_floating_counter_is_not_averaged(tmp_path):
    paths = [tk.save(tmp_path / f"in{step}", {"w": [step], "global_step": step}) for step in (1.0, 3.0)]
    result = tk.average(paths, tmp_path / "mean")
    assert {name: value.tolist() for name, value in tk.load(result.path).items()} == {"w": [2], "global_step": 3}
    assert (result.averaged, result.copied) == (1, 1)


def test_every_tool_shows_readable_names_beside_the_keys(command, saved):
    base, other = saved(), saved(values=(1, 7, 3))
    key = "optimizer/_trainable_variables/1" + VALUE
    row = next(line for line in command("ls", base).stdout.splitlines() if line.startswith(key))
    assert row.split() == [key, "float32", "[4,", "4]", "64", "B", "b/kernel"]
    assert json.loads(command("ls", base, "--json").stdout)["tensors"][key]["readable_name"] == "b/kernel"
    assert tk.list_tensors(base).tensors[key].readable_name == "b/kernel"
    assert json.loads(command("diff", base, other, "--json").stdout)["differences"][key]["readable_name"] == "b/kernel"
    assert "(b/kernel)" in command("diff", base, other).stdout
    lines = command("tree", base).stdout.splitlines()
    assert lines[1].split()[1:] == ["model", "192", "B"]
    assert any("1 -> model/_operations/2/_kernel" in line for line in lines)


def test_python_reads_by_any_name_and_keeps_its_keys(saved):
    base, key = saved(), "optimizer/_trainable_variables/1" + VALUE
    with tk.open(base) as reader:
        assert key in list(reader)
        assert "b/kernel" not in list(reader)
        for name in (key, "b/kernel", "model/_operations/2/_kernel"):
            assert name in reader
            assert reader[name][0, 0] == reader.get(name)[0, 0] == reader.read(name, np.s_[0, ::2])[0] == 2
            assert (reader.info(name).name, reader.readable_name(name)) == (key, "b/kernel")
        assert reader.get("d/kernel") is None
    assert list(tk.load(base, ["c/kernel", key])) == ["c/kernel", key]
    tk.load_into(base, {"c/kernel": (out := np.zeros((4, 4), np.float32))})
    assert (out == 3).all()


def test_a_wrong_name_suggests_the_nearest(command, saved, tmp_path):
    base = saved(names=("hidden", "other", "head"))
    with pytest.raises(tk.NotFoundError, match="did you mean 'hidden/kernel'"):
        tk.open(base).read("hiden/kernel")
    for call, suggestion in [
        (("cat", base, "hiden/kernel"), "hidden/kernel"),
        (("convert", base, tmp_path / "m.npz", "--include", "hiden/kernel"), "hidden/kernel"),
        (("convert", base, tmp_path / "m.npz", "--from", "modl"), "model"),
        (("tree", base, "--from", "optimiser"), "optimizer"),
    ]:
        assert f"did you mean '{suggestion}'" in command(*call).stderr


def test_damage_is_reported_under_the_readable_name(command, saved, tmp_path):
    base = saved(values=(1, 77, 3))
    data = tmp_path / "ckpt0.data-00000-of-00001"
    data.write_bytes(data.read_bytes().replace(np.float32(77).tobytes(), b"oops", 1))
    with pytest.raises(tk.CorruptError, match=r"\(b/kernel\)"):
        tk.load(base)
    for call in [("cat", base, "b/kernel"), ("ls", base, "--stats"), ("convert", base, tmp_path / "m.npz")]:
        assert "(b/kernel)" in command(*call).stderr
    assert "(b/kernel)" in command("diff", saved(), base).stderr
    assert [problem.readable_names for problem in tk.verify(base).problems] == [["b/kernel"]]
    for call in [("verify", base), ("salvage", base, tmp_path / "rest")]:
        assert "(b/kernel)" in command(*call).stdout
