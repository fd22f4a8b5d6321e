"""Ways to see which files checkpoints share, and to harm one in place."""

import os
from pathlib import Path


def data_files(prefix):
    return sorted(Path(prefix).parent.glob(Path(prefix).name + ".data-*"))


def identities(prefix):
    """The tests run on a file system without reflinks, where a shared file is one inode."""
    return {path.stat().st_ino for path in data_files(prefix)}


def new_bytes(prefix, *others):
    """The size of the data files that `prefix` shares with none of `others`."""
    taken = set().union(*map(identities, others))
    return sum(path.stat().st_size for path in data_files(prefix) if path.stat().st_ino not in taken)


def largest_file(prefix):
    return max(data_files(prefix), key=lambda path: path.stat().st_size)


def damage_in_place(path, offset, keep_time=False):
    """Flips a byte for all who share the file. With `keep_time` nothing else shows it, as with a bad sector."""
    before = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 0xFF]), offset)
    path.chmod(before.st_mode)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if keep_time else 10**9)))
