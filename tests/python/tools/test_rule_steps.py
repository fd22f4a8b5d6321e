"""The rules that porting needs: reordering, zeros, sums, copies and placeholders that count."""

import ml_dtypes
import numpy as np
import pytest

import tensorkeep as tk
from samples import assert_same_arrays

RANDOM = np.random.default_rng(5)


def noise(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("seed", range(12))
def test_reorder_moves_blocks_as_numpy_does_and_is_undone(converted, seed):
    random = np.random.default_rng(seed)
    shape = list(random.integers(1, 5, random.integers(1, 4)))
    axis, order = random.integers(-len(shape), len(shape)), random.permutation(random.integers(1, 6))
    shape[axis] *= len(order)
    value = noise(*shape)
    blocks = np.split(value, len(order), axis)
    expected = {"b": np.concatenate([blocks[index] for index in order], axis).T}
    rules = f"a <-> b | reorder {axis} {' '.join(map(str, order))} | transpose"
    assert_same_arrays(converted({"a": value}, rules), expected)
    assert_same_arrays(converted(expected, rules, reverse=True), {"a": value})


@pytest.mark.parametrize(
    ("shape", "axis", "blocks"),
    [((100_000, 3), 0, 100_000), ((2, 60, 5), 1, 20), ((3003, 3000), 0, 3), ((3000, 3000), 0, 600)],
)
def test_reorder_takes_many_blocks_and_many_batches(converted, shape, axis, blocks):
    value, order = np.arange(np.prod(shape), dtype=np.int32).reshape(shape), np.roll(RANDOM.permutation(blocks), 1)
    rows = np.arange(shape[axis]).reshape(blocks, -1)[order].ravel()
    found = converted({"a": value}, f"a -> b | reorder {axis} {' '.join(map(str, order))}")
    assert np.array_equal(found["b"], value.take(rows, axis))


def test_ones_are_made_and_undone_as_zeros_are(converted):
    rules, beta = "beta <-> bias\nbeta <-> weight | ones\n(none) <-> scale | ones bfloat16", noise(3)
    ported = converted({"beta": beta}, rules)
    assert_same_arrays(
        ported, {"bias": beta, "weight": np.ones(3, np.float32), "scale": np.ones((), ml_dtypes.bfloat16)}
    )
    assert_same_arrays(converted(ported, rules, reverse=True), {"beta": beta})
    with pytest.raises(tk.MismatchError, match="holds other values"):
        converted(ported | {"weight": np.zeros(3, np.float32)}, rules, reverse=True)


def test_zeros_have_a_given_shape_or_that_of_a_source(converted):
    rules = """
        l{n}/b -> l{n}.hh | zeros
        l{n}/b -> l{n}.ih
        l{n}/b -> l{n}.count | zeros int64
        (none) -> table | zeros float64 [2, 3] | transpose
    """
    source = {"l0/b": noise(4), "l1/b": noise(6)}
    expected = {"table": np.zeros((3, 2), np.float16)}
    for layer, size in (("l0", 4), ("l1", 6)):
        expected[f"{layer}.ih"] = source[f"{layer}/b"].astype(np.float16)
        expected |= {f"{layer}.hh": np.zeros(size, np.float16), f"{layer}.count": np.array(0)}
    assert_same_arrays(converted(source, rules, cast="float16"), expected)


def test_the_reversal_of_zeros_loses_nothing_in_silence(converted):
    rules = "b <-> ih\nb <-> hh | zeros\n(none) <-> count | zeros int64"
    bias = noise(300_000)
    ported = converted({"b": bias}, rules)
    assert_same_arrays(converted(ported, rules, reverse=True), {"b": bias})
    with pytest.warns(tk.CheckpointWarning, match="the rules drop 'count'"):
        assert_same_arrays(converted(ported | {"count": 9}, rules, reverse=True), {"b": bias})
    for learned in (1e-40, np.nan):
        ported["hh"][-1] = learned
        with pytest.raises(tk.MismatchError, match=r"line 2: tensor 'hh': .* holds other values"):
            converted(ported, rules, reverse=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_sums_are_those_of_numpy(converted, dtype):
    a, b, c = (noise(3, 5, dtype=dtype) for _ in range(3))
    assert_same_arrays(converted({"a": a, "b": b}, "a b -> s | add | transpose"), {"s": (a + b).T})
    exact = a.astype(np.float64) - b.astype(np.float64) - c.astype(np.float64)
    assert_same_arrays(converted({"a": a, "b": b, "c": c}, "a b c -> s | subtract | cast float64"), {"s": exact})


def test_a_sum_of_many_batches_is_rounded_once(converted):
    a, b = noise(1100, 1001), noise(1100, 1001)
    expected = (a.astype(np.float64) - b).astype(np.float16)
    assert_same_arrays(converted({"a": a, "b": b}, "a b -> s | subtract", cast="float16"), {"s": expected})


def test_a_copy_leaves_its_source_to_other_rules_and_to_renames(converted):
    table = noise(2, 3)
    found = converted({"e": table}, "e -> head | copy | transpose", rename={"e": "embedding"})
    assert_same_arrays(found, {"embedding": table, "head": table.T})


@pytest.mark.parametrize(
    ("rules", "left", "right"),
    [
        ("d_{n} <-> fc.{n-1}", "d_10", "fc.9"),
        ("d_{n+1} <-> fc.{n}", "d_1", "fc.0"),
        ("b{n%03} <-> h{n}", "b007", "h7"),
        ("b{n%03} <-> h{n}", "b1234", "h1234"),
        ("b{n%03} <-> h{n}", "b000", "h0"),
        ("{x}_{n-2%02} <-> {n+1}.{x}", "a_b_08", "11.a_b"),
        ("d{n+1:[0-3]} <-> e{n}", "d4", "e3"),
        ("(none) <-> (zeros)", "(none)", "(zeros)"),
        (r"a\ b,\{c\}\|#d <-> \#e\\", "a b,{c}|#d", "#e\\"),
    ],
)
def test_names_map_both_ways(converted, rules, left, right):
    assert list(converted({left: 1}, rules)) == [right]
    assert list(converted({right: 1}, rules, reverse=True)) == [left]


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        ("d{n} -> e{n-1}", "d0"),
        ("d{n+1} -> e{n}", "d0"),
        ("d{n} -> e{n+1}", "d01"),
        ("d{n%03} -> e{n}", "d07"),
        ("d{n%03} -> e{n}", "d0007"),
        ("d{n+1:[0-3]} -> e{n}", "d5"),
        ("d{n} -> e{n+1}", "d" + "9" * 18),
        ("d{n} -> e{n+1}", "d" + "9" * 30),
    ],
)
def test_a_number_that_could_not_come_back_is_left_to_the_next_rule(converted, rule, name):
    assert list(converted({name: 1}, f"optional\n{rule}\n{{any}} -> other")) == ["other"]


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ("a -> x | reorder 0", tk.InvalidArgumentError, "reorder AXIS BLOCK"),
        ("a -> x | reorder 0 1 1 0", tk.InvalidArgumentError, "each block from 0 to 2 once"),
        ("a -> x | reorder 0 1 0 2", tk.MismatchError, "4 does not divide into 3 equal parts"),
        ("a -> x | reorder 1 1 0", tk.MismatchError, "no axis 1"),
        ("a -> x | add", tk.InvalidArgumentError, "two tensors or more"),
        ("a b -> x | subtract", tk.MismatchError, "the shapes differ"),
        ("a count -> x | add", tk.MismatchError, "'count' is int64"),
        ("a b -> x | zeros", tk.InvalidArgumentError, r"from one name or from \(none\)"),
        ("(none) <- a | zeros", tk.InvalidArgumentError, r"from one name or from \(none\)"),
        ("(none) -> x | zeros", tk.InvalidArgumentError, "zeros DTYPE"),
        ("(none) -> x | zeros 3", tk.InvalidArgumentError, r"zeros \[DTYPE"),
        ("(none) -> x | zeros float32 -1", tk.InvalidArgumentError, "cannot be negative"),
        ("(none) -> x | zeros int8 9999999999 9999999999", tk.InvalidArgumentError, "line 1"),
        ("(none) -> x{n} | zeros int8", tk.InvalidArgumentError, "has no value"),
        ("(none) -> a | zeros int8", tk.InvalidArgumentError, "the constant of a rule and 'a' would both become"),
        ("text -> x | zeros", tk.UnsupportedError, "string cannot hold the number 0"),
        ("a -> x | transpose | copy", tk.InvalidArgumentError, "must be the first step"),
        ("a -> x{n+1}", tk.InvalidArgumentError, "has no value"),
        ("a{n%3} -> x{n}", tk.InvalidArgumentError, "{n%03}"),
    ],
)
@pytest.mark.filterwarnings("ignore::tensorkeep.CheckpointWarning")
def test_a_wrong_rule_is_refused(converted, rules, error, message):
    with pytest.raises(error, match=message.replace("{", r"\{")):
        converted({"a": noise(4), "b": noise(5), "count": np.arange(4), "text": b"x"}, rules)


@pytest.mark.parametrize("rules", ["a b <-> x | add", "a b <-> x | subtract", "a <-> x | copy"])
def test_what_cannot_be_undone_says_how_to_write_the_way_back(converted, rules):
    with pytest.raises(tk.InvalidArgumentError, match=r"cannot be reversed; .* rules with <-"):
        converted({"x": noise(4)}, rules, reverse=True)


def test_tensorflow_restores_what_rules_add_to_an_object_checkpoint(tf, tmp_path):
    source = tf.train.Checkpoint(b=tf.Variable([1.0, 2.0])).write(str(tmp_path / "old"))
    (tmp_path / "r").write_text("b -> rnn/ih\nb -> rnn/hh | zeros\nb -> twin | copy\n(none) -> n | zeros int64")
    tk.convert(source, tmp_path / "new", rules=tmp_path / "r")
    ih, hh, twin = (tf.Variable([7.0, 7.0]) for _ in range(3))
    count = tf.Variable(7, dtype=tf.int64)
    objects = tf.train.Checkpoint(rnn=tf.train.Checkpoint(ih=ih, hh=hh), twin=twin, n=count)
    objects.read(str(tmp_path / "new")).assert_consumed()
    assert [value.numpy().tolist() for value in (ih, hh, twin, count)] == [[1, 2], [0, 0], [1, 2], 0]
