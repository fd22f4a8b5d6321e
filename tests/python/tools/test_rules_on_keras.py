"""One rules file for each kind of Keras file takes a model to PyTorch's layouts, and trained values back."""

import numpy as np
import pytest

import tensorkeep as tk

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")]

# The names in angle brackets are replaced with those that each file has.
RULES = """
<conv/kernel> <-> conv.weight | permute 3 2 0 1
<norm/gamma> <-> norm.weight
<norm/beta> <-> norm.bias
<norm/moving_variance> <-> norm.running_var
<norm/moving_mean> <conv/bias> -> norm.running_mean | subtract
<norm/moving_mean> <- norm.running_mean
<conv/bias> <- norm.running_mean | zeros
(none) <-> norm.num_batches_tracked | zeros int64
<fc/kernel> <-> fc.weight | reshape 2 2 3 8 from 12 8 | permute 3 2 0 1 | reshape 8 12 from 8 3 2 2
<gru/gru_cell/kernel> <-> gru.weight_ih_l0 | reorder 1 1 0 2 | transpose
<gru/gru_cell/recurrent_kernel> <-> gru.weight_hh_l0 | reorder 1 1 0 2 | transpose
<gru/gru_cell/bias> <-> gru.bias_ih_l0 gru.bias_hh_l0 | reorder 1 1 0 2 | split 0 | squeeze 0
<lstm/lstm_cell/kernel> <-> lstm.weight_ih_l0 | transpose
<lstm/lstm_cell/recurrent_kernel> <-> lstm.weight_hh_l0 | transpose
<lstm/lstm_cell/bias> -> lstm.bias_ih_l0
<lstm/lstm_cell/bias> -> lstm.bias_hh_l0 | zeros
<lstm/lstm_cell/bias> <- lstm.bias_ih_l0 lstm.bias_hh_l0 | add
<mha/query/kernel> <mha/key/kernel> <mha/value/kernel> <-> mha.in_proj_weight \
    | reshape 6 6 from 6 2 3 | transpose | concatenate 0
<mha/attention_output/kernel> <-> mha.out_proj.weight | reshape 6 6 from 2 3 6 | transpose
"""
IMAGES = np.random.default_rng(0).standard_normal((3, 4, 4, 2), np.float32)


def make_model(keras):
    layers = keras.layers
    images = keras.Input((4, 4, 2))
    x = layers.BatchNormalization(name="norm", epsilon=1e-5)(layers.Conv2D(3, 3, name="conv")(images))
    x = layers.Reshape((4, 2))(layers.Dense(8, use_bias=False, name="fc")(layers.Flatten()(x)))
    x = layers.LSTM(6, return_sequences=True, name="lstm")(layers.GRU(5, return_sequences=True, name="gru")(x))
    model = keras.Model(images, layers.MultiHeadAttention(2, 3, use_bias=False, name="mha")(x, x))
    random = np.random.default_rng(1)
    for weight in model.weights:
        weight.assign(random.uniform(0.1 if "variance" in weight.name else -1, 1, weight.shape))
    return model


def make_module(torch):
    nn = torch.nn
    parts = {"conv": nn.Conv2d(2, 3, 3, bias=False), "norm": nn.BatchNorm2d(3), "fc": nn.Linear(12, 8, bias=False)}
    parts |= {"gru": nn.GRU(2, 5, batch_first=True), "lstm": nn.LSTM(5, 6, batch_first=True)}
    return nn.ModuleDict(parts | {"mha": nn.MultiheadAttention(6, 2, bias=False, batch_first=True)}).eval()


def outputs_of(torch, module):
    x = module.norm(module.conv(torch.from_numpy(IMAGES).permute(0, 3, 1, 2)))
    x = module.lstm(module.gru(module.fc(x.flatten(1)).reshape(-1, 4, 2))[0])[0]
    return module.mha(x, x, x)[0].detach().numpy()


@pytest.mark.parametrize("kind", ["m.keras", "m.h5", "m.weights.h5", "checkpoint", "saved_model"])
def test_a_model_goes_to_pytorch_and_comes_back_trained(tf, torch, tmp_path, kind):
    model, source, rules = make_model(tf.keras), str(tmp_path / kind), tmp_path / "port.rules"
    save = {"m.weights.h5": model.save_weights, "checkpoint": tf.train.Checkpoint(model).write}
    (save | {"saved_model": model.export}).get(kind, model.save)(source)
    tk.convert(source, tmp_path / "plain.safetensors")
    name_of = {value.tobytes(): name for name, value in tk.load(tmp_path / "plain.safetensors").items()}
    text = RULES
    for weight in model.weights:
        text = text.replace(f"<{weight.path}>", name_of[weight.numpy().tobytes()])
    rules.write_text(text)

    # An exported model also holds the states of its random generators.
    tk.convert(source, tmp_path / "ported.safetensors", rules=rules, strict=True, strip_optimizer=kind == "saved_model")
    module = make_module(torch)
    module.load_state_dict(
        {name: torch.tensor(value) for name, value in tk.load(tmp_path / "ported.safetensors").items()}
    )
    np.testing.assert_allclose(outputs_of(torch, module), model(IMAGES), atol=1e-4)
    if kind.startswith("m."):
        return

    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    tuned, back = tk.save(tmp_path / "tuned.safetensors", module.state_dict()), str(tmp_path / "back")
    tk.convert(tuned, back, rules=rules, reverse=True, like=source, strict=True)
    if kind == "checkpoint":
        tf.train.Checkpoint(model).read(back).assert_consumed()
        found = model(IMAGES)
    else:
        served = tf.saved_model.load(back)
        found = served.serve(IMAGES)
    np.testing.assert_allclose(found, outputs_of(torch, module), atol=1e-4)
