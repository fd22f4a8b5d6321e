"""`history`, `pin` and `unpin`."""

import json
import os
import shutil
import subprocess
import time
import urllib.parse

import ml_dtypes
import numpy as np
import pytest

import tensorkeep as tk

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.CheckpointWarning")


def save_run(folder, states):
    return [tk.save(folder / f"ckpt-{10 * step}", state, durable=False) for step, state in enumerate(states)]


def walk(changes, small_changes=None):
    """States whose large layer moves by these shares of its first norm, and whose small one does so by the others."""
    random = np.random.default_rng(0)
    state = {"big/kernel": random.standard_normal(20_000), "small/kernel": random.standard_normal(4) / 10}
    yield state
    for change, small_change in zip(changes, small_changes or [0.01] * len(changes), strict=True):
        state = {
            "big/kernel": state["big/kernel"] + change * random.standard_normal(20_000),
            "small/kernel": state["small/kernel"] + small_change / 10,
        }
        yield state


def test_a_managed_run_is_listed_with_and_without_its_state_file(command, tmp_path):
    start = time.time()
    manager = tk.train.CheckpointManager(tk.train.Checkpoint(w=np.ones(100)), tmp_path, None, keep_best=3)
    paths = [manager.save(step, metric=1 / step, pin=step == 10) for step in (9, 10, 100)]
    for has_state_file in (True, False):
        entries = tk.history(tmp_path)
        assert [(one.path, one.step, one.metric, one.pinned, one.statistics) for one in entries] == [
            (path, step, 1 / step, step == 10, None) for path, step in zip(paths, (9, 10, 100), strict=True)
        ]
        assert all(start - 1 < one.time <= time.time() for one in entries)
        assert entries[0].nbytes == sum(path.stat().st_size for path in tmp_path.glob("ckpt-9.[di]*"))
        if has_state_file:
            os.remove(tmp_path / "checkpoint")
    first = json.loads(command("history", tmp_path, "--json").stdout)["checkpoints"][0]
    expected = {"path": paths[0], "step": 9, "time": entries[0].time, "bytes": entries[0].nbytes, "metric": 1 / 9}
    assert first == expected | {"pinned": False, "metadata": None, "own_bytes": first["bytes"], "shared_bytes": 0}
    rows = [line.split() for line in command("history", tmp_path).stdout.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [("ckpt-9", "0.111111"), ("ckpt-10", "pinned"), ("ckpt-100", "0.01")]


def test_tensorflows_runs_are_listed(fixtures):
    for case, steps in [("tf2.19-v2-manager", [9, 10, 11]), ("tf1.1-v1-training", [2, 10])]:
        assert [entry.step for entry in tk.history(fixtures / case, statistics=True)] == steps


def test_the_state_file_knows_that_a_run_went_back(tmp_path):
    manager = tk.train.CheckpointManager(tk.train.Checkpoint(w=np.ones(1)), tmp_path, None)
    for step in (1, 3, 2):
        manager.save(step)
    assert [entry.step for entry in tk.history(tmp_path)] == [1, 3, 2]


def test_names_give_steps_only_where_they_end_in_one(tmp_path):
    names = {"cp-0007.ckpt": 7, "m-8.safetensors": 8, "epoch=1-step=9": 9, "resnet50": None, "loss-0.32": None}
    for age, name in enumerate(names):
        tk.save(tmp_path / name, {"w": 1})
        for file in tmp_path.glob(name + "*"):
            os.utime(file, (1e9 + age, 1e9 + age))
    assert [(os.path.basename(entry.path), entry.step) for entry in tk.history(tmp_path)] == list(names.items())


def test_metadata_is_shown_and_cannot_break_the_output(command, tmp_path):
    texts = ['{"commit": "é\\u001b NaN", "loss": NaN}', '{"a": 1}]} oops', "[" * 100_000]
    save_run(tmp_path, [{"w": 1, "_TENSORKEEP_METADATA": text} for text in texts])
    expected = [{"commit": "é\x1b NaN", "loss": None}, None, None]
    with pytest.warns(tk.CheckpointWarning, match="metadata is not JSON"):
        assert [entry.metadata for entry in tk.history(tmp_path)] == expected
    printed = command("history", tmp_path, "--json").stdout
    assert printed.isascii()
    assert [entry["metadata"] for entry in json.loads(printed)["checkpoints"]] == expected
    assert '"commit"' in command("history", tmp_path).stdout


def test_the_metadata_of_a_managers_save_is_listed(tmp_path):
    manager = tk.train.CheckpointManager(tk.train.Checkpoint(w=np.ones(1)), tmp_path, None)
    manager.save(1, metadata={"commit": "abc"})
    assert tk.history(tmp_path)[0].metadata == {"commit": "abc"}


def test_what_is_no_run_is_refused(tmp_path):
    for path, cause in [(tmp_path, "no checkpoint"), (tmp_path / "gone", "no such training folder")]:
        with pytest.raises(tk.NotFoundError, match=cause):
            tk.history(path)
    with pytest.raises(tk.NotFoundError, match="give the folder"):
        tk.history(tk.save(tmp_path / "m", {"w": 1}))


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1), ("f4", 1e25), ("f8", 1), (ml_dtypes.bfloat16, 1)])
def test_statistics_are_numpys_over_the_weights_alone(tmp_path, dtype, scale):
    random = np.random.default_rng(0)
    shapes = {"a/kernel": (1100, 1001), "a/bias": (3,), "b.weight": (2000,), "empty/kernel": (0,)}
    weights = [{name: (scale * random.random(shape)).astype(dtype) for name, shape in shapes.items()} for _ in range(3)]
    weights[2]["a/kernel"] = weights[1]["a/kernel"]
    rest = {"a/bias/Adam": np.full(3, np.nan), "global_step": 1e9, "ids": np.arange(9), "words": ["x"]}
    save_run(tmp_path, [state | rest for state in weights])
    found = [entry.statistics for entry in tk.history(tmp_path, statistics=True)]
    vectors = [np.concatenate([value.astype(np.float64).ravel() for value in state.values()]) for state in weights]
    assert [one.norm for one in found] == pytest.approx(np.linalg.norm(vectors, axis=1), rel=1e-6)
    assert [one.change for one in found[1:]] == pytest.approx(
        np.linalg.norm(np.diff(vectors, axis=0), axis=1), rel=1e-6
    )
    assert [(one.moved_most, one.moved_most_weight) for one in found] == [
        (None, None),
        ("a", "a/kernel"),
        ("b", "b.weight"),
    ]
    assert found == [entry.statistics for entry in tk.history(tmp_path, statistics=True, threads=1)]


def test_a_long_run_has_every_change(tmp_path):
    save_run(tmp_path, [{"w": [1000.0 + step * step]} for step in range(70)])
    changes = [entry.statistics.change for entry in tk.history(tmp_path, statistics=True)]
    assert changes == [None, *range(1, 139, 2)]


@pytest.mark.parametrize(
    ("changes", "small_changes", "onsets"),
    [
        ([0.01] * 5 + [1, 100, 1e4, np.nan, np.nan], None, [6]),
        ([0.01] * 5 + [0.05, 0.09, 3, 0, 0, 100], None, [6]),
        ([0.01] * 5 + [np.inf], None, [6]),
        ([100, 1e4], None, [1]),
        ([0.01] * 6, [0.01] * 4 + [50, 500], [5]),
        ([0.3, 0.1, 0.05, 0.02, 0.01, 0.001, 0.001, 0.001, 0.02], None, []),
        ([0.0001, 0.003, 0.01, 0.02, 0.03, 0.03, 0.03], None, []),
        ([0, 0, 0.05, 0.05], [0, 0, 0, 0.5], []),
    ],
    ids=["sudden", "creeping", "overflow", "at once", "one layer", "decay and restart", "warm-up", "unfreezing"],
)
def test_a_blow_up_is_flagged_where_it_begins(tmp_path, changes, small_changes, onsets):
    save_run(tmp_path, walk(changes, small_changes))
    assert [at for at, entry in enumerate(tk.history(tmp_path, statistics=True)) if entry.statistics.blew_up] == onsets


def test_the_command_names_the_last_good_checkpoint(command, tmp_path):
    save_run(tmp_path, walk([0.01] * 3 + [5, np.nan]))
    printed = command("history", tmp_path, "--stats").stdout
    assert "Training blew up at ckpt-40, most of all in 'big'. The last checkpoint before that is ckpt-30." in printed
    last = json.loads(command("history", tmp_path, "--stats", "--json").stdout)["checkpoints"][-1]["statistics"]
    assert (last["norm"], last["non_finite"], last["blew_up"]) == (None, 20_000, False)


def test_damage_and_other_models_interrupt_only_themselves(tmp_path):
    states = [{"w": [float(step)]} for step in (10, 11, 12, 13, 14)] + [{"w": [15.0], "head": [0.0]}] * 2
    paths = save_run(tmp_path, states)
    tk.save(tmp_path / "best-15", {"w": [-5.0]})
    with open(paths[1] + ".data-00000-of-00001", "r+b") as data:
        data.write(b"\xff")
    os.remove(paths[2] + ".data-00000-of-00001")
    with pytest.warns(tk.CheckpointWarning) as said:
        entries = tk.history(tmp_path, statistics=True)
    changes = {os.path.basename(one.path): one.statistics.change for one in entries if one.statistics}
    assert changes == {"ckpt-0": None, "best-15": None, "ckpt-30": 3, "ckpt-40": 1, "ckpt-50": None, "ckpt-60": 0}
    assert len(entries) == 8
    assert any("does not have the same weights" in str(one.message) for one in said)


def test_a_large_tensor_with_one_checksum_is_measured_and_checked(tf, tmp_path):
    values = np.random.default_rng(0).random((1300, 1001), np.float32)
    paths = [str(tmp_path / f"ckpt-{step}") for step in range(3)]
    for step, path in enumerate(paths):
        tf.raw_ops.SaveV2(prefix=path, tensor_names=["w"], shape_and_slices=[""], tensors=[values + step])
    changes = [one.statistics.change for one in tk.history(tmp_path, statistics=True)]
    assert changes == [None, pytest.approx(values.size**0.5), pytest.approx(values.size**0.5)]
    with open(paths[1] + ".data-00000-of-00001", "r+b") as data:
        data.seek(values.nbytes - 4)
        data.write(bytes(4))
    with pytest.warns(tk.CheckpointWarning, match="ckpt-1.data.*checksum.*no statistics"):
        assert [one.statistics is None for one in tk.history(tmp_path, statistics=True)] == [False, True, False]
    with pytest.raises(tk.CorruptError, match="checksum"):
        tk.diff(paths[0], paths[1])
    with pytest.raises(tk.CorruptError, match="checksum"):
        tk.list_tensors(paths[1], statistics=True)


def test_a_pin_outlasts_retention_until_it_is_taken_off(command, tmp_path):
    manager = tk.train.CheckpointManager(tk.train.Checkpoint(w=np.ones(1)), tmp_path, 1)
    first = manager.save(1)
    assert command("pin", first + ".index", check=True).stdout == f"Pinned {first}\n"
    manager.save(2)
    manager.save(3)
    assert [(entry.step, entry.pinned) for entry in tk.history(tmp_path)] == [(1, True), (3, False)]
    command("unpin", first, check=True)
    manager.save(4)
    assert [entry.step for entry in tk.history(tmp_path)] == [4]
    assert command("pin", first).returncode == 1
    assert not list(tmp_path.glob("ckpt-1*"))


def test_a_page_replaces_only_a_page(tmp_path):
    save_run(tmp_path, walk([0.01]))
    for _ in range(2):
        tk.history(tmp_path, html=tmp_path / "new" / "run.html")
    with pytest.raises(tk.IoError, match="--force"):
        tk.history(tmp_path, html=tmp_path / "ckpt-0.index")
    assert tk.verify(tmp_path / "ckpt-0").ok


# The page allows no script, so the one that examines it runs in a page around it.
EXAMINER = """<!DOCTYPE html><meta charset="utf-8"><pre></pre><script>
function examine(page) {
  const all = (selector) => [...page.querySelectorAll(selector)];
  const drawn = (selector) => all(selector).filter((shape) => shape.getBBox().width * shape.getBBox().height > 0);
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify({
    heading: page.querySelector("h1").textContent,
    layers: all("#layers tr > th:first-child").slice(1).map((cell) => cell.textContent),
    tags: [...new Set(all("*").map((element) => element.localName))],
    curves: drawn("polyline").map((curve) => curve.points.length),
    bars: drawn("path.bars").map((bars) => bars.getAttribute("d")),
    requests: page.defaultView.performance.getEntriesByType("resource").length,
    text: page.body.innerText,
  }));
}
</script><iframe src="run.html" width="1200" onload="examine(this.contentDocument)"></iframe>"""


def test_a_browser_draws_the_page_and_names_stay_text(require, command, tmp_path):
    require(browser := shutil.which("chromium"), "Debian's chromium")
    layers = ["<img src=x onerror=alert(1)>", "</title></svg></table><script>document.write(1)</script>", "a&amp;\"'é"]
    folder = tmp_path / "<b>run"
    for step, scale in enumerate([1, 1.01, 1.02, 900, np.nan]):
        weights = {f"{layer}/kernel": scale * np.array([0.0, 0, 0, 1]) for layer in layers}
        tk.save(folder / f"<i>-{step}", weights | {"_TENSORKEEP_METADATA": '"<u>"'})
    command("history", folder, "--html", tmp_path / "run.html", check=True)
    (tmp_path / "examiner.html").write_text(EXAMINER)
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--no-first-run"]
    options += [
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    call = [
        browser,
        *options,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "examiner.html").as_uri(),
    ]
    dom = subprocess.run(call, capture_output=True, text=True, check=True, timeout=200).stdout
    seen = json.loads(urllib.parse.unquote(dom.split("<pre>")[1].split("</pre>")[0]))
    assert (seen["heading"], seen["layers"], seen["requests"]) == (str(folder), sorted(layers), 0)
    assert not {"img", "script", "b", "i", "u", "link"} & set(seen["tags"])
    assert seen["curves"] == [4, 3]
    # Three values are in the first bin and one in the last, in each layer of the four finite checkpoints.
    assert seen["bars"] == ["M0 36V0h3" + "V36h3" * 38 + "V24h3V36Z"] * 12
    assert "Training blew up at <i>-3" in seen["text"]
    assert '"<u>"' in seen["text"]
