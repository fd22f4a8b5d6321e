"""A checkpoint of one nest."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorkeep import _native
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._log import engine_log
from tensorkeep._types import StrPath
from tensorkeep.train._checkpoint import ReadOptions, SaveOptions, metadata_json
from tensorkeep.train._restore import Restore
from tensorkeep.train._states._state_dicts import LAYOUT, State
from tensorkeep.train._states._tree import Tree
from tensorkeep.train._values import RESTORE
from tensorkeep.train._walker import Walker


def save_tree(
    path: StrPath,
    tree: Any,
    *,
    metadata: Any = None,
    durable: bool = True,
    group: Any = None,
    threads: int | None = None,
) -> str:
    """Writes any nest that a `train.Tree` can hold as one checkpoint, and returns the path that opens it.

    A sharded JAX array is written shard by shard. The options are those of `Checkpoint.write`.

    Raises:
        UnsupportedError: The nest holds something that would not come back as it is. Nothing is written.
    """
    options = SaveOptions(durable=durable, group=group, threads=threads)
    core = _native.CheckpointCore()
    core.set_log(engine_log())
    root = tree if isinstance(tree, Tree) else Tree(tree)
    return core.write(Walker(root, group=options.group), path, options, metadata_json(metadata))


def load_tree(
    path: StrPath,
    like: Any = None,
    *,
    exclude: str | Iterable[str] = (),
    cast: bool = False,
    threads: int | None = None,
) -> Any:
    """Reads the nest that `save_tree` wrote, as new values.

    Args:
        path: Anything that `open` takes.
        like: A template, as for `train.Tree`, which is left as it is. Without one, each array comes back whole in its
            own library, and a container that only a template can make comes back as a dict, with a warning.
        exclude: Patterns, as for `Checkpoint.read`, of the arrays that are to keep the template's values.
        cast: Convert arrays to the dtypes of the template.
        threads: The most threads to use.

    Raises:
        MismatchError: An array has another dtype or shape than in the template, or the template has a part that is
            not stored or no room for one that is.
    """
    root = Tree(like.value if isinstance(like, Tree) else like)
    restore = _TreeRestore(root, None)
    _native.CheckpointCore().read(restore, path, ReadOptions(strict=True, exclude=exclude, cast=cast, threads=threads))
    return root.value


class _TreeRestore(Restore):
    def state_of(self, owner: Any, purpose: int) -> State | None:
        stored = self.partner()
        if purpose == RESTORE and (stored is None or LAYOUT not in stored.keys) and owner.value is None:
            raise InvalidArgumentError(
                "this checkpoint was not written by save_tree; read it with load, or with a Checkpoint that has the "
                "same children as the one that wrote it"
            )
        return super().state_of(owner, purpose)
