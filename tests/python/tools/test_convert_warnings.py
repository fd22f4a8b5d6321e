"""Conversions that look right and may not be, and many rules at once."""

import numpy as np
import pytest

import tensorkeep as tk

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


def test_a_tensor_that_no_rule_matches_is_named_or_refused(tmp_path):
    source = tk.save(tmp_path / "m", {f"block_{n:03d}/q": np.ones((2, 2)) for n in (9, 10)})
    (rules := tmp_path / "my.rules").write_text(r"block_00{n:\d}/q <-> block.{n}.q.weight | transpose")
    with pytest.raises(tk.InvalidArgumentError, match="no rule matches 'block_010/q'"):
        tk.convert(source, tmp_path / "a.npz", rules=rules, strict=True)
    with pytest.warns(tk.CheckpointWarning, match="copied unchanged: 'block_010/q'"):
        tk.convert(source, tmp_path / "a.npz", rules=rules)
    tk.convert(source, tmp_path / "b.npz", rules=rules, rename={"block_010/q": "last"}, strict=True)


def test_reversing_a_convolution_warns_and_the_advice_is_right(tf, torch, tmp_path):
    random = np.random.default_rng(0)
    kernel, image = random.random((3, 3, 2, 4), np.float32), random.random((1, 5, 5, 2), np.float32)
    source = tk.save(tmp_path / "m", {"conv/kernel": kernel})
    with pytest.warns(tk.CheckpointWarning, match="'conv/kernel'.*'permute 3 2 0 1'"):
        tk.convert(source, tmp_path / "a.npz", transpose=".*/kernel")
    (tmp_path / "my.rules").write_text("conv/kernel -> weight | permute 3 2 0 1")
    weight = np.load(tk.convert(source, tmp_path / "b.npz", rules=tmp_path / "my.rules").path)["weight"]
    found = torch.nn.functional.conv2d(torch.tensor(image).permute(0, 3, 1, 2), torch.tensor(weight))
    np.testing.assert_allclose(found.permute(0, 2, 3, 1), tf.nn.conv2d(image, kernel, 1, "VALID"), rtol=1e-5)


def test_rules_come_from_a_pipe(command, tmp_path):
    source = tk.save(tmp_path / "m", {"w": 1})
    command("convert", source, tmp_path / "n", "--rules", "/dev/stdin", input="w -> v\n", check=True)
    assert list(tk.load(tmp_path / "n")) == ["v"]
    assert "no such rules file" in command("convert", source, tmp_path / "o", "--rules", tmp_path).stderr


def test_many_patterns_match_as_each_would_alone(tmp_path):
    names = [f"{scope}/Layer_{n}/{part}" for scope in ("a", "É", "\udcc9") for n in range(12) for part in "Ww"]
    source = tk.save(tmp_path / "m", dict.fromkeys(names, 1))
    patterns = [rf"(.*)/Layer_{n}/W" for n in range(8)] + [rf"(?i)(A)/layer_{n}/w" for n in range(8)]
    patterns += ["(É)/Layer_(?:3|9)/w", "(\udcc9)/Layer_1[01]/.", r"(?i)(\xc9)/LAYER_2/w", r"(..)/\w+/w", "(.*)"]
    expected = {}
    for number, pattern in enumerate(patterns):
        for name in tk.list_tensors(source, include=pattern).tensors:
            expected.setdefault(name, number)
    renames = {pattern: rf"{number} \0" for number, pattern in enumerate(patterns)}
    result = tk.convert(source, tmp_path / "n", rename=renames)
    assert sorted(result.written) == sorted(f"{number} {name}" for name, number in expected.items())


def test_a_name_like_that_of_a_pytorch_file_is_written_with_a_warning(tmp_path):
    advice = r"PyTorch cannot load.*\.safetensors"
    with pytest.warns(tk.CheckpointWarning, match=advice):
        source = tk.save(tmp_path / "a.bin", {"w": 1})
    with pytest.warns(tk.CheckpointWarning, match=advice) as caught:
        tk.convert(source, tmp_path / "b.bin")
    assert len(caught) == 1
    assert (tmp_path / "b.bin.index").exists()
    tk.save(tmp_path / "c.bin", {"w": 1}, format="v2")
    tk.convert(source, tmp_path / "d.bin", format="v2")


def test_rules_that_map_nothing_show_a_name_of_each_side(tmp_path):
    source = tk.save(tmp_path / "m.safetensors", {"pooler.dense.bias": np.ones(2)})
    with pytest.raises(tk.InvalidArgumentError, match=r"'pooler\.dense\.bias'.* expects 'bert\.pooler\.dense\.bias'"):
        tk.convert(source, tmp_path / "n", preset="bert", reverse=True)


@pytest.mark.parametrize(("typed", "meant"), [("fp16", "float16"), ("f32", "float32"), ("bf16", "bfloat16")])
def test_an_abbreviated_dtype_gets_its_full_name(command, tmp_path, typed, meant):
    assert f"did you mean '{meant}'?" in command("convert", tmp_path / "m", tmp_path / "n", "--cast", typed).stderr
