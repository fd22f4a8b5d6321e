#!/usr/bin/env bash
# What scripts/demo shows. It needs tensorkeep and example_train_and_resume on the PATH, and works in FOLDER.
# Usage: tour.sh FOLDER [CHECKPOINT]
set -euo pipefail
here=$(realpath "$(dirname "$0")")
mkdir -p "$1"
cd "$1"

say() {
  printf '\n%s\n' "$*"
}

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

# show_failing STATUS COMMAND...
show_failing() {
  local status=0
  show "${@:2}" || status=$?
  ((status == $1))
}

open_a_checkpoint() {
  show tensorkeep ls "$1"
  show tensorkeep verify "$1"
  show tensorkeep convert "$1" model --force
  show tensorkeep diff "$1" model
}

open_any_file() {
  say "== 1. Open any weights file"
  say "Keras, TensorFlow and PyTorch each wrote one of these. None of them is needed to read it."
  cp "$here"/classifier.* .
  show tensorkeep ls classifier.keras
  show tensorkeep ls classifier.pt
  show tensorkeep cat classifier.ckpt classifier/scores/bias --slice :4
  say "Keras and TensorFlow store one tensor under different keys, so tensors are compared by what they are."
  show tensorkeep diff classifier.keras classifier.ckpt
}

port_a_model() {
  say "== 2. Port a model from Keras to PyTorch"
  say "tk.port fills a PyTorch module from a Keras file, and can save what it did as rules. It wrote these:"
  show cat classifier.rules
  say "The command replays them without PyTorch. classifier.pt is from the module that tk.port filled."
  show tensorkeep convert classifier.keras ported.safetensors --rules classifier.rules --force
  show tensorkeep diff ported.safetensors classifier.pt
  if python3 -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, ["tensorkeep", "torch"])))' 2>/dev/null; then
    cp "$here/../port_keras.py" .
    show python3 port_keras.py classifier.keras live.rules
  else
    say "To see tk.port itself, run 'pip install . torch' and then this demo again."
  fi
}

resume_a_run() {
  say "== 3. Resume a run"
  say "This program trains a small network for 2000 steps, and saves every 200. First it runs undisturbed."
  rm -rf unbroken run
  show example_train_and_resume unbroken
  say "Now it is killed at step 1450."
  show_failing 137 example_train_and_resume run 1450 2>/dev/null
  show tensorkeep history run
  say "And its newest checkpoint is damaged as well."
  local newest
  newest=run/$(sed -n 's/^model_checkpoint_path: "\(.*\)"/\1/p' run/checkpoint)
  show truncate --size=-100 "$newest.data-00000-of-00001"
  show_failing 1 tensorkeep verify run
  say "Started again, it goes back to the checkpoint before, and ends with the very same weights."
  show example_train_and_resume run
  show tensorkeep diff run unbroken
}

if (($# > 1)); then
  open_a_checkpoint "$2"
else
  open_any_file
  port_a_model
  resume_a_run
fi
