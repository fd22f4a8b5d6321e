"""Each library's way to save and load a dict of arrays. Constructing one imports it."""

import logging
import warnings
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from model import OURS, sync_folder
from workloads import Shapes


class Library:
    """`adopt` turns NumPy arrays into the library's own tensors, outside the timed part."""

    name: ClassVar[str]
    checksums: ClassVar[bool] = False
    can_skip_syncs: ClassVar[bool] = True

    def adopt(self, arrays: dict[str, np.ndarray]) -> Any:
        return arrays

    def save(self, folder: Path, tensors: Any, synced: bool) -> None:
        raise NotImplementedError

    def load(self, folder: Path, shapes: Shapes) -> Any:
        """Every byte, in new memory."""
        raise NotImplementedError


class Tensorkeep(Library):
    name = OURS
    checksums = True

    def __init__(self) -> None:
        import tensorkeep

        self.tk = tensorkeep

    def save(self, folder: Path, tensors: Any, synced: bool) -> None:
        self.tk.save(folder / "model", tensors, durable=synced)

    def load(self, folder: Path, shapes: Shapes) -> Any:
        return self.tk.load(folder / "model")


class TensorFlow(Library):
    name = "TensorFlow"
    checksums = True

    def __init__(self) -> None:
        import tensorflow

        self.tf = tensorflow

    def adopt(self, arrays: dict[str, np.ndarray]) -> Any:
        return {name: self.tf.constant(array) for name, array in arrays.items()}

    def save(self, folder: Path, tensors: Any, synced: bool) -> None:
        self.tf.raw_ops.SaveV2(
            prefix=str(folder / "model"),
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=list(tensors.values()),
        )
        if synced:
            sync_folder(folder)

    def load(self, folder: Path, shapes: Shapes, part: str = "") -> Any:
        return self.tf.raw_ops.RestoreV2(
            prefix=str(folder / "model"),
            tensor_names=list(shapes),
            shape_and_slices=[part] * len(shapes),
            dtypes=[self.tf.float32] * len(shapes),
        )


class SafetensorsNumpy(Library):
    name = "safetensors (NumPy)"

    def __init__(self) -> None:
        import safetensors.numpy

        self.module = safetensors.numpy

    def save(self, folder: Path, tensors: Any, synced: bool) -> None:
        self.module.save_file(tensors, folder / "model.safetensors")
        if synced:
            sync_folder(folder)

    def load(self, folder: Path, shapes: Shapes) -> Any:
        return self.module.load_file(folder / "model.safetensors")


def torch_tensors(arrays: dict[str, np.ndarray]) -> Any:
    import torch

    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class SafetensorsTorch(SafetensorsNumpy):
    name = "safetensors (PyTorch)"
    adopt = staticmethod(torch_tensors)

    def __init__(self) -> None:
        import safetensors.torch

        self.module = safetensors.torch

    def load(self, folder: Path, shapes: Shapes) -> Any:
        # Its tensors are a mapping that nothing has read yet.
        return [tensor.clone() for tensor in super().load(folder, shapes).values()]


class TorchDistributed(Library):
    name = "torch.distributed.checkpoint"
    adopt = staticmethod(torch_tensors)

    def __init__(self) -> None:
        import torch.distributed.checkpoint

        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        self.torch = torch
        self.dcp = torch.distributed.checkpoint

    def save(self, folder: Path, tensors: Any, synced: bool) -> None:
        threads = self.torch.get_num_threads()
        self.dcp.save(
            tensors, storage_writer=self.dcp.FileSystemWriter(folder, sync_files=synced, thread_count=threads)
        )

    def load(self, folder: Path, shapes: Shapes) -> Any:
        tensors = {name: self.torch.empty(shape) for name, shape in shapes.items()}
        self.dcp.load(tensors, checkpoint_id=folder)
        return tensors


class Orbax(Library):
    name = "Orbax"
    can_skip_syncs = False

    def __init__(self) -> None:
        import orbax.checkpoint

        logging.getLogger("absl").setLevel(logging.ERROR)
        # Random numbers do not compress, and nobody else here tries.
        self.checkpointer = orbax.checkpoint.Checkpointer(
            orbax.checkpoint.PyTreeCheckpointHandler(use_compression=False)
        )

    def adopt(self, arrays: dict[str, np.ndarray]) -> Any:
        return {name.replace("/", "_"): array for name, array in arrays.items()}

    def save(self, folder: Path, tensors: Any, synced: bool) -> None:
        self.checkpointer.save(folder.resolve() / "model", tensors)

    def load(self, folder: Path, shapes: Shapes) -> Any:
        return self.checkpointer.restore(folder.resolve() / "model")


LIBRARIES: list[type[Library]] = [Tensorkeep, TensorFlow, SafetensorsNumpy, SafetensorsTorch, TorchDistributed, Orbax]
