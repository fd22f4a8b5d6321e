"""Checkpoints for PyTorch Lightning, with checksums and without pickle.

    trainer = lightning.Trainer(plugins=[CheckpointIO()], callbacks=[RandomState()])
    model = load_from_checkpoint(MyModule, "checkpoints/last.ckpt")

Lightning lists, links and copies its checkpoints by name, so each is one file: safetensors, whatever it is called. All
that is not a tensor is JSON, in the bytes of one more tensor.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import random
import sys
from typing import Any, TypeVar

import numpy as np

from tensorkeep._api import CorruptError, InvalidArgumentError, UnsupportedError, open, save
from tensorkeep._arrays._filling import about
from tensorkeep._arrays._numpy import is_plain
from tensorkeep._arrays._torch import dtype_name, is_torch_tensor
from tensorkeep._errors import warn
from tensorkeep._types import StrPath
from tensorkeep.train._states._flat import flatten, unflatten

__all__ = ["CheckpointIO", "RandomState", "load_from_checkpoint"]

_DOCUMENT = "_TENSORKEEP_STATE_JSON"
_Module = TypeVar("_Module")

# The library is published under two names, with classes of its own under each.
_IS_STANDALONE = "lightning" not in sys.modules and (
    "pytorch_lightning" in sys.modules or importlib.util.find_spec("lightning") is None
)
_PACKAGE = "pytorch_lightning" if _IS_STANDALONE else "lightning.pytorch"
_CheckpointIO: Any = importlib.import_module(f"{_PACKAGE}.plugins.io").CheckpointIO
_Callback: Any = importlib.import_module(_PACKAGE).Callback


def _fits_safetensors(tensor: Any) -> bool:
    if is_torch_tensor(tensor):
        return dtype_name(tensor.dtype) != "complex128"
    return isinstance(tensor, np.ndarray) and is_plain(tensor) and tensor.dtype.kind in "biuf"


class CheckpointIO(_CheckpointIO):  # type: ignore[misc]
    """The plugin that makes a Trainer or Fabric save and load through tensorkeep.

    A checkpoint may hold whatever a `train.Tree` can. A save replaces the file in one step, and raises UnsupportedError
    for a value that only pickle could store; leave such a hyperparameter out with `save_hyperparameters(ignore=...)`.

    Args:
        durable: False skips the syncs that make a save survive a power loss.
        threads: The most threads to use.
    """

    def __init__(self, *, durable: bool = True, threads: int | None = None) -> None:
        self._durable = durable
        self._threads = threads
        for name in ("lightning.fabric.plugins.io", "lightning_fabric.plugins.io"):
            if name in sys.modules:
                sys.modules[name].CheckpointIO.register(CheckpointIO)

    def save_checkpoint(self, checkpoint: dict[str, Any], path: StrPath, storage_options: Any = None) -> None:
        """Writes `path` as one safetensors file, whatever its ending. `storage_options` must be None."""
        if storage_options is not None:
            raise TypeError("tensorkeep's CheckpointIO takes no storage_options")
        with about(os.fspath(path)):
            document, tensors = flatten(checkpoint, _fits_safetensors)
        tensors[_DOCUMENT] = np.frombuffer(json.dumps(document).encode(), np.uint8)
        save(path, tensors, format="safetensors", durable=self._durable, threads=self._threads)

    def load_checkpoint(self, path: StrPath, map_location: Any = None, weights_only: bool | None = None) -> Any:
        """The tensors come in host memory, whatever `map_location` says. No code in a file is ever run."""
        with open(path, threads=self._threads) as reader:
            if _DOCUMENT not in reader:
                raise UnsupportedError(f"{reader.path} was not written by tensorkeep's CheckpointIO")
            tensors = reader.read_many()
            with about(reader.path):
                try:
                    document = json.loads(tensors[_DOCUMENT].tobytes())
                except (RecursionError, ValueError) as error:
                    raise CorruptError(f"its stored state is malformed: {error}") from None
                return unflatten(document, tensors)

    def remove_checkpoint(self, path: StrPath) -> None:
        """Deletes the file, if it is there."""
        filesystem, name = importlib.import_module("fsspec.core").url_to_fs(os.fspath(path))
        if filesystem.exists(name):
            filesystem.rm_file(name)


class RandomState(_Callback):  # type: ignore[misc]
    """A callback that keeps each rank's global random generators in the checkpoint, which Lightning does not.

    With it, dropout and shuffling go on after a resume as they would have. On another number of ranks it warns, and
    leaves the generators as they are.
    """

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Adds every rank's generators to the checkpoint. Lightning calls it."""
        torch = sys.modules["torch"]
        state = {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch.get_rng_state()}
        if pl_module.device.type != "cpu":
            state["device"] = torch.get_device_module(pl_module.device).get_rng_state(pl_module.device)
        states = [state] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(states, state)
        checkpoint["random_states"] = states

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Gives this rank's generators their stored state. Lightning calls it."""
        states = checkpoint.get("random_states", [])
        if len(states) != trainer.world_size:
            warn(
                f"the random generators keep their present state, because the checkpoint has those of {len(states)} "
                f"ranks and this run has {trainer.world_size}"
            )
            return
        torch, state, device = sys.modules["torch"], states[trainer.global_rank], trainer.strategy.root_device
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"])
        if "device" in state and device.type != "cpu":
            torch.get_device_module(device).set_rng_state(state["device"], device)


def load_from_checkpoint(
    cls: type[_Module], path: StrPath, map_location: Any = None, strict: bool | None = None, **hyperparameters: Any
) -> _Module:
    """Does what `cls.load_from_checkpoint` does, for a file of `CheckpointIO`, which that method cannot be told of.

    Args:
        cls: A LightningModule or LightningDataModule.
        path: The file.
        map_location: The device for a LightningModule. By default it is the CPU.
        strict: Whether the stored keys must be those of the module.
        **hyperparameters: Arguments for `cls` that replace or add to the stored ones.
    """
    homes = [base.__module__.partition(".core.")[0] for base in cls.__mro__ if base.__name__.startswith("Lightning")]
    homes = [home for home in homes if home in ("lightning.pytorch", "pytorch_lightning")]
    if not homes:
        raise InvalidArgumentError(f"{cls.__name__} is neither a LightningModule nor a LightningDataModule")
    checkpoint = CheckpointIO().load_checkpoint(path)
    checkpoint.setdefault(cls.CHECKPOINT_HYPER_PARAMS_KEY, {}).update(hyperparameters)  # type: ignore[attr-defined]
    made = importlib.import_module(f"{homes[0]}.core.saving")._load_state(cls, checkpoint, strict, **hyperparameters)
    result: _Module = made if map_location is None else made.to(map_location)
    return result
