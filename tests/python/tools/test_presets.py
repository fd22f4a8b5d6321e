"""The presets: on small stand-ins, and with `-m slow` on the real models."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tensorkeep as tk

pytestmark = pytest.mark.filterwarnings("ignore::tensorkeep.CheckpointWarning")

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
VECTOR = MATRIX[0]

# TensorFlow's name and value, then Hugging Face's.
SAMPLES = {
    "bert": [
        ("bert/embeddings/word_embeddings", MATRIX, "bert.embeddings.word_embeddings.weight", MATRIX),
        ("bert/embeddings/LayerNorm/gamma", VECTOR, "bert.embeddings.LayerNorm.weight", VECTOR),
        (
            "bert/encoder/layer_11/attention/self/key/kernel",
            MATRIX,
            "bert.encoder.layer.11.attention.self.key.weight",
            MATRIX.T,
        ),
        ("bert/encoder/layer_0/output/dense/bias", VECTOR, "bert.encoder.layer.0.output.dense.bias", VECTOR),
        ("cls/seq_relationship/output_weights", MATRIX, "cls.seq_relationship.weight", MATRIX),
        ("cls/predictions/output_bias", VECTOR, "cls.predictions.bias", VECTOR),
    ],
    "gpt2": [
        ("model/wte", MATRIX, "wte.weight", MATRIX),
        ("model/h10/attn/c_attn/w", MATRIX[None], "h.10.attn.c_attn.weight", MATRIX),
        ("model/h0/mlp/c_proj/b", VECTOR, "h.0.mlp.c_proj.bias", VECTOR),
        ("model/ln_f/g", VECTOR, "ln_f.weight", VECTOR),
    ],
    "t5": [
        ("shared/embedding", MATRIX, "shared.weight", MATRIX),
        ("decoder/logits/kernel", MATRIX, "lm_head.weight", MATRIX.T),
        (
            "decoder/block_010/layer_001/EncDecAttention/o",
            MATRIX,
            "decoder.block.10.layer.1.EncDecAttention.o.weight",
            MATRIX.T,
        ),
        (
            "encoder/block_000/layer_000/SelfAttention/relative_attention_bias",
            MATRIX,
            "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
            MATRIX.T,
        ),
        (
            "encoder/block_002/layer_001/DenseReluDense/wi_1/kernel",
            MATRIX,
            "encoder.block.2.layer.1.DenseReluDense.wi_1.weight",
            MATRIX.T,
        ),
        ("encoder/block_002/layer_001/layer_norm/scale", VECTOR, "encoder.block.2.layer.1.layer_norm.weight", VECTOR),
        ("decoder/final_layer_norm/scale", VECTOR, "decoder.final_layer_norm.weight", VECTOR),
    ],
}


def assert_same_bits(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        assert found[name].tobytes() == array.tobytes(), name


@pytest.mark.parametrize("preset", SAMPLES)
def test_a_preset_maps_both_ways_and_names_what_it_does_not_know(tmp_path, preset):
    left = {name: value for name, value, _, _ in SAMPLES[preset]} | {"my_head": VECTOR}
    right = {name: value for _, _, name, value in SAMPLES[preset]} | {"my_head": VECTOR}
    tk.save(tmp_path / "tf", left | {"global_step": 7})
    with pytest.warns(tk.CheckpointWarning, match="copies unchanged, 'my_head'"):
        assert list(tk.convert(tmp_path / "tf", tmp_path / "m.safetensors", preset=preset).left_out) == ["global_step"]
    assert_same_bits(safetensors.numpy.load_file(tmp_path / "m.safetensors"), right)
    tk.convert(tmp_path / "m.safetensors", tmp_path / "back", preset=preset, reverse=True)
    assert_same_bits(tk.load(tmp_path / "back"), left)


@pytest.mark.parametrize(
    ("preset", "name", "expected", "dropped"),
    [
        ("bert", "bert.embeddings.LayerNorm.beta", "bert/embeddings/LayerNorm/beta", "cls.predictions.decoder.weight"),
        ("gpt2", "transformer.h.0.ln_1.bias", "model/h0/ln_1/b", "transformer.h.0.attn.bias"),
        ("t5", "shared.weight", "shared/embedding", "decoder.embed_tokens.weight"),
    ],
)
def test_other_spellings_are_accepted_on_the_way_back(tmp_path, root, preset, name, expected, dropped):
    source = tk.save(tmp_path / "m.safetensors", {name: VECTOR, dropped: MATRIX})
    for options in ({"preset": preset}, {"rules": root / "presets" / f"{preset}.rules"}):
        result = tk.convert(source, tmp_path / "tf", reverse=True, dry_run=True, **options)
        assert (list(result.written), list(result.left_out)) == ([expected], [dropped])


def test_t5_takes_the_later_word_for_norms_and_drops_adafactors_slots(tmp_path):
    norms = ["decoder/block_011/layer_002/rms_norm/scale", "encoder/rms_norm/scale"]
    slots = ["encoder/rms_norm/scale_slot_v", "shared/embedding_slot_vc", "shared/embedding_slot_vr"]
    source = tk.save(tmp_path / "tf", dict.fromkeys(norms + slots, VECTOR))
    result = tk.convert(source, tmp_path / "m.safetensors", preset="t5", strict=True)
    assert list(result.written) == ["decoder.block.11.layer.2.layer_norm.weight", "encoder.final_layer_norm.weight"]
    assert list(result.left_out) == slots


@pytest.fixture(scope="module")
def python_without_tensorflow(tmp_path_factory, torch, root):
    """Runs an interpreter that has transformers 4 and what is installed here, less TensorFlow and Keras."""
    folder = tmp_path_factory.mktemp("transformers")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder / "added"]
    subprocess.run([*install, "transformers>=4.50,<5"], check=True)
    (folder / "borrowed").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.match(r"tensorflow|tensorboard|keras|tf_|jax|flax", entry.name):
            (folder / "borrowed" / entry.name).symlink_to(entry)
    path = os.pathsep.join(map(str, [root / "python", folder / "added", folder / "borrowed"]))

    def run(*arguments):
        call = [sys.executable, "-S", *map(str, arguments)]
        return subprocess.run(
            call, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.PIPE, text=True, check=True
        )

    return run


DOWNLOAD = """
import sys
from huggingface_hub import hf_hub_download
hf_hub_download(sys.argv[1], "config.json")
print(hf_hub_download(sys.argv[1], "model.safetensors"))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "model"),
    [("bert", "google-bert/bert-base-uncased"), ("gpt2", "openai-community/gpt2"), ("t5", "google-t5/t5-small")],
)
def test_a_real_model_goes_to_tensorflow_and_back(tf, command, python_without_tensorflow, tmp_path, preset, model):
    original = Path(python_without_tensorflow("-c", DOWNLOAD, model).stdout.splitlines()[-1])
    middle, back = tmp_path / "tf" / "model.ckpt", tmp_path / "back" / "model.safetensors"
    command("convert", original, middle, "--preset", preset, "--reverse", check=True)
    command("convert", middle, back, "--preset", preset, check=True)

    # The file of BERT has the older names for a LayerNorm. Beside the weights, that of GPT-2 holds constant masks, and
    # that of T5 an unused table.
    weights = {
        name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias"): array
        for name, array in safetensors.numpy.load_file(original).items()
        if not name.endswith((".attn.bias", ".EncDecAttention.relative_attention_bias.weight"))
    }
    assert len(weights) == {"bert": 206, "gpt2": 148, "t5": 131}[preset]
    assert_same_bits(safetensors.numpy.load_file(back), weights)

    reader = tf.train.load_checkpoint(str(middle))
    assert_same_bits({name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}, tk.load(middle))

    sharded = tmp_path / "sharded" / "model.safetensors"
    command("convert", back, sharded, "--shards", "3", check=True)
    for converted in (back, sharded):
        script = Path(__file__).with_name("load_with_transformers.py")
        python_without_tensorflow(script, preset, original.parent, middle, converted.parent)


@pytest.mark.slow
def test_from_pretrained_loads_the_export_of_a_trained_model(python_without_tensorflow, tmp_path):
    original = Path(python_without_tensorflow("-c", DOWNLOAD, "openai-community/gpt2").stdout.splitlines()[-1])
    python_without_tensorflow(Path(__file__).with_name("load_pretrained_export.py"), original.parent, tmp_path)
