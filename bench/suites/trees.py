"""A tree of sharded JAX arrays: bert over four host devices, beside Orbax."""

import os
from functools import partial

import workloads
from libraries import Orbax, Tensorkeep
from model import OURS, Contender, Row, Setting, Trial, empty_folder

DEVICES = 4
# A name of its own gives Orbax a process in which JAX has not yet settled on one device.
ORBAX = f"{Orbax.name}-JAX"


def sharded(setting: Setting, axis: int):
    """Each array is split along `axis` if that divides evenly, and otherwise replicated."""
    os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(DEVICES))
    import jax

    mesh = jax.sharding.Mesh(jax.devices()[:DEVICES], "x")

    def place(array):
        spec = [None] * array.ndim
        if spec and array.shape[axis] % DEVICES == 0:
            spec[axis] = "x"
        return jax.device_put(array.copy(), jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec)))

    arrays = workloads.arrays("bert", setting.scale)
    return jax.block_until_ready({name.replace("/", "_"): place(arrays.pop(name)) for name in list(arrays)})


def our_calls():
    tk = Tensorkeep().tk
    return tk.save_tree, tk.load_tree


def orbax_calls():
    import orbax.checkpoint as ocp

    checkpointer = Orbax().checkpointer

    def load(path, like):
        return checkpointer.restore(path, item=like, restore_args=ocp.checkpoint_utils.construct_restore_args(like))

    return checkpointer.save, load


def save_trial(calls, setting: Setting) -> Trial:
    tree = sharded(setting, 0)
    save = partial(calls()[0], setting.folder.resolve() / "model", tree)
    return Trial(save, after=lambda: empty_folder(setting.folder))


def load_trial(calls, axis: int, setting: Setting) -> Trial:
    tree, path = sharded(setting, 0), setting.folder.resolve() / "model"
    import jax

    save, load = calls()
    save(path, tree)
    del tree
    like = jax.tree.map(
        lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=one.sharding), sharded(setting, axis)
    )
    return Trial(lambda: jax.block_until_ready(load(path, like)))


def row(title: str, trial, *arguments, synced: bool | None = None) -> Row:
    contenders = [
        Contender(OURS, partial(trial, our_calls, *arguments), True, synced),
        Contender(ORBAX, partial(trial, orbax_calls, *arguments), False, synced),
    ]
    return Row(f"bert on {DEVICES} JAX devices: {title}", contenders, {ORBAX: 2})


ROWS = [
    row("`save_tree`", save_trial, synced=True),
    row("`load_tree` on the same sharding", load_trial, 0),
    row("`load_tree` from rows to columns", load_trial, -1),
]
