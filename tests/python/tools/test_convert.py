"""`convert` on name-based checkpoints: formats, options, casts and rules files."""

import errno
import hashlib
import itertools
import json
import os
import subprocess
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tensorkeep as tk
from samples import assert_same_arrays

pytestmark = pytest.mark.filterwarnings("ignore::tensorkeep.CheckpointWarning")

CASES = sorted(path.parent.name for path in (Path(__file__).parents[2] / "fixtures").glob("*/expected.json"))


def numbers(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int), dtype=dtype).reshape(shape)


def digest(array):
    if array.dtype != object:
        return hashlib.sha256(array.tobytes()).hexdigest()
    return hashlib.sha256(b"".join(len(text).to_bytes(8, "little") + text for text in array.flat)).hexdigest()


@pytest.mark.parametrize("case", [case for case in CASES if "far-slices" not in case])
def test_what_tensorflow_wrote_survives_every_format_or_is_refused_by_name(fixtures, tmp_path, case):
    expected = json.loads((fixtures / case / "expected.json").read_text())
    source = fixtures / case / expected["open"]
    for format in ("v1", "v2", "safetensors", "npz"):
        refused = []
        options = {"format": format, "durable": False}
        try:
            result = tk.convert(source, tmp_path / format, **options)
        except tk.UnsupportedError as error:
            refused.append(str(error))
        if refused:
            assert format != "v2"
            assert f"{format} cannot hold '" in refused[0]
            assert not (tmp_path / format).exists()
            continue
        arrays = dict(np.load(result.path)) if format == "npz" else tk.load(result.path)
        sources = {tensor.sources[0]: name for name, tensor in result.written.items()}
        assert sorted([*sources, *result.left_out]) == sorted(expected["tensors"])
        assert sorted(arrays) == sorted(result.written)
        for old, new in sources.items():
            assert list(arrays[new].shape) == expected["tensors"][old]["shape"]
            assert expected["tensors"][old]["sha256"] in (digest(arrays[new]), None)


@pytest.mark.parametrize("options", [{}, {"shards": 3}, {"max_shard_bytes": 64}, {"format": "v1", "shards": 2}])
def test_tensorflow_reads_the_result(tf, tmp_path, options):
    arrays = {"a": numbers(5, 7), "b": numbers(9, dtype=np.int64), "c": numbers(2, 2, dtype=np.float64)}
    safetensors.numpy.save_file(arrays, tmp_path / "source.safetensors")
    reader = tf.train.load_checkpoint(tk.convert(tmp_path / "source.safetensors", tmp_path / "out/m", **options).path)
    assert_same_arrays({name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}, arrays)
    data_files = [path for path in (tmp_path / "out").iterdir() if path.suffix != ".index"]
    assert len(data_files) == options.get("shards", 1) or "max_shard_bytes" in options
    assert all(path.stat().st_size <= options.get("max_shard_bytes", 1000) + 8 for path in data_files)


def test_slices_are_joined_unless_they_are_to_be_kept(tf, tmp_path):
    table = numbers(6, 4, dtype=np.float16)
    specs = ["6 4 -:0,1", "6 4 -:1,3"]
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "parts"),
        tensor_names=["t", "t"],
        shape_and_slices=specs,
        tensors=[table[:, :1], table[:, 1:]],
    )

    def restore(name, spec):
        return tf.raw_ops.RestoreV2(
            prefix=str(tmp_path / name), tensor_names=["t"], shape_and_slices=[spec], dtypes=[tf.float16]
        )[0]

    tk.convert(tmp_path / "parts", tmp_path / "joined")
    tk.convert(tmp_path / "parts", tmp_path / "kept", keep_slices=True)
    # TensorFlow can neither join nor cut float16, so each of these succeeds only on what is stored that way.
    np.testing.assert_array_equal(restore("joined", ""), table)
    np.testing.assert_array_equal(restore("kept", specs[1]), table[:, 1:])


def test_a_hole_is_an_error_unless_slices_are_kept(tf, tmp_path):
    spec = f"{2**40} 5,2"
    tf.raw_ops.SaveV2(prefix=str(tmp_path / "part"), tensor_names=["t"], shape_and_slices=[spec], tensors=[[1.0, 2.0]])
    with pytest.raises(tk.CorruptError, match="'t'"):
        tk.convert(tmp_path / "part", tmp_path / "joined")
    with tk.open(tk.convert(tmp_path / "part", tmp_path / "kept", keep_slices=True).path) as kept:
        assert kept.read("t", np.s_[5:7]).tolist() == [1, 2]


def test_patterns_match_whole_source_names(converted):
    arrays = {"a/kernel": numbers(2, 3), "a/kernel_2": numbers(2, 3), "a/bias": numbers(3), "ba/kernel": numbers(1)}
    arrays |= {"a/step": np.array(7), "a/größe": numbers(2, 1, 3)}
    found = converted(
        arrays,
        include="a/.*",
        exclude=["a/bias"],
        rename={"a/kernel": "w", r"a/(.*)": r"b.\1"},
        transpose=["a/kernel", ".*öße"],
        cast="float16",
    )
    expected = {"w": numbers(2, 3).T, "b.kernel_2": numbers(2, 3), "b.größe": numbers(2, 1, 3).T}
    assert_same_arrays(
        found, {name: array.astype(np.float16) for name, array in expected.items()} | {"b.step": np.array(7)}
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"include": ["a/w", "w"]}, "include 'w' matches no tensor"),
        ({"exclude": "a"}, "exclude 'a' matches no tensor"),
        ({"rename": {"c/.*": "x"}}, "rename 'c/.*' matches no tensor"),
        ({"transpose": "w"}, "transpose 'w' matches no tensor"),
        ({"cast": "int32"}, "cast int32 matches no tensor"),
        ({"rules": "a/w -> x\nc -> y"}, "line 2 matches no tensor"),
        ({"preset": "bert"}, "no rule maps any"),
        ({"promote_averages": True}, "no moving averages"),
        ({"rename": {"./(w)": r"\1"}}, "'a/w' and 'b/w' would both become 'w'"),
        ({"rename": {"a/w": "b/w"}}, "would both become 'b/w'"),
        ({"rename": {"a/w": ""}}, "empty name"),
        ({"rename": {"a/w": r"\1"}}, "cannot replace"),
        ({"exclude": ".*"}, "no tensor is left"),
        ({"include": "*"}, "not a regular expression"),
        ({"reverse": True}, "neither is given"),
        ({"preset": "llama"}, "these are: bert, gpt2, t5"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_written(converted, tmp_path, options, cause):
    with pytest.raises(tk.InvalidArgumentError) as error:
        converted({"a/w": numbers(2), "b/w": numbers(2)}, **options)
    assert cause in str(error.value)
    assert not list(tmp_path.glob("result*"))


@pytest.mark.parametrize("name", ["m", "m.safetensors", "m.npz"])
def test_only_force_overwrites(tmp_path, name):
    tk.save(tmp_path / "source", {"w": numbers(2)})
    tk.save(tmp_path / name, {"a": 1, "b": 2}, shards=None if name == "m.npz" else 2)
    with pytest.raises(tk.IoError, match="already exists") as error:
        tk.convert(tmp_path / "source", tmp_path / name)
    assert error.value.errno == errno.EEXIST
    path = tk.convert(tmp_path / "source", tmp_path / name, force=True).path
    assert list(np.load(path) if name == "m.npz" else tk.load(path)) == ["w"]


@pytest.mark.parametrize(
    ("name", "options", "others"),
    [
        ("m", {}, ["m.index", "m.data-00000-of-00001"]),
        ("m", {"format": "v1"}, []),
        ("m", {"format": "v1", "shards": 2}, ["m-00001-of-00002"]),
        ("m.safetensors", {}, []),
        ("m.safetensors", {"shards": 2}, ["m-00001-of-00002.safetensors", "m.safetensors.index.json"]),
    ],
)
def test_not_even_force_overwrites_the_source(tmp_path, name, options, others):
    folder = tmp_path / "run"
    source = tk.save(folder / name, {"a": 1, "b": 2}, **options)
    (tmp_path / "link").symlink_to(folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    spellings = [folder, tmp_path / "link", folder / ".." / "run", folder / "new" / "..", os.path.relpath(folder)]
    for spelling, file in itertools.product(spellings, [name, *others]):
        with pytest.raises(
            tk.InvalidArgumentError, match=r"would overwrite the source|named by its prefix|is a shard of"
        ):
            tk.convert(source, os.path.join(spelling, file), force=True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_damage_in_the_source_is_not_passed_on(tmp_path):
    tk.save(tmp_path / "source", {"w": numbers(100)})
    data = tmp_path / "source.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:-1] + b"!")
    for name in ("out/m", "out/m.safetensors", "out/m.npz"):
        with pytest.raises(tk.CorruptError, match="'w'"):
            tk.convert(tmp_path / "source", tmp_path / name)
    assert list((tmp_path / "out").iterdir()) == []


def test_what_is_not_carried_over_is_said(tmp_path, fixtures):
    safetensors.numpy.save_file({"w": np.array([1e6, 1])}, tmp_path / "m.safetensors", metadata={"licence": "x"})
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        tk.convert(tmp_path / "m.safetensors", tmp_path / "half", cast=np.float16)
        tk.convert(fixtures / "tf2.19-v2-dtypes", tmp_path / "q.npz", include="qint8")
    for warning, words in zip(said, ["not copied: 'licence'", "clamped, in 'w'", "integers: 'qint8'"], strict=True):
        assert words in str(warning.message)


def test_strip_optimizer_knows_slots_from_layers(converted):
    kept = ["w", "adam_head/kernel", "Adam/kernel", "head/Adam", "w/v", "bn/moving_mean", "w/ExponentialMovingAverage"]
    slots = ["w/Adam", "w/Adam_1", "w/adam_m", "w/adam_v", "w/Momentum", "train/w/RMSProp_1", "training/Adam/w/m"]
    slots += ["adam_head/kernel/Adam"]
    counters = {"beta1_power": 0.9, "train/beta2_power_1": 0.9, "training/Adam/iter": 3, "global_step": 5}
    found = converted(dict.fromkeys(kept + slots, numbers(2)) | counters, strip_optimizer=True)
    assert sorted(found) == sorted([*kept, "global_step"])


def test_moving_averages_are_mentioned_and_can_be_promoted(converted):
    arrays = {"w": numbers(2), "w/ExponentialMovingAverage": numbers(2) + 5, "b": numbers(1)}
    with pytest.warns(tk.CheckpointWarning, match="moving average for 1 weight.*--promote-averages"):
        assert_same_arrays(converted(arrays), arrays)
    assert_same_arrays(
        converted(arrays, promote_averages=True, include=["w", "b"]), {"w": numbers(2) + 5, "b": numbers(1)}
    )


SMALL_FLOATS = [np.dtype(np.float16)] + [
    np.dtype(getattr(ml_dtypes, name))
    for name in [
        "bfloat16",
        "float8_e5m2",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e4m3b11fnuz",
        "float8_e5m2fnuz",
        "float4_e2m1fn",
    ]
]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
INTEGERS += [np.dtype(getattr(ml_dtypes, name)) for name in ("int4", "uint4", "int2", "uint2")]


def every_value(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)


def assert_same_floats(found, expected):
    assert found.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_floats_round_as_ml_dtypes_rounds_them(converted, dtype):
    with np.errstate(all="ignore"):
        own = every_value(dtype)
        for wide in (np.float32, np.float64):
            assert_same_floats(converted({"w": own}, cast=wide)["w"], own.astype(wide))

        # Every float32 whose low 12 bits are zero, which includes every tie, and its two neighbours.
        bits = np.arange(2**20, dtype=np.uint32) << 12
        singles = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)
        arrays = {"float32": singles} | {str(other): every_value(other) for other in SMALL_FLOATS}
        if dtype == ml_dtypes.float4_e2m1fn:
            arrays = {name: array[~np.isnan(array)] for name, array in arrays.items()}
        for name, found in converted(arrays, cast=dtype).items():
            assert_same_floats(found, arrays[name].astype(np.float32).astype(dtype))


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_float64_beside_a_tie_goes_to_the_nearer_value(converted, dtype):
    with np.errstate(invalid="ignore"):
        values = every_value(dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    ties = (values[:-1] + values[1:]) / 2
    found = converted({"below": np.nextafter(ties, -np.inf), "above": np.nextafter(ties, np.inf)}, cast=dtype)
    np.testing.assert_array_equal(found["below"].astype(np.float64), values[:-1])
    np.testing.assert_array_equal(found["above"].astype(np.float64), values[1:])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_are_rounded_and_clamped(converted, dtype):
    def limits(of):
        return int(ml_dtypes.iinfo(of).min), int(ml_dtypes.iinfo(of).max)

    exact = {str(other): [*limits(other), 0, 1] for other in INTEGERS}
    exact |= {"float64": [-1e30, -1.5, -0.5, 0.5, 0.75, 1.5, 2.5, 1e30], "bool": [0, 1], "complex64": [1, 3]}
    arrays = {name: np.array(values, name) for name, values in exact.items()}
    low, high = limits(dtype)
    for name, found in converted(arrays, f"{{n}} -> {{n}} | cast {dtype}").items():
        assert found.dtype == dtype
        assert [int(value) for value in found] == [min(max(round(value), low), high) for value in exact[name]]
    own = {"w": arrays[str(dtype)]}
    for wide in ("float32", "float64", "complex128", "bool"):
        assert_same_arrays(converted(own, f"w -> w | cast {wide}"), {"w": own["w"].astype(wide)})


RULES = r"""
# Every step, both ways.
conv{n:\d+}/kernel <-> conv.{n}.weight | permute 3 2 0 1
{layer}/q {layer}/k {layer}/v <-> {layer}.qkv | transpose | concatenate 0   # one comment more
gates <-> input\ gate other_gates | split -1 2 4
heads <-> flat | reshape [-1, 12] from 2 3 4 | cast float64 from float32
row <-> column | squeeze 0 | unsqueeze 1
"""


def test_a_rules_file_runs_both_ways(converted):
    q, k, v = numbers(2, 3), numbers(2, 3) + 6, numbers(2, 3) + 12
    left = {"conv1/kernel": numbers(2, 3, 4, 5), "x/q": q, "x/k": k, "x/v": v, "gates": numbers(3, 6)}
    left |= {"heads": numbers(2, 3, 4), "row": numbers(1, 4), "other": np.array([b"text"], object)}
    right = {
        "conv.1.weight": numbers(2, 3, 4, 5).transpose(3, 2, 0, 1),
        "x.qkv": np.concatenate([q.T, k.T, v.T]),
        "input gate": numbers(3, 6)[:, :2],
        "other_gates": numbers(3, 6)[:, 2:],
        "flat": numbers(2, 12, dtype=np.float64),
        "column": numbers(4, 1),
        "other": left["other"],
    }
    assert_same_arrays(converted(left, RULES), right)
    assert_same_arrays(converted(right, RULES, reverse=True), left)
    for saved in (
        RULES.replace("\n", "\r\n").encode("utf-8-sig"),
        RULES.replace("\n", "\r"),
        RULES.replace(" |", "\t|"),
    ):
        assert_same_arrays(converted(left, saved), right)


def test_rules_may_run_one_way_drop_and_be_optional(converted):
    rules = "a -> b\na <- c | transpose\nstep -> (drop)\noptional\nabsent -> x"
    with pytest.warns(tk.CheckpointWarning, match="drop 'step'"):
        assert_same_arrays(converted({"a": numbers(2), "step": 1}, rules), {"b": numbers(2)})
    assert_same_arrays(converted({"c": numbers(2, 3)}, rules, reverse=True), {"a": numbers(2, 3).T})


@pytest.mark.parametrize("bar", ["|", " |", "| "])
def test_a_bar_starts_a_step_without_spaces_too_unless_it_is_escaped(converted, bar):
    result = converted({"a|b": numbers(2, 3)}, rf"{{n:a|x}}\|b -> {{n}}\|c{bar}transpose")
    assert_same_arrays(result, {"a|c": numbers(2, 3).T})


@pytest.mark.parametrize("seed", range(30))
def test_any_chain_of_steps_gives_what_numpy_gives(converted, seed):
    random = np.random.default_rng(seed)
    # Every fifth is large enough to take several batches, and one in ten is text.
    shape = (
        (96, 60, 210) if seed % 5 == 0 else tuple(random.choice([0, 1, 2, 4, 6], 3, p=[0.04, 0.24, 0.24, 0.24, 0.24]))
    )
    arrays = {"a": numbers(*shape), "b": -numbers(*shape)}
    if seed % 10 == 1:
        arrays = {name: array.astype(bytes).astype(object) for name, array in arrays.items()}
    axis = random.integers(3)
    value, steps = np.concatenate(list(arrays.values()), axis), [f"concatenate {axis}"]
    for _ in range(4):
        order = random.permutation(3)
        if random.random() < 0.5:
            value, step = value.transpose(order), f"permute {order}"
        else:
            value = value.reshape(np.array(value.shape)[order])
            step = f"reshape {value.shape}"
        steps.append(step)
    axis = random.integers(3)
    cut = random.integers(value.shape[axis] + 1)
    steps.append(f"split {axis} {cut} {value.shape[axis] - cut}")
    if value.dtype != object and seed % 2 == 0:
        value, steps = value.astype(np.float64), [*steps, "cast float64"]
    expected = dict(zip("xy", np.split(value, [cut], axis), strict=True))
    assert_same_arrays(converted(arrays, " | ".join(["a b -> x y", *steps])), expected)


@pytest.mark.parametrize(
    ("rule", "error", "cause"),
    [
        ("a->b", tk.InvalidArgumentError, "line 2: a rule needs one arrow"),
        ("a -> ", tk.InvalidArgumentError, "needs names"),
        ("a <-> (drop)", tk.InvalidArgumentError, "must point"),
        ("a -> {n}", tk.InvalidArgumentError, "{n} is not on the other side"),
        ("{n:(} -> b", tk.InvalidArgumentError, "not a regular expression"),
        ("{n -> b", tk.InvalidArgumentError, "not closed"),
        (r"(.*) -> \1", tk.InvalidArgumentError, "plain text with placeholders"),
        ("a -> b | flip", tk.InvalidArgumentError, "'flip' is not a step"),
        ("a -> b | permute 0 0", tk.InvalidArgumentError, "each axis"),
        ("a -> b | reshape 1.5", tk.InvalidArgumentError, "not a whole number"),
        ("a -> b | cast text", tk.InvalidArgumentError, "not a numeric dtype"),
        ("a -> b c", tk.InvalidArgumentError, "add a concatenate or a split"),
        ("a missing -> b | concatenate 0", tk.InvalidArgumentError, "goes with 'missing', which is not there"),
        ("missing a -> b | concatenate 0", tk.InvalidArgumentError, "goes with 'missing', which is not there"),
        ("a <- b", tk.InvalidArgumentError, "no rule with the arrow ->"),
        ("a -> b".encode("utf-16"), tk.InvalidArgumentError, "save it as UTF-8"),
        ("a -> b | reshape 4 -1", tk.MismatchError, "line 2: tensor 'a': 'reshape 4 -1' does not fit [2, 3]"),
        ("a -> b | squeeze 0", tk.MismatchError, "is not 1"),
        ("a -> b | permute 0", tk.MismatchError, "number of axes"),
        ("a -> b c | split 1", tk.MismatchError, "3 does not divide into 2"),
        ("a -> b c | split 2", tk.MismatchError, "no axis 2"),
        ("a z -> b | concatenate 0", tk.MismatchError, "part 2 would have to be float32 [3, 3]"),
    ],
)
def test_a_wrong_rule_is_named_with_its_cause(converted, rule, error, cause):
    with pytest.raises(error) as raised:
        converted({"a": numbers(2, 3), "z": numbers(3)}, rule if isinstance(rule, bytes) else "\n" + rule)
    assert cause in str(raised.value)


@pytest.mark.parametrize("step", ["reshape 6", "squeeze", "cast float16"])
def test_a_step_that_says_too_little_is_not_reversed(converted, step):
    with pytest.raises(tk.InvalidArgumentError, match="cannot be reversed without"):
        converted({"b": numbers(6)}, f"a <-> b | {step}", reverse=True)


def test_the_command_shows_a_dry_run_and_writes_nothing(command, tmp_path):
    tk.save(tmp_path / "m", {"a=b": numbers(2, 3), "a=b/Adam": numbers(2, 3), "\x1b[2J": 1})
    call = ["convert", tmp_path / "m", tmp_path / "out/m.safetensors", "--strip-optimizer", "--cast", "bfloat16"]
    call += ["--rename", r"a\=(b)=x=\1", "--transpose", "a=b"]
    shown = command(*call, "--dry-run")
    assert [" ".join(line.split()) for line in shown.stdout.splitlines()[:3]] == [
        r"\x1b[2J -> \x1b[2J int64 []",
        "a=b -> x=b bfloat16 [3, 2] cast bfloat16, transpose",
        "a=b/Adam -> (left out) belongs to the optimizer",
    ]
    assert not (tmp_path / "out").exists()
    assert [command(*call, *more).returncode for more in ([], [], ["--force"])] == [0, 1, 0]
    np.testing.assert_array_equal(tk.load(tmp_path / "out/m.safetensors")["x=b"], numbers(2, 3).T)


def test_the_command_tells_a_wrong_call_from_a_failure(command, tmp_path):
    source = tk.save(tmp_path / "m", {"w": numbers(2)})
    for wrong in (["--rename", "w"], ["--cast", "f16"], ["--include", "x"], ["--format", "v1"], ["--shards", "2"]):
        assert command("convert", source, tmp_path / "m.npz", *wrong).returncode == 2
    assert command("convert", source, tmp_path).returncode == 2
    assert command("convert", tmp_path / "absent", tmp_path / "m.npz").returncode == 1


def test_a_tensor_larger_than_the_memory_limit_is_streamed(command, tmp_path):
    rows, columns = np.arange(70_001, dtype=np.int32), np.arange(1_100, dtype=np.int32)
    table = rows[:, None] * 2_000 + columns
    assert table.nbytes > 256 << 20
    tk.save(tmp_path / "m", {"table": table}, durable=False)
    for name, options, expected in [
        ("copy.npz", [], table),
        ("wide.safetensors", ["--cast", "uint32"], table),
        ("turned", ["--transpose", "table"], table.T),
    ]:
        call = ["/usr/bin/time", "-f", "%M", command.path, "convert", tmp_path / "m", tmp_path / "out" / name, *options]
        timed = subprocess.run(call, capture_output=True, check=True, env=os.environ | {"TENSORKEEP_THREADS": "16"})
        assert int(timed.stderr.split()[-1]) < 256 << 10
        assert np.array_equal((np.load if name == "copy.npz" else tk.load)(tmp_path / "out" / name)["table"], expected)
        for path in (tmp_path / "out").iterdir():
            assert path.name.startswith(name)
            assert "tmp" not in path.name
            path.unlink()


@pytest.mark.parametrize("name", ["m", "m.safetensors", "m.safetensors.index.json"])
def test_either_end_may_be_in_an_object_store(tmp_path, name):
    source = tk.save(tmp_path / "source", {"a": numbers(2, 3), "b": numbers(4)})
    url = f"memory://{tmp_path.name}/{name}"
    tk.convert(source, url)
    tk.convert(source, url, transpose="a", force=True)
    assert_same_arrays(dict(np.load(tk.convert(url, tmp_path / "m.npz").path)), {"a": numbers(2, 3).T, "b": numbers(4)})
