"""`verify` names every problem and its cause, and `salvage` keeps exactly what is intact."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk
from samples import bits, files_in, sample, tf_restore

BYTES = 4000


def weights(seed=0, names="abcdef", size=BYTES // 4):
    return {name: np.random.default_rng([seed, ord(name)]).random(size, np.float32) for name in names}


def flip(path, offset):
    contents = bytearray(Path(path).read_bytes())
    contents[offset] ^= 1
    Path(path).write_bytes(contents)


def findings(path, **options):
    return [(p.kind, Path(p.file).name, "".join(p.tensors)) for p in tk.verify(path, **options).problems]


@pytest.fixture
def model(tmp_path):
    return tk.save(tmp_path / "in" / "m", weights())


def test_a_sound_checkpoint_passes(command, model):
    result = command("verify", model)
    assert (result.returncode, result.stdout) == (0, f"{model}: OK, 6 tensors (23.4 KiB)\n")


@pytest.mark.parametrize("saves", [1, 2])
def test_damage_to_a_run_mentions_older_checkpoints_if_there_are_any(tmp_path, saves):
    manager = tk.train.CheckpointManager(tk.train.Checkpoint(model=weights()), tmp_path, max_to_keep=2)
    newest = [manager.save() for _ in range(saves)][-1]
    flip(f"{newest}.data-00000-of-00001", BYTES)
    (problem,) = tk.verify(tmp_path).problems
    assert ("CheckpointManager resumes from the newest whole one" in problem.next_step) == (saves == 2)


def test_every_problem_is_reported_in_one_pass(command, tmp_path):
    path = tk.save(tmp_path / "m", weights(names="abcdefghij"), max_shard_bytes=2 * BYTES)
    shards = sorted(tmp_path.glob("m.data*"))
    shards[0].unlink()
    os.truncate(shards[1], BYTES + 1)
    flip(shards[2], 5)
    shards[3].write_text("<html><body>Too many requests</body></html>")
    expected = [("missing-file", "ab"), ("cut-short", "d"), ("damaged", "e"), ("foreign-file", "gh")]
    assert findings(path) == [(kind, shard.name, lost) for (kind, lost), shard in zip(expected, shards, strict=False)]
    text = command("verify", path)
    assert text.returncode == 1
    assert text.stdout.count("Next: ") == 4
    assert f"it has {BYTES + 1} bytes, but {2 * BYTES} are needed" in text.stdout
    assert text.stdout.endswith("4 problems; 4 of 10 tensors intact\n")
    printed = json.loads(command("verify", path, "--json").stdout)
    assert [(p["kind"], "".join(p["tensors"])) for p in printed["problems"]] == expected


def test_a_cut_anywhere_loses_exactly_the_tensors_past_it(model):
    for size in sorted({*range(0, 6 * BYTES, BYTES), *range(BYTES - 1, 6 * BYTES, BYTES)}, reverse=True):
        os.truncate(f"{model}.data-00000-of-00001", size)
        assert findings(model) == [("cut-short", "m.data-00000-of-00001", "abcdef"[size // BYTES :])]


def test_any_cut_or_flip_of_an_index_is_a_problem_or_changes_nothing(model):
    index = Path(f"{model}.index")
    whole = index.read_bytes()
    for position in range(len(whole)):
        index.write_bytes(whole[:position])
        assert findings(model) == [("cut-short", "m.index", "")]
        index.write_bytes(whole)
        flip(index, position)
        if tk.verify(model):
            assert all(np.array_equal(array, weights()[name]) for name, array in tk.load(model).items())


def test_a_download_that_reserved_its_space_is_recognised(model):
    os.truncate(f"{model}.data-00000-of-00001", BYTES + 100)
    os.truncate(f"{model}.data-00000-of-00001", 6 * BYTES)
    assert findings(model) == [("cut-short", "m.data-00000-of-00001", "bcdef")]


@pytest.mark.parametrize("other", [weights(1), weights(1, size=700), weights(1, size=1500)])
def test_data_of_another_save_is_recognised(model, tmp_path, other):
    shutil.copy(f"{tk.save(tmp_path / 'other', other)}.data-00000-of-00001", f"{model}.data-00000-of-00001")
    assert findings(model) == [("mixed-saves", "m.data-00000-of-00001", "abcdef")]
    with pytest.raises(tk.CorruptError, match="tensorkeep verify"):
        tk.load(model)


def test_an_index_of_another_shard_count_is_recognised(model, tmp_path):
    shutil.copy(f"{tk.save(tmp_path / 'other', weights(), shards=2)}.index", f"{model}.index")
    assert [kind for kind, _, _ in findings(model)] == ["mixed-saves"] * 2


def test_a_clone_without_lfs_names_each_pointer(model):
    for path in Path(model).parent.iterdir():
        path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    assert findings(model) == [("foreign-file", "m.index", ""), ("foreign-file", "m.data-00000-of-00001", "")]


def test_non_finite_values_count_only_when_asked_for(command, tmp_path):
    large = np.zeros(3_000_000, np.float16)
    large[-1] = np.inf
    tensors = {
        "a": np.array([1, np.nan, np.nan]),
        "b": large,
        "c": np.complex64(complex(1, np.nan)),
        "d": 1.0,
        "e": "x",
    }
    path = tk.save(tmp_path / "m", tensors)
    assert tk.verify(path)
    assert findings(path, finite=True) == [("not-finite", "m", "abc")]
    result = command("verify", path, "--finite")
    assert result.returncode == 1
    assert "3 NaNs and 1 infinite value" in result.stdout


def test_a_hole_is_a_problem(tf, tmp_path):
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "m"), tensor_names=["a", "b"], shape_and_slices=["4 0,2", ""], tensors=[[1, 2], 3]
    )
    assert findings(tmp_path / "m") == [("unreadable-tensor", "m", "a")]
    assert tk.salvage(tmp_path / "m", tmp_path / "out").lost == ["a"]


def test_a_folder_does_not_pass_on_the_strength_of_an_older_checkpoint(fixtures, tmp_path):
    run = shutil.copytree(fixtures / "tf2.19-v2-manager", tmp_path / "run")
    (run / "ckpt-11.data-00000-of-00001").unlink()
    with pytest.warns(tk.CheckpointWarning, match="ckpt-10"):
        assert [found[:2] for found in findings(run)] == [("missing-file", "ckpt-11.data-00000-of-00001")]
    (run / "ckpt-11.index").unlink()
    assert findings(run) == [("state-file", "checkpoint", "")]
    (run / "checkpoint").write_text("model_checkpoint_p")
    (run / "ckpt-9.index").unlink()
    assert findings(run) == [("state-file", "checkpoint", "")]


def test_safetensors_without_checksums_says_so(command, tmp_path):
    from safetensors.numpy import save_file

    save_file(weights(), tmp_path / "m.safetensors")
    assert "no checksums for 6 tensors" in command("verify", tmp_path / "m.safetensors").stdout
    os.truncate(tmp_path / "m.safetensors", os.path.getsize(tmp_path / "m.safetensors") - BYTES - 1)
    assert findings(tmp_path / "m.safetensors") == [("cut-short", "m.safetensors", "ef")]


@pytest.mark.parametrize(("name", "format"), [("m", "v1"), ("m", "v2"), ("m.safetensors", "safetensors")])
def test_salvage_after_a_cut_or_a_lost_shard_keeps_the_rest(tf, tmp_path, name, format):
    tensors = weights(size=150_000)
    path = tk.save(tmp_path / "in" / name, tensors, format=format, max_shard_bytes=1_800_000)
    first, second = sorted((tmp_path / "in").glob("*-of-*"))
    os.truncate(first, 1_500_000)
    assert findings(path)[0][:2] == ("cut-short", first.name)
    assert tk.salvage(path, tmp_path / "cut").lost == ["c"]
    second.unlink()
    assert len(findings(path)) == 2
    before = files_in(tmp_path / "in")
    assert tk.salvage(path, tmp_path / "both").source.intact == 2
    assert files_in(tmp_path / "in") == before
    for kept in "ab":
        assert bits(tf_restore(tf, tmp_path / "both", kept, "float32")) == bits(tensors[kept])


def test_salvage_of_tensorflows_v1_file_cut_anywhere_returns_only_true_values(fixtures, tmp_path):
    source = shutil.copy(fixtures / "tf1.1-v1-blocks" / "model.ckpt", tmp_path)
    os.chmod(source, 0o644)
    whole, size, counts = tk.load(source), os.path.getsize(source), []
    for cut in [size - 1, *range(size - 50_001, 0, -50_000)]:
        os.truncate(source, cut)
        report = tk.verify(source)
        counts.append(report.intact)
        assert [problem.kind for problem in report.problems] == ["cut-short"]
        if report.intact:
            result = tk.salvage(source, tmp_path / "out", force=True)
            assert result.lost == report.problems[0].tensors
            kept = {name: bits(array) for name, array in tk.load(result.path).items()}
            assert kept == {name: bits(array) for name, array in whole.items() if name not in result.lost}
    assert counts == sorted(counts, reverse=True)
    assert counts[0] == len(whole)


def test_the_salvage_command_lists_losses_and_overwrites_only_when_told(command, tmp_path):
    tensors = weights() | {"text": sample("string", (4,))}
    model, out = tk.save(tmp_path / "m", tensors), tmp_path / "out"
    assert command("salvage", model, out).returncode == 0
    flip(f"{model}.data-00000-of-00001", BYTES)
    assert "--force" in command("salvage", model, out).stderr
    assert command("salvage", model, model, "--force").returncode == 2
    result = command("salvage", model, out, "--force")
    assert result.returncode == 1
    assert "lost: b\nWrote 6 of 7 tensors" in result.stdout
    assert {n: bits(a) for n, a in tk.load(out).items()} == {n: bits(a) for n, a in tensors.items() if n != "b"}


@pytest.mark.parametrize("ending", [".index", ".data-00000-of-00001"])
def test_salvage_writes_nothing_if_nothing_is_intact(model, tmp_path, ending):
    os.truncate(model + ending, 10)
    with pytest.raises(tk.CorruptError, match="cut short"):
        tk.salvage(model, tmp_path / "out" / "m")
    assert not (tmp_path / "out").exists()


def test_a_transfer_in_text_mode_is_recognised(model):
    data = Path(f"{model}.data-00000-of-00001")
    data.write_bytes(data.read_bytes().replace(b"\n", b"\r\n"))
    (problem,) = tk.verify(model).problems
    assert "CRLF" in problem.description


def test_salvage_is_advised_only_if_something_is_intact(model):
    for size, advised in [(BYTES, True), (1, False)]:
        os.truncate(f"{model}.data-00000-of-00001", size)
        assert ("salvage" in tk.verify(model).problems[0].next_step) == advised
