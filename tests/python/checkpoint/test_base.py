"""Saves that reuse the files of an older checkpoint."""

import itertools
import json
import os
import shutil
import stat

import numpy as np
import pytest

import tensorkeep as tk
from shared_files import damage_in_place, data_files, identities, largest_file, new_bytes

pytestmark = pytest.mark.filterwarnings("error")


def model(step, **more):
    frozen = np.random.default_rng(0).random((8, 50_000), dtype=np.float32)
    return {f"frozen{index}": row for index, row in enumerate(frozen)} | {"head": np.full(100, step)} | more


def save(path, tensors, **options):
    """Also reads it back."""
    saved = tk.save(path, tensors, **{"durable": False} | options)
    np.testing.assert_equal(tk.load(saved), tensors)
    return saved


def chain(folder, count):
    paths = [save(folder / "m-1", model(1))]
    for step in range(2, count + 1):
        paths.append(save(folder / f"m-{step}", model(step), base=paths[-1]))
    return paths


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_only_what_changed_is_written_and_each_checkpoint_stands_alone(tmp_path):
    paths = chain(tmp_path / "run", 4)
    assert [new_bytes(path, before) for before, path in itertools.pairwise(paths)] == [800] * 3
    assert not any(path.is_symlink() for path in (tmp_path / "run").iterdir())
    assert mode(largest_file(paths[0])) & 0o222 == 0

    for file in (tmp_path / "run").glob("m-3.*"):
        shutil.copy(file, tmp_path)
    for path in paths[:3]:
        tk.train.remove_checkpoint(path)
    np.testing.assert_equal(tk.load(tmp_path / "m-3"), model(3))
    np.testing.assert_equal(tk.load(paths[3], mmap=True), model(4))
    assert tk.verify(paths[3])


def test_any_history_of_changes_reads_back_in_few_files_that_are_mostly_live(tf, tmp_path):
    random = np.random.default_rng(1)
    sizes = [0, 1, 1024, 1025, 20_000, 65_536, 65_537, 131_073, 200_000, 1_100_000, *[3000] * 30]
    tensors = {f"t{index}": random.random(size, dtype=np.float32) for index, size in enumerate(sizes)}
    tensors |= {"strided": random.random((300, 400)).T, "words": np.array([b"a" * 300_000, b""], object)}
    base = save(tmp_path / "m-0", tensors)
    for step in range(1, 30):
        for name in random.choice(sorted(tensors), random.integers(0, 4)):
            if (value := tensors[name]).size:
                value.flat[random.choice([0, value.size // 2, -1])] += b"!" if name == "words" else 1
        tensors[f"late{step}"] = np.full(5000, step)
        older, base = base, save(tmp_path / f"m-{step}", tensors, base=base)
        tk.train.remove_checkpoint(older)
        live = sum(value.nbytes for value in tensors.values()) + 301_000
        assert len(data_files(base)) <= 10
        assert new_bytes(base) * 0.75 <= live
    reader = tf.train.load_checkpoint(base)
    np.testing.assert_equal({name: reader.get_tensor(name) for name in tensors}, tensors)


@pytest.mark.parametrize("offset", [1, 2**19 - 4097, 2**19 - 100, 2**19])
def test_a_piece_is_known_again_wherever_it_lies_in_its_file(tmp_path, offset):
    random = np.random.default_rng(2)
    sizes = {"before": offset, "middling": 700_001, "large": 9_000_001}
    tensors = {name: random.integers(0, 256, size, np.uint8) for name, size in sizes.items()}
    hashed = save(tmp_path / "m-1", tensors, base=save(tmp_path / "m-0", {"other": np.zeros(1)}))
    assert new_bytes(save(tmp_path / "m-2", tensors, base=hashed), hashed) == 0


@pytest.mark.parametrize(("changed", "is_reused"), [(25, True), (26, False)])
def test_a_file_is_rewritten_once_under_three_quarters_are_live(tmp_path, changed, is_reused):
    def values(step):
        return {f"t{index}": np.full(100, step * (index < changed) + index) for index in range(100)}

    first = save(tmp_path / "m-1", values(1))
    second = save(tmp_path / "m-2", values(2), base=first)
    assert bool(identities(first) & identities(second)) == is_reused
    third = save(tmp_path / "m-3", values(3), base=second)
    assert new_bytes(third, second) == 800 * changed


@pytest.mark.parametrize("saves_before", [1, 3])
def test_a_change_that_keeps_the_crc_is_seen(tmp_path, saves_before):
    base = chain(tmp_path, saves_before)[-1]
    tensors = model(9)
    # CRC32C's own polynomial, added anywhere, leaves the CRC as it is.
    tensors["frozen1"].view(np.uint8)[9000:9005] ^= np.frombuffer((0x105EC76F1).to_bytes(5, "little"), np.uint8)
    save(tmp_path / "new", tensors, base=base)

    save(tmp_path / "a", {"x": tensors["frozen1"]})
    save(tmp_path / "b", {"x": model(9)["frozen1"]})
    assert (tmp_path / "a.index").read_bytes() == (tmp_path / "b.index").read_bytes()


@pytest.mark.parametrize("change", [lambda x: x.view(np.int32), lambda x: x.reshape(2, -1)])
def test_the_same_bytes_as_another_dtype_or_shape_are_saved_as_that(tmp_path, change):
    saved = save(tmp_path / "new", model(1, frozen0=change(model(1)["frozen0"])), base=chain(tmp_path, 2)[-1])
    assert tk.load(saved)["frozen0"].dtype == change(model(1)["frozen0"]).dtype


def test_with_max_shard_bytes_only_the_changed_slice_of_a_table_is_written(tf, tmp_path):
    table = np.random.default_rng(0).random((2000, 100), dtype=np.float32)
    first = save(tmp_path / "m-1", {"table": table}, max_shard_bytes=40_000)
    table[1234] = 0
    second = save(tmp_path / "m-2", {"table": table}, max_shard_bytes=40_000, base=first)
    assert new_bytes(second, first) == 40_000
    np.testing.assert_equal(tf.train.load_variable(second, "table"), table)
    smaller = save(tmp_path / "m-3", model(1), max_shard_bytes=500_000, base=chain(tmp_path / "large", 1)[0])
    assert largest_file(smaller).stat().st_size <= 500_000


def test_tensorflow_makes_a_base_and_its_overwrites_leave_the_other_checkpoint_whole(tf, tmp_path):
    def by_tensorflow(path, tensors):
        tf.raw_ops.SaveV2(
            prefix=str(path),
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=[*tensors.values()],
        )

    by_tensorflow(tmp_path / "m-1", model(1))
    second = save(tmp_path / "m-2", model(2), base=tmp_path / "m-1")
    assert new_bytes(second, tmp_path / "m-1") == 800
    by_tensorflow(tmp_path / "m-1", {"other": np.zeros(3)})
    reader = tf.train.load_checkpoint(second)
    np.testing.assert_equal({name: reader.get_tensor(name) for name in model(2)}, model(2))


def test_a_checkpoint_may_be_its_own_base(tmp_path):
    path = save(tmp_path / "m", model(1))
    inode = largest_file(path).stat().st_ino
    for step in (2, 3, 4):
        save(path, model(step), base=path)
        assert largest_file(path).stat().st_ino == inode
    assert sorted(os.listdir(tmp_path)) == ["m.data-00000-of-00002", "m.data-00001-of-00002", "m.index"]


@pytest.mark.parametrize(("saves_before", "keep_time"), [(1, True), (3, False)])
def test_a_damaged_file_is_written_afresh(tmp_path, saves_before, keep_time):
    base = chain(tmp_path, saves_before)[-1]
    damage_in_place(largest_file(base), 1000, keep_time)
    with pytest.warns(match=r"damaged.*tensorkeep verify"):
        new = save(tmp_path / "new", model(9), base=base)
    assert not identities(new) & identities(base)


def test_the_files_of_an_old_base_are_checked_however_seldom_they_were_reused(tmp_path):
    base = chain(tmp_path, 2)[-1]
    damage_in_place(largest_file(base), 1000, keep_time=True)
    os.utime(f"{base}.index", (1e9, 1e9))
    with pytest.warns(match="damaged"):
        save(tmp_path / "new", model(9), base=base)


@pytest.mark.parametrize("harm", ["index", "missing", "cut"])
def test_a_base_that_is_not_whole_costs_only_a_warning(tmp_path, harm):
    base = chain(tmp_path, 1)[0]
    if harm == "index":
        damage_in_place(tmp_path / "m-1.index", 20)
    elif harm == "missing":
        largest_file(base).unlink()
    else:
        os.truncate(largest_file(base), 1_500_000)
    with pytest.warns(match="m-1"):
        save(tmp_path / "new", model(2), base=base)


def test_what_cannot_be_a_base_is_refused_before_anything_is_written(tmp_path):
    base = chain(tmp_path, 1)[0]
    other = save(tmp_path / "other.safetensors", model(1))
    before = sorted(os.listdir(tmp_path))
    with pytest.raises(tk.NotFoundError, match=r"the base of.*typo"):
        tk.save(tmp_path / "new", model(2), base=tmp_path / "typo")
    with pytest.raises(tk.InvalidArgumentError, match="must be v2"):
        tk.save(tmp_path / "new", model(2), base=other)
    with pytest.raises(tk.InvalidArgumentError, match="only V2"):
        tk.save(tmp_path / "new.safetensors", model(2), base=base)
    with pytest.raises(tk.InvalidArgumentError, match="number of shards"):
        tk.save(tmp_path / "new", model(2), base=base, shards=2)
    with pytest.raises(tk.InvalidArgumentError, match="placed in a shard"):
        tk.train.Checkpoint(a=np.zeros(3)).write(tmp_path / "new", base=base, shard_of=lambda key, size: 0)
    assert sorted(os.listdir(tmp_path)) == before


def test_a_base_is_found_as_any_checkpoint_is_and_through_symbolic_links(tmp_path):
    base = chain(tmp_path / "real", 1)[0]
    (tmp_path / "cache").mkdir()
    for file in (tmp_path / "real").iterdir():
        (tmp_path / "cache" / file.name).symlink_to(f"../real/{file.name}")
    for number, typed in enumerate([tmp_path / "real", f"{base}.index", tmp_path / "cache" / "m-1"]):
        new = save(tmp_path / "a" / "b" / f"new{number}", model(2), base=typed)
        assert new_bytes(new, base) == 800
        assert not largest_file(new).is_symlink()


def test_nothing_is_reused_of_a_pinned_base_or_of_one_that_shares_with_a_pin(tmp_path, command):
    paths = chain(tmp_path, 3)
    command("pin", paths[1], check=True)
    for base in paths:
        with pytest.warns(match="m-2 is pinned"):
            assert not identities(save(tmp_path / "new", model(9), base=base)) & identities(base)


def test_an_overwrite_keeps_the_permissions_and_changes_none_of_another_checkpoints(tmp_path):
    first, second = chain(tmp_path, 2)
    usual = mode(f"{second}.index")
    save(second, model(3), base=first)
    assert [mode(path) for path in data_files(second)] == [usual & ~0o222, usual]
    save(second, model(4))
    assert [mode(path) for path in data_files(second)] == [usual]

    for path in tmp_path.glob("m-2.*"):
        path.chmod(0o600)
    with pytest.warns(match="permissions"):
        save(second, model(5), base=first)
    assert {mode(path) for path in tmp_path.glob("m-2.*")} == {0o600}
    assert mode(largest_file(first)) == usual & ~0o222


def test_a_base_on_other_storage_is_written_in_full(tmp_path):
    with pytest.warns(match="other storage"):
        save(f"memory://{tmp_path.name}/m", model(2), base=chain(tmp_path, 1)[0])


def test_verify_names_those_who_share_the_damage_and_not_just_the_file(tmp_path, command):
    first, second, third = chain(tmp_path, 3)
    fourth = save(tmp_path / "m-4", model(4, frozen0=np.zeros(1)), base=third)
    assert identities(fourth) & identities(first)
    damage_in_place(largest_file(first), 1000)

    (problem,) = tk.verify(second).problems
    assert (problem.tensors, problem.shared_with) == (["frozen0"], [first, third])
    assert tk.verify(fourth)
    assert f"{third} shares the file" in command("verify", second).stdout
    assert json.loads(command("verify", first, "--json").stdout)["problems"][0]["shared_with"] == [second, third]


def test_history_shows_own_and_shared_bytes_and_convert_leaves_the_old_values_out(tmp_path, command):
    secret = np.full(100, 0x5EC2E7_5EC2E7)
    first = save(tmp_path / "run" / "m-1", model(1, head=secret))
    second = save(tmp_path / "run" / "m-2", model(2), base=first)
    save(tmp_path / "run" / "m-3", model(3))
    shared = largest_file(first).stat().st_size
    entries = tk.history(tmp_path / "run")
    assert [entry.shared_nbytes for entry in entries] == [shared, shared, 0]
    assert entries[1].own_nbytes == 800 + os.path.getsize(f"{second}.index")
    printed = json.loads(command("history", tmp_path / "run", "--json").stdout)["checkpoints"]
    assert [(one["own_bytes"], one["shared_bytes"]) for one in printed] == [
        (entry.own_nbytes, entry.shared_nbytes) for entry in entries
    ]
    assert command("history", tmp_path / "run").stdout.count(" shared") == 2

    assert secret.tobytes() in largest_file(second).read_bytes()
    tk.convert(second, tmp_path / "clean")
    assert not any(secret.tobytes() in path.read_bytes() for path in data_files(tmp_path / "clean"))


def test_the_link_that_a_dead_save_left_is_tidied_away_though_its_file_is_old(tmp_path):
    (base,) = chain(tmp_path, 1)
    os.utime(largest_file(base), (1e9, 1e9))
    os.link(largest_file(base), tmp_path / "m-2.data-00000-of-00002")
    (tmp_path / "m-2.tk-lock").touch()
    tk.tidy(tmp_path, apply=True)
    assert not list(tmp_path.glob("m-2*"))
    assert tk.verify(base)
