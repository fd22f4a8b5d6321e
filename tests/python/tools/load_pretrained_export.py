"""Trains a model of transformers for a step, and loads the export of its checkpoint with `from_pretrained`.

Arguments: the folder of the original, and an empty folder.
"""

import sys

import torch
import transformers

import tensorkeep as tk

original, folder = sys.argv[1:]
model = transformers.AutoModelForCausalLM.from_pretrained(original)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
tokens = torch.arange(1000, 1024).reshape(2, 12)
model(tokens, labels=tokens).loss.backward()
optimizer.step()

path = tk.train.Checkpoint(model=model, opt=optimizer).write(f"{folder}/run/ckpt")
export = tk.convert(path, f"{folder}/export/model.safetensors", from_object="model")
assert sorted(export.written) == sorted(model.state_dict())
model.config.save_pretrained(f"{folder}/export")
loaded, report = transformers.AutoModelForCausalLM.from_pretrained(f"{folder}/export", output_loading_info=True)
assert not any(report.values()), report
assert torch.equal(loaded(tokens).logits, model(tokens).logits)
