"""What a power cut leaves is whole for the formats' own readers too. tests/reliability has the other proofs."""

import json
import subprocess
from pathlib import Path

import numpy as np
import safetensors.numpy

NAMES = ("a", "b", "c")


def version_of(values):
    """The save that the three tensors are from, as tests/reliability/scenarios.h defines its values."""
    flat = np.concatenate([np.ravel(value) for value in values])
    version = int(flat[0]) // 1000
    np.testing.assert_array_equal(flat, 1000 * version + np.arange(12))
    return version


def version_for_tensorflow(tf, folder, name):
    """0 if TensorFlow finds no checkpoint. Of a first V1 save in shards, it may find only some of the tensors."""
    path = str(folder / name) if name else tf.train.latest_checkpoint(str(folder))
    if name and not tf.io.gfile.glob([path, path + ".index"]) and "?" not in name:
        # TensorFlow is given V1 shards as a pattern.
        return version_for_tensorflow(tf, folder, name + "-?????-of-?????")
    if path is None or not (tf.io.gfile.glob(path) or tf.io.gfile.exists(path + ".index")):
        return 0
    reader = tf.train.load_checkpoint(path)
    suffix = "/.ATTRIBUTES/VARIABLE_VALUE" if reader.has_tensor("_CHECKPOINTABLE_OBJECT_GRAPH") else ""
    if "?" in name and not all(map(reader.has_tensor, NAMES)):
        return 0
    return version_of(reader.get_tensor(key + suffix) for key in NAMES)


def version_for_safetensors(folder, name):
    """Looks for the single file first and then for the index, as Hugging Face's loaders do."""
    index = folder / f"{name}.index.json"
    if (folder / name).exists():
        files = dict.fromkeys(NAMES, name)
    elif index.exists():
        files = json.loads(index.read_text())["weight_map"]
    else:
        return 0
    return version_of(safetensors.numpy.load_file(folder / files[key])[key] for key in NAMES)


def is_for_safetensors(folder, name):
    """A save may change the format at a path, so this goes by the files. A V2 index hides all others."""
    if not name or (folder / f"{name}.index").exists():
        return False
    if (folder / name).exists():
        return (folder / name).read_bytes()[8:9] == b"{"
    return name.endswith(".safetensors") or (folder / f"{name}.index.json").exists()


def test_every_state_that_a_power_cut_leaves_is_whole_for_tensorflow_and_safetensors(tf, command, tmp_path):
    program = command.path.with_name("write_crash_states")
    listing = subprocess.run([program, tmp_path], stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    found, by_safetensors = {}, 0
    for line in listing:
        scenario, lowest, highest, folder, name = line.split("\t")
        if is_for_safetensors(Path(folder), name):
            by_safetensors += 1
            version = version_for_safetensors(Path(folder), name)
        else:
            version = version_for_tensorflow(tf, Path(folder), name)
        assert int(lowest) <= version <= int(highest), line
        found.setdefault(scenario, set()).add(version)

    assert {len(versions) for versions in found.values()} == {2}, "each scenario has both old and new states"
    print(f"TensorFlow read {len(listing) - by_safetensors} states, and safetensors {by_safetensors}")
