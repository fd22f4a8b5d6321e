"""Whole models of Keras go to their PyTorch counterparts, from every kind of file."""

import importlib
import re

import numpy as np
import pytest

import tensorkeep as tk
from porting import KINDS, KINDS_WITH_CONFIG, channels_first, error_of, module_of, port_and_mend, randomise, save_as

RANDOM = np.random.default_rng(5)
# Exporting a deep model takes TensorFlow a long time.
DEEP_KINDS = [pytest.param(kind, marks=[pytest.mark.slow] * (kind == "saved_model")) for kind in KINDS]


class Deep:
    """An application of Keras with its outputs, and the lines that mend torchvision's model for it."""

    def __init__(self, tf, torch, folder, application, counterpart):
        self.torch = torch
        images = RANDOM.standard_normal((2, 64, 64, 3), np.float32)
        options = {"input_shape": images.shape[1:], "weights": None, "classes": 10, "classifier_activation": None}
        self.model = randomise(getattr(tf.keras.applications, application)(**options))
        self.expected, self.example = self.model(images), channels_first(torch, images)
        self.build = lambda: getattr(importlib.import_module("torchvision.models"), counterpart)(num_classes=10)
        self.report = port_and_mend(torch, save_as(tf, self.model, folder / "model.keras"), self.build(), self.example)

    def error_after_port(self, source, **options):
        """A source with no config cannot tell the settings, so the module gets them from the one that can."""
        module = self.build()
        if not port_and_mend(self.torch, source, module, self.example, **options).differences:
            for difference in self.report.differences:
                exec(difference.mend, {"module": module, "torch": self.torch})
        return error_of(self.torch, module, self.example, self.expected)


@pytest.fixture(scope="module")
def mobilenet(tf, torch, tmp_path_factory):
    return Deep(tf, torch, tmp_path_factory.mktemp("mobilenet"), "MobileNetV2", "mobilenet_v2")


@pytest.fixture(scope="module")
def resnet(tf, torch, tmp_path_factory):
    return Deep(tf, torch, tmp_path_factory.mktemp("resnet"), "ResNet50", "resnet50")


@pytest.mark.parametrize("kind", DEEP_KINDS)
def test_mobilenet_needs_no_help(tf, mobilenet, tmp_path, kind):
    assert mobilenet.error_after_port(save_as(tf, mobilenet.model, tmp_path / kind)) < 1e-4
    assert len(mobilenet.report.pairs) == 105
    assert {difference.setting for difference in mobilenet.report.differences} == {"epsilon", "padding"}


def test_the_shortcuts_of_resnet_pair_rightly_and_its_moved_strides_are_reported(resnet):
    for stage in (1, 2, 3, 4):
        assert resnet.report.pairs[f"conv{stage + 1}_block1_0_conv"] == f"layer{stage}.0.downsample.0"
        assert resnet.report.pairs[f"conv{stage + 1}_block1_3_bn"] == f"layer{stage}.0.bn3"
    strides = {one.module_layer: one.in_source for one in resnet.report.differences if one.setting == "stride"}
    moved = {"conv1": "(2, 2)", "conv2": "(1, 1)"}
    assert strides == {f"layer{stage}.0.{name}": value for stage in (2, 3, 4) for name, value in moved.items()}


@pytest.mark.parametrize("kind", DEEP_KINDS)
def test_resnet_needs_help_only_with_no_config(tf, resnet, tmp_path, kind):
    source, pairs = save_as(tf, resnet.model, tmp_path / kind), {}
    if kind not in KINDS_WITH_CONFIG:
        with pytest.raises(tk.MismatchError) as raised:
            tk.port(source, resnet.build(), resnet.example)
        doubted = re.findall(r"^  '(.+?)' ", str(raised.value), re.MULTILINE)
        assert 0 < len(doubted) <= 12
        pairs = {name: resnet.report.pairs[name] for name in doubted}
    assert resnet.error_after_port(source, pairs=pairs) < 1e-4


def small_cnn(keras, torch):
    layers, nn = keras.layers, torch.nn
    stack = [layers.Conv2D(6, 3, activation="relu"), layers.MaxPooling2D(), layers.Conv2D(6, 3, padding="same")]
    stack += [layers.BatchNormalization(epsilon=1e-5), layers.ReLU(), layers.Conv2D(6, 3, padding="same")]
    stack += [layers.Flatten(), layers.Dense(16, activation="relu"), layers.Dropout(0.5), layers.Dense(4)]
    features = [nn.Conv2d(3, 6, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 6, 3, padding=1, bias=False)]
    features += [nn.BatchNorm2d(6), nn.ReLU(), nn.Conv2d(6, 6, 3, padding=1)]
    module = module_of(
        torch,
        lambda net, x: net.head(net.features(x).view(len(x), -1)),
        head=nn.Sequential(nn.Linear(6 * 5 * 4, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 4)),
        features=nn.Sequential(*features),
    )
    images = RANDOM.standard_normal((3, 12, 10, 3), np.float32)
    return keras.Sequential([keras.Input(images.shape[1:]), *stack]), module, images, channels_first(torch, images)


def text_model(keras, torch):
    layers, nn = keras.layers, torch.nn
    tokens = keras.Input((7,), dtype="int32")
    x = layers.Bidirectional(layers.LSTM(5, return_sequences=True))(layers.Embedding(20, 6)(tokens))
    x = layers.GRU(8, return_sequences=True)(x)
    x = layers.LayerNormalization(epsilon=1e-5)(layers.Add()([x, layers.MultiHeadAttention(2, 4)(x, x)]))
    model = keras.Model(tokens, layers.Dense(3)(layers.GlobalAveragePooling1D()(x)))

    def forward(net, words):
        y = net.gru(net.lstm(net.words(words))[0])[0]
        return net.out(net.norm(y + net.attention(y, y, y)[0]).mean(1))

    parts = {"out": nn.Linear(8, 3), "attention": nn.MultiheadAttention(8, 2, batch_first=True)}
    parts |= {"gru": nn.GRU(10, 8, batch_first=True), "lstm": nn.LSTM(6, 5, batch_first=True, bidirectional=True)}
    module = module_of(torch, forward, norm=nn.LayerNorm(8), words=nn.Embedding(20, 6), **parts)
    words = RANDOM.integers(20, size=(3, 7), dtype=np.int32)
    return model, module, words, torch.from_numpy(words)


@pytest.fixture(scope="module", params=["keras", "tf_keras"])
def keras(request, tf):
    return importlib.import_module(request.param)


@pytest.mark.filterwarnings("ignore:You are saving your model")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("make", [small_cnn, text_model])
def test_a_small_model_is_ported_and_its_rules_repeat_that_both_ways(tf, torch, keras, tmp_path, make, kind):
    model, module, inputs, example = make(keras, torch)
    source = save_as(tf, randomise(model), tmp_path / kind)
    report = port_and_mend(torch, source, module, example)
    assert not report.differences
    assert error_of(torch, module, example, model(inputs)) < 1e-4

    rules = tmp_path / "port.rules"
    report.save_rules(rules)
    tk.convert(source, tmp_path / "again.safetensors", rules=rules)
    again = tk.load(tmp_path / "again.safetensors")
    assert again.keys() == module.state_dict().keys()
    for name, values in module.state_dict().items():
        np.testing.assert_array_equal(again[name], values.numpy())

    if kind not in KINDS_WITH_CONFIG:
        with torch.no_grad():
            for parameter in module.parameters():
                parameter += torch.linspace(-0.1, 0.1, parameter.numel()).view_as(parameter)
        tk.save(tmp_path / "tuned.safetensors", module.state_dict())
        tk.convert(tmp_path / "tuned.safetensors", tmp_path / "back", rules=rules, reverse=True, like=source)
        if kind == "checkpoint":
            tf.train.Checkpoint(model=model).read(str(tmp_path / "back")).assert_existing_objects_matched()
            expected = model(inputs)
        else:
            loaded = tf.saved_model.load(str(tmp_path / "back"))
            (expected,) = loaded.signatures["serving_default"](tf.constant(inputs)).values()
        assert error_of(torch, module, example, expected) < 1e-4
