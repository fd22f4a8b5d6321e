"""Loads a TensorFlow checkpoint with the converters of transformers 4, and compares outputs with the original model's.

Arguments: the preset, the original's folder, the TensorFlow checkpoint, and a folder converted back from that.
"""

import importlib.util
import sys

import torch
import transformers

import tensorkeep

preset, original_folder, checkpoint, converted_folder = sys.argv[1:]
assert transformers.__version__.startswith("4.")
assert importlib.util.find_spec("tensorflow") is None

if preset == "bert":
    kind, load, output = transformers.BertForPreTraining, transformers.load_tf_weights_in_bert, "prediction_logits"
elif preset == "t5":
    kind, load, output = transformers.T5ForConditionalGeneration, transformers.load_tf_weights_in_t5, "logits"
else:
    kind, load, output = transformers.GPT2Model, transformers.load_tf_weights_in_gpt2, "last_hidden_state"

original = kind.from_pretrained(original_folder)
assert tensorkeep.stand_in_for_tensorflow()
through_stand_in = load(kind(original.config), original.config, checkpoint).eval()
converted, report = kind.from_pretrained(converted_folder, config=original.config, output_loading_info=True)
assert not any(report.values()), report

tokens = torch.arange(1000, 1024).reshape(2, 12)
extra = {"decoder_input_ids": tokens} if preset == "t5" else {}
with torch.no_grad():
    expected = original(tokens, **extra)[output]
    for model in (through_stand_in, converted):
        for name, weight in original.state_dict().items():
            assert torch.equal(model.state_dict()[name], weight), name
        # A transposed weight is multiplied in another order, so the last bits may differ.
        torch.testing.assert_close(model(tokens, **extra)[output], expected, atol=1e-4, rtol=1e-4)
