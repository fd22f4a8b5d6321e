"""Writes what PyTorch wrote before 0.4. Today's PyTorch still loads these files, but cannot make them."""

import io
import pickle
import struct
import tarfile

import torch


class Reduced:
    """Pickles as a call of `callee`, which is then given `state`."""

    def __init__(self, callee, arguments=(), state=None):
        self.parts = (callee, arguments, state)

    def __reduce__(self):
        return self.parts


def pickled(*values):
    return b"".join(pickle.dumps(value, 2) for value in values)


def save_tar(state, path):
    """The first format. The tensors of `state` are float32, and may share storage."""
    tensors, storages = {}, {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, torch.Tensor):
                return None
            tensors[len(tensors) + 100] = value
            return str(len(tensors) + 99)

    main = io.BytesIO()
    Pickler(main, 2).dump(state)
    tensor_rows = pickled(len(tensors))
    for key, tensor in tensors.items():
        storage = tensor.untyped_storage()
        number, _ = storages.setdefault(storage.data_ptr(), (len(storages), bytes(storage.tolist())))
        numbers = (tensor.dim(), *tensor.shape, *tensor.stride(), tensor.storage_offset())
        tensor_rows += pickled((key, number, torch.FloatTensor)) + struct.pack(f"<{len(numbers)}q", *numbers)
    storage_rows = pickled(len(storages))
    for number, data in storages.values():
        storage_rows += pickled((number, "cpu", torch.FloatStorage)) + struct.pack("<q", len(data) // 4) + data
    members = {
        "sys_info": pickled({"protocol_version": 1000, "little_endian": True}),
        "pickle": main.getvalue(),
        "tensors": tensor_rows,
        "storages": storage_rows + pickled([]),
    }
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 0.5
            archive.addfile(member, io.BytesIO(data))
