"""Tensors on a GPU, with a stand-in for the device: its memory can be reached only through copies, which it counts."""

import threading
import time
import tracemalloc
import weakref

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep._arrays import _jax, _tensorflow
from tensorkeep.train import Checkpoint, Saver, Tree

TILE_BYTES = 4 * 2**20
ROWS = 12 * 1024 + 1


class Device:
    def __init__(self):
        self.lock = threading.Lock()
        self.pinned = {}
        self.most_pinned = self.copies_under_way = self.most_copies_at_once = self.unpinned_copies = 0
        self.is_idle = True

    def pin(self, tensor):
        with self.lock:
            self.pinned[tensor.data_ptr()] = tensor.nbytes
            self.most_pinned = max(self.most_pinned, sum(self.pinned.values()))
        weakref.finalize(tensor, self.pinned.pop, tensor.data_ptr(), None)
        return tensor

    def copy(self, host, action):
        assert self.is_idle, "a copy began before the device had finished its work"
        with self.lock:
            self.unpinned_copies += host.data_ptr() not in self.pinned
            self.copies_under_way += 1
            self.most_copies_at_once = max(self.most_copies_at_once, self.copies_under_way)
        time.sleep(0.002)
        result = action()
        with self.lock:
            self.copies_under_way -= 1
        return result


@pytest.fixture
def gpu(torch, monkeypatch):
    device, empty = Device(), torch.empty

    class OnGpu(torch.Tensor):
        is_cpu = False
        device = torch.device("cuda", 0)

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            name = getattr(function, "__name__", "")
            assert name not in ("numpy", "__dlpack__", "__array__", "cpu"), "the host cannot address a GPU's memory"
            hosts = [one for one in args[:2] if not isinstance(one, cls)] if name == "copy_" else []
            if not hosts:
                return super().__torch_function__(function, types, args, kwargs)
            with torch._C.DisableTorchFunctionSubclass():
                return device.copy(hosts[0], lambda: function(*args))

    def empty_or_pinned(*arguments, pin_memory=False, **options):
        return device.pin(empty(*arguments, **options)) if pin_memory else empty(*arguments, **options)

    def put(tensor):
        device.is_idle = False
        return tensor.clone().as_subclass(OnGpu)

    monkeypatch.setattr(torch, "empty", empty_or_pinned)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: setattr(device, "is_idle", True))
    device.put, device.get = put, lambda tensor: tensor.as_subclass(torch.Tensor)
    return device


def in_background(path, tensors):
    checkpoint = Checkpoint(tensors)
    checkpoint.write(path, asynchronous=True, threads=3, durable=False)
    for tensor in tensors.values():
        tensor.zero_()
    checkpoint.wait()


HOW = {"threads": 3, "durable": False}
WAYS = {
    "save": (lambda path, it: tk.save(path, it, **HOW), lambda path, it: tk.load_into(path, it, threads=3)),
    "saver": (lambda path, it: Saver(it, **HOW).save(path), lambda path, it: Saver(it, threads=3).restore(path)),
    "objects": (
        lambda path, it: Checkpoint(it).write(path, **HOW),
        lambda path, it: Checkpoint(it).read(path, threads=3),
    ),
    "background": (in_background, lambda path, it: Checkpoint(it).read(path, threads=3)),
    "tree": (
        lambda path, it: tk.save_tree(path, it, **HOW),
        lambda path, it: it.update(tk.load_tree(path, it, threads=3)),
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_gpu_tensors_pass_through_a_few_pinned_tiles_at_a_time(torch, gpu, tmp_path, way):
    values = {
        "large": torch.arange(ROWS * 1024, dtype=torch.int32).reshape(ROWS, 1024),
        "transposed": torch.rand(5, 3).bfloat16().T,
        "scalar": torch.tensor(True),
        "empty": torch.zeros(0, 2),
    }
    save, restore = WAYS[way]
    save(tmp_path / "m", {name: gpu.put(tensor) for name, tensor in values.items()})
    assert gpu.most_copies_at_once > 1
    stored = next(array for name, array in tk.load(tmp_path / "m").items() if name.startswith("large"))
    assert np.array_equal(stored, values["large"].numpy())

    gpu.most_copies_at_once = 0
    targets = {name: gpu.put(torch.zeros_like(tensor)) for name, tensor in values.items()}
    restore(tmp_path / "m", targets)
    assert all(not one.is_cpu and torch.equal(gpu.get(one), values[name]) for name, one in targets.items())
    assert gpu.most_copies_at_once > 1
    assert gpu.unpinned_copies == 0
    assert 0 < gpu.most_pinned <= 3 * TILE_BYTES < values["large"].nbytes


def test_a_mismatch_is_found_before_any_gpu_or_host_tensor_changes(torch, gpu, tmp_path):
    path = tk.save(tmp_path / "m", {"host": np.ones(2), "gpu": torch.ones(2)})
    for fill in (tk.load_into, lambda path, it: Saver(it).restore(path)):
        for shapes in ((2, 3), (3, 2)):
            targets = {"host": np.zeros(shapes[0]), "gpu": gpu.put(torch.zeros(shapes[1]))}
            with pytest.raises(tk.MismatchError):
                fill(path, targets)
            assert not targets["host"].any()
            assert not gpu.get(targets["gpu"]).any()


def test_damage_never_reaches_the_gpu(torch, gpu, tmp_path):
    path = tk.save(tmp_path / "m", {"w": torch.ones(8)})
    (tmp_path / "m.data-00000-of-00001").write_bytes(b"\7" * 32)
    target = gpu.put(torch.zeros(8))
    with pytest.raises(tk.CorruptError):
        tk.load_into(path, {"w": target})
    assert not gpu.get(target).any()


def test_a_box_a_cast_and_a_fresh_optimizers_state_go_straight_to_the_gpu(torch, gpu, tmp_path):
    weight = torch.arange(6.0).reshape(3, 2)
    weight.grad = torch.ones(3, 2)
    optimizer = torch.optim.Adam([weight])
    optimizer.step()
    path = Checkpoint(w=weight, optimizer=optimizer).write(tmp_path / "c")

    row = gpu.put(torch.zeros(1, 2, dtype=torch.float16))
    Checkpoint(w=tk.Sharded(row, shape=(3, 2), offset=(2, 0))).read(path, cast=True, exclude="optimizer")
    assert torch.equal(gpu.get(row), weight[2:].half())

    fresh = torch.optim.Adam([gpu.put(torch.zeros(3, 2))])
    loaded = {}
    fresh.load_state_dict = loaded.update
    Checkpoint(w=fresh.param_groups[0]["params"][0], optimizer=fresh).read(path, strict=True)
    assert not loaded["state"][0]["exp_avg"].is_cpu
    assert torch.equal(gpu.get(loaded["state"][0]["exp_avg"]), optimizer.state[weight]["exp_avg"])
    assert gpu.unpinned_copies == 0


def test_jax_shards_on_an_accelerator_are_moved_tile_by_tile(jax, monkeypatch, tmp_path):
    monkeypatch.setattr(_jax, "_is_host", lambda device: False)
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
    rows, columns = (jax.sharding.NamedSharding(mesh, jax.P(*axes)) for axes in (["x"], [None, "y"]))
    whole = np.arange(8 * 2**20, dtype=np.int32).reshape(-1, 1024)
    path = tk.save_tree(tmp_path / "t", {"w": jax.device_put(whole, rows), "key": jax.random.key(3)}, durable=False)
    tree = Tree({"w": jax.ShapeDtypeStruct(whole.shape, "int32", sharding=columns), "key": jax.random.key(0)})
    tracemalloc.start()
    restored = tk.load_tree(path, tree)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < whole.nbytes / 4
    assert restored["w"].sharding == columns
    assert np.array_equal(restored["w"], whole)
    assert restored["key"] == jax.random.key(3)
    assert not restored["key"].committed


def test_tensorflow_values_on_a_gpu_are_moved_tile_by_tile(tf, monkeypatch, tmp_path):
    monkeypatch.setattr(_tensorflow, "_is_on_device", lambda value: True)
    whole = np.arange(3 * 2**20, dtype=np.int32).reshape(-1, 1024)
    path = tk.save(tmp_path / "m", {"v": tf.Variable(whole), "t": tf.constant(2.0)}, durable=False)
    target = {"v": tf.Variable(np.zeros_like(whole)), "t": tf.constant(0.0)}
    tk.load_into(path, target)
    assert np.array_equal(target["v"].numpy(), whole)
    assert target["t"].numpy() == 2
