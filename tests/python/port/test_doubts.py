"""What a port refuses, how `pairs` settles it, and what becomes of the module meanwhile."""

import json
import warnings
import zipfile

import numpy as np
import pytest

import tensorkeep as tk
from porting import error_of, module_of, port_and_mend, randomise, save_as

INPUTS = np.random.default_rng(4).standard_normal((2, 4), np.float32)


@pytest.fixture(scope="module")
def model(tf):
    layers = tf.keras.layers
    stack = [layers.Dense(4, activation="tanh", name="first"), layers.Dense(4, name="second")]
    return randomise(tf.keras.Sequential([tf.keras.Input((4,)), *stack, layers.Dense(2, name="top")], name="net"))


@pytest.fixture(scope="module")
def source(tf, model, tmp_path_factory):
    return save_as(tf, model, tmp_path_factory.mktemp("doubts") / "model.keras")


@pytest.fixture
def example(torch):
    return torch.from_numpy(INPUTS)


def chain(torch, top=2, **options):
    nn = torch.nn
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4, **options), nn.Linear(4, top))


def refusal(source, module, example, **options):
    """The message, once it is seen that the module is as it was."""
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    with pytest.raises(tk.MismatchError) as raised:
        tk.port(source, module, example, **options)
    assert all(tensor.equal(before[name]) for name, tensor in module.state_dict().items())
    assert module.training
    return str(raised.value)


def test_a_new_head_is_refused_until_both_heads_are_left_out(torch, model, source, example):
    module = chain(torch, top=7)
    assert "'net/top' (dense, 4 to 2) fits no layer that the module has left, not even '3'" in refusal(
        source, module, example
    )
    head = module[3].weight.clone()
    report = tk.port(source, module, example, pairs={"top": None, "3": None})
    assert report.pairs == {"net/first": "0", "net/second": "2"}
    assert module[3].weight.equal(head)
    np.testing.assert_array_equal(module[2].weight.detach().T, model.layers[1].kernel)


def test_a_bias_with_no_place_is_refused(torch, source, example):
    assert "the module has no place for 'net/second/bias'" in refusal(source, chain(torch, bias=False), example)


def test_a_layer_that_never_runs_is_in_doubt(torch, source, example):
    module = module_of(torch, lambda net, x: net.body(x), body=chain(torch), spare=torch.nn.Linear(3, 3))
    assert "'spare.weight' of the module" in refusal(source, module, example)
    assert len(tk.port(source, module, example, pairs={"spare": None}).pairs) == 3


def test_with_no_config_order_and_names_must_agree(tf, torch, model, example, tmp_path):
    parts = {"first": torch.nn.Linear(4, 4), "second": torch.nn.Linear(4, 4), "top": torch.nn.Linear(4, 2)}
    module = module_of(torch, lambda net, x: net.top(net.first(net.second(x).tanh())), **parts)
    checkpoint = save_as(tf, model, tmp_path / "checkpoint")
    message = refusal(checkpoint, module, example)
    assert "one way by their order and another by their names; candidates: 'second', 'first'" in message
    tk.port(checkpoint, module, example, pairs={"first": "second"})
    assert error_of(torch, module, example, model(INPUTS)) < 1e-4


def test_a_bare_tensor_is_paired_by_hand_with_its_steps(torch, model, source, example):
    matrix, bias = torch.nn.Parameter(torch.zeros(2, 4)), torch.nn.Parameter(torch.zeros(2))
    module = module_of(torch, lambda net, x: net.body(x) @ net.w.T + net.b, body=chain(torch)[:3], w=matrix, b=bias)
    assert "'w' of the module" in refusal(source, module, example)
    tk.port(source, module, example, pairs={"top/kernel": "w | transpose", "top/bias": "b"})
    assert error_of(torch, module, example, model(INPUTS)) < 1e-4


def test_a_wrong_name_in_pairs_suggests_the_nearest(torch, source, example):
    with pytest.raises(tk.InvalidArgumentError, match=r"no layer or weight 'secnod'.*'second'"):
        tk.port(source, chain(torch), example, pairs={"secnod": "2"})


def test_a_concatenation_in_another_order_is_refused(tf, torch, example, tmp_path):
    layers, nn, start = tf.keras.layers, torch.nn, tf.keras.Input((4,))
    model = tf.keras.Model(start, layers.Dense(2)(layers.concatenate([layers.Dense(size)(start) for size in (3, 5)])))
    parts = {"a": nn.Linear(4, 3), "b": nn.Linear(4, 5), "top": nn.Linear(8, 2)}
    module = module_of(torch, lambda net, x: net.top(torch.cat([net.b(x), net.a(x)], 1)), **parts)
    assert "gets in another order" in refusal(save_as(tf, model, tmp_path / "model.keras"), module, example)


@pytest.mark.parametrize("kind", ["model.keras", "checkpoint"])
def test_a_gru_that_pytorch_cannot_compute_is_refused(tf, torch, tmp_path, kind):
    model = tf.keras.Sequential([tf.keras.Input((3, 4)), tf.keras.layers.GRU(2, reset_after=False)])
    assert "reset_after=False" in refusal(save_as(tf, model, tmp_path / kind), torch.nn.GRU(4, 2), torch.zeros(3, 1, 4))


def test_a_warning_that_is_an_error_leaves_the_module_as_it_was(tf, torch, example, tmp_path):
    model = randomise(tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.BatchNormalization()]))
    source, module = save_as(tf, model, tmp_path / "model.keras"), torch.nn.BatchNorm1d(4)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(tk.CheckpointWarning, match=r"epsilon is 0\.001 .* but 1e-05"):
            tk.port(source, module, example)
    assert module.running_mean.tolist() == [0] * 4
    port_and_mend(torch, source, module, example)
    assert error_of(torch, module, example, model(INPUTS)) < 1e-4


@pytest.mark.parametrize("kind", ["model.keras", "model.h5", "checkpoint"])
def test_an_optimizer_is_left_out_and_values_take_the_module_s_type(tf, torch, model, example, tmp_path, kind):
    trained = tf.keras.models.clone_model(model)
    trained.compile("adam", "mse", metrics=["mae"], run_eagerly=True)
    trained.train_on_batch(INPUTS, np.ones((2, 2)))
    module = chain(torch).double()
    tk.port(save_as(tf, trained, tmp_path / kind), module, example.double())
    assert error_of(torch, module, example.double(), trained(INPUTS)) < 1e-4


def test_a_module_that_cannot_run_or_hold_values_is_refused(torch, source, example):
    with pytest.raises(tk.InvalidArgumentError, match="fails on example_input"):
        tk.port(source, chain(torch), torch.zeros(2, 5))
    with pytest.raises(tk.UnsupportedError, match=r"0\.weight.*meta"):
        tk.port(source, chain(torch).to("meta"), example)
    with pytest.raises(tk.InvalidArgumentError, match=r"torch\.nn\.Module"):
        tk.port(source, chain(torch).state_dict(), example)


def test_a_damaged_config_gives_an_error_and_never_a_crash(torch, source, example, tmp_path):
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    config, failures = json.loads(members["config.json"]), 0
    for number, (holder, key) in enumerate(list(places(config))):
        kept, holder[key] = holder[key], [None, -1, "x", [], {}, 2**40, [[0]]][number % 7]
        with zipfile.ZipFile(tmp_path / "bad.keras", "w") as archive:
            for name, content in {**members, "config.json": json.dumps(config)}.items():
                archive.writestr(name, content)
        holder[key] = kept
        try:
            tk.port(tmp_path / "bad.keras", chain(torch), example)
        except tk.Error as error:
            failures += "bad.keras" in str(error)
    assert failures
