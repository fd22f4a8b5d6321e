"""Loading the formats that are only read, against the libraries that write them and against ztensor."""

import json
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import probes
import workloads
from model import OURS, PROBE, Contender, Row, Setting, Trial

Arrays = dict[str, np.ndarray]
Writer = Callable[[Path, Arrays], Path]
Loader = Callable[[Path], object]


def write_h5(folder: Path, arrays: Arrays) -> Path:
    import h5py

    # No name may be both a dataset and a group.
    with h5py.File(folder / "model.h5", "w") as file:
        file.update({f"{name}:0": array for name, array in arrays.items()})
    return folder / "model.h5"


def write_keras(folder: Path, arrays: Arrays) -> Path:
    weights = write_h5(folder, arrays)
    with zipfile.ZipFile(folder / "model.keras", "w") as archive:
        for name in ("metadata.json", "config.json"):
            archive.writestr(name, json.dumps({}))
        archive.writestr("model.weights.h5", weights.read_bytes())
    weights.unlink()
    return folder / "model.keras"


def write_pt(folder: Path, arrays: Arrays) -> Path:
    import torch

    torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, folder / "model.pt")
    return folder / "model.pt"


def write_npz(folder: Path, arrays: Arrays) -> Path:
    np.savez(folder / "model.npz", **arrays)
    return folder / "model.npz"


def load_ours(path: Path) -> object:
    import tensorkeep as tk

    return tk.load(path)


def load_h5py(source: object) -> object:
    import h5py

    arrays: Arrays = {}
    with h5py.File(source) as file:
        file.visititems(lambda name, item: arrays.update({name: item[()]} if isinstance(item, h5py.Dataset) else {}))
    return arrays


def load_h5py_in_zip(path: Path) -> object:
    """As Keras does when it has no room to unpack the weights or to hold them twice."""
    with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as member:
        return load_h5py(member)


def load_torch(path: Path) -> object:
    import torch

    return torch.load(path)


def load_numpy(path: Path) -> object:
    with np.load(path) as archive:
        return dict(archive)


def load_ztensor(path: Path) -> object:
    """Into new memory, as the others do; by default it only maps the file."""
    import ztensor.numpy

    return ztensor.numpy.load_file(str(path), copy=True)


def trial(write: Writer, load: Loader, setting: Setting) -> Trial:
    return Trial(partial(load, write(setting.folder, workloads.arrays("bert", setting.scale))))


def probe(setting: Setting) -> Trial:
    return probes.read_trial(setting, workloads.size_of("bert", setting.scale), cold=False)


def row(ending: str, write: Writer, peer: str, load: Loader, peer_checks: bool = False) -> Row:
    is_zip = ending != ".h5"
    contenders = [
        Contender(OURS, partial(trial, write, load_ours), is_zip),
        Contender(PROBE, probe, True),
        Contender(peer, partial(trial, write, load), peer_checks),
    ]
    targets = {PROBE: 0.7 if is_zip else 0.85, peer: 1.5}
    # ztensor does not read this one.
    if ending != ".keras":
        contenders.append(Contender("ztensor", partial(trial, write, load_ztensor), False))
        targets["ztensor"] = 1
    return Row(f"bert: warm load from {ending}", contenders, targets)


ROWS = [
    row(".h5", write_h5, "h5py", load_h5py),
    row(".keras", write_keras, "h5py", load_h5py_in_zip),
    row(".pt", write_pt, "torch.load", load_torch),
    row(".npz", write_npz, "numpy.load", load_numpy, peer_checks=True),
]
