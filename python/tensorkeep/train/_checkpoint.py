"""Object-based checkpoints."""

from __future__ import annotations

import functools
import inspect
import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from tensorkeep import _native
from tensorkeep._arrays._distributed import as_collective
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._log import engine_log
from tensorkeep._types import StrPath
from tensorkeep.train._module import Module, notes_on
from tensorkeep.train._restore import Restore, RestoreStatus
from tensorkeep.train._values import LIST
from tensorkeep.train._variable import Variable
from tensorkeep.train._walker import Walker

if TYPE_CHECKING:
    from typing_extensions import Unpack

_COUNTER = "save_counter"
_exiting = False


class SaveArguments(TypedDict, total=False):
    """The keyword arguments that say how to save. `Checkpoint.write` describes them."""

    asynchronous: bool
    durable: bool
    max_shard_bytes: int
    shard_of: Callable[[str, int], int] | None
    write_callbacks: Sequence[Callable[..., object]]
    group: Any
    threads: int | None
    base: StrPath | None


@dataclass
class SaveOptions:
    """SaveArguments as the engine reads them."""

    asynchronous: bool = False
    durable: bool = True
    max_shard_bytes: int = 0
    shard_of: Callable[[str, int], int] | None = None
    write_callbacks: Sequence[Callable[..., object]] = ()
    group: Any = None
    threads: int | None = None
    base: StrPath | None = None

    def __post_init__(self) -> None:
        if self.max_shard_bytes < 0:
            raise InvalidArgumentError(f"max_shard_bytes cannot be {self.max_shard_bytes}")
        self.asynchronous, self.durable = bool(self.asynchronous), bool(self.durable)
        self.write_callbacks = [_taking_prefix(callback) for callback in self.write_callbacks]
        self.group = as_collective(self.group)

    def for_now(self) -> SaveOptions:
        """Turns background saving off if the interpreter would no longer wait for it."""
        self.asynchronous = self.asynchronous and _drains_at_exit() and not _exiting
        return self


@dataclass
class ReadOptions:
    """The arguments of `Checkpoint.read`, as the engine reads them."""

    skip_slot_variables: bool = False
    strict: bool = False
    exclude: str | Iterable[str] = ()
    cast: bool = False
    threads: int | None = None

    def __post_init__(self) -> None:
        self.skip_slot_variables, self.strict, self.cast = map(bool, (self.skip_slot_variables, self.strict, self.cast))
        self.exclude = [self.exclude] if isinstance(self.exclude, str) else list(self.exclude or ())


def metadata_json(metadata: Any) -> str:
    """Empty for None. NaN and the infinities become null, so that a run whose loss has blown up is still saved."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if hasattr(value, "tolist") or isinstance(value, Variable):
            return (value.numpy() if isinstance(value, Variable) else value).tolist()
        raise TypeError(f"it holds a {type(value).__name__}")

    try:
        standard = json.loads(json.dumps(metadata, default=plain), parse_constant=lambda _: None)
        return "" if metadata is None else json.dumps(standard)
    except (RecursionError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"metadata must be what JSON can hold: {error}") from None


def _taking_prefix(callback: Callable[..., object]) -> Callable[..., object]:
    if not callable(callback):
        raise TypeError(f"a write callback must be callable, not {callback!r}")
    try:
        inspect.signature(callback).bind("")
    except TypeError:
        inspect.signature(callback).bind()
        return lambda prefix: callback()
    except ValueError:
        # Some built-ins have no signature.
        pass
    return callback


def _drain() -> None:
    global _exiting
    _exiting = True
    if _native.drain_background_saves():
        # The engine sets the status from a C exit handler, but a forked child of `multiprocessing` runs none: it joins
        # its threads, flushes its streams and then leaves through `os._exit`.
        leave = os._exit
        os._exit = lambda status: leave(status or int(_native.drain_background_saves()))


@functools.cache
def _drains_at_exit() -> bool:
    # `atexit` is too late, since Python by then refuses the threads that object stores need, and it does not run in the
    # children of `multiprocessing`. These hooks run in reverse, so the executors, imported first, outlive ours.
    try:
        import concurrent.futures.thread  # noqa: F401

        threading._register_atexit(_drain)  # type: ignore[attr-defined]
    except RuntimeError:
        return False
    return True


class Checkpoint(Module):
    """Saves and restores all that can be reached from some objects, as `tf.train.Checkpoint` does.

    One thread at a time may use it.

    Args:
        root: If given, the root of the graph, so that keys start with its own edges. The other children are added to
            those.
        **children: Arrays, tensors, variables, modules, objects with `state_dict` and `load_state_dict`, random
            generators, the models and optimizers of Keras 3 and Flax NNX, a `Tree`, a `PerRank`, or lists, tuples and
            dicts of those. More may be set as attributes later. A restore replaces a child that is immutable, such as
            a JAX array, so read it from the attribute afterwards.
    """

    def __init__(self, root: Any = None, **children: Any) -> None:
        self._tensorkeep_core = _native.CheckpointCore()
        self._tensorkeep_root = root
        judge = Walker(self if root is None else root)
        if root is not None:
            children["root"] = root
        for name, child in sorted(children.items()):
            if name != _COUNTER and hasattr(Checkpoint, name):
                raise InvalidArgumentError(f"a child cannot be called {name!r}, which is a part of Checkpoint itself")
            setattr(self, name, judge.require_trackable(child, f"the child {name!r}"))
        for name, handle, *_ in () if root is None else judge.describe(0, LIST, None)[0]:
            if name == _COUNTER:
                self.save_counter = judge.objects[handle]
            elif name in children and judge.known_handle(children[name]) != handle:
                raise InvalidArgumentError(f"the root already has another child called {name!r}")

    @property
    def save_counter(self) -> Variable:
        """The number of the last `save`. From its first use on, it is a child."""
        if _COUNTER not in vars(self):
            self.save_counter = Variable(np.int64(0), _COUNTER, trainable=False)
        counter: Variable = vars(self)[_COUNTER]
        return counter

    @save_counter.setter
    def save_counter(self, counter: Variable) -> None:
        if not isinstance(counter, Variable):
            raise InvalidArgumentError("save_counter must be a Variable; to change its value, call its assign")
        self._tensorkeep_core.set_counter(counter.numpy())
        notes_on(self).offer(self, _COUNTER, counter)
        vars(self)[_COUNTER] = counter

    def write(
        self,
        file_prefix: StrPath,
        *,
        object_map: Mapping[Any, Any] | Iterable[tuple[Any, Any]] = (),
        metadata: Any = None,
        **how: Unpack[SaveArguments],
    ) -> str:
        """Writes exactly `file_prefix`, with no state file, and returns it.

        Args:
            file_prefix: Missing folders are made.
            object_map: Pairs of an object and its replacement. The first gives the key, and the second the value.
            metadata: Anything that JSON can hold. It is stored in the checkpoint, and `history` shows it.
            asynchronous: Return as soon as the values are copied, and write them on another thread. A failure is raised
                by `wait` or by the next save or restore. If none of those comes it is printed, and unless a later save
                to that folder succeeds the process ends with status 1. Exit finishes all saves first.
            durable: False skips the syncs that make a save survive a power loss.
            max_shard_bytes: If not 0, the size up to which data files are filled.
            shard_of: Given a key and its size in bytes, chooses the data file for it, from 0.
            write_callbacks: Called, with the prefix if they take it, once the files exist and before any state file
                names them. They run on the thread that writes.
            group: An mpi4py communicator or torch process group, all of whose ranks make this call on the same graph of
                objects. A value that is neither split between them nor in a `PerRank` is stored once, and the first
                save that finds a small one to differ between ranks warns of it.
            threads: The most threads to use.
            base: An older checkpoint whose data files are reused for what has not changed, as in `tensorkeep.save`.
        """
        pairs = object_map.items() if isinstance(object_map, Mapping) else object_map
        options = SaveOptions(**how).for_now()
        walker = Walker(*self._tensorkeep_roots(), pairs, options.group)
        return self._tensorkeep_logging_core().write(walker, file_prefix, options, metadata_json(metadata))

    def save(self, file_prefix: StrPath, *, metadata: Any = None, **how: Unpack[SaveArguments]) -> str:
        """Counts up, writes `<file_prefix>-<count>`, makes the folder's state file name that alone, and returns it.

        It deletes nothing, and a failure leaves the count as it was. The options are those of `write`.
        """
        self.save_counter  # noqa: B018
        options = SaveOptions(**how).for_now()
        walker = Walker(*self._tensorkeep_roots(), group=options.group)
        return self._tensorkeep_logging_core().save(walker, file_prefix, options, metadata_json(metadata))

    def read(
        self,
        save_path: StrPath | None,
        *,
        skip_slot_variables: bool = False,
        strict: bool = False,
        exclude: str | Iterable[str] = (),
        cast: bool = False,
        threads: int | None = None,
    ) -> RestoreStatus:
        """Fills the objects from a checkpoint, matching the names of edges, or variables' names if it has no graph.

        Stored values that have no object yet wait for one. Another dtype or shape raises MismatchError before anything
        changes. After a CorruptError, the objects' values are unspecified, unless it came from an object store.

        Args:
            save_path: Anything that `tensorkeep.open` takes. None restores nothing.
            skip_slot_variables: Leave slots out of the restore and of its checks.
            strict: Raise MismatchError, before anything changes, unless every live value and every stored value has a
                partner.
            exclude: One or more regular expressions for objects to leave alone. Each must match a whole path, such as
                "model/head.weight", or a whole key. What they match counts neither as missing nor as unused.
            cast: Convert numbers that are stored with another dtype, and warn of any that the new one cannot express.
            threads: The most threads to use.
        """
        restore = Restore(*self._tensorkeep_roots())
        options = ReadOptions(skip_slot_variables, strict, exclude, cast, threads)
        return restore.begin(self._tensorkeep_logging_core().read(restore, save_path, options))

    def restore(
        self,
        save_path: StrPath | None,
        *,
        skip_slot_variables: bool = False,
        strict: bool = False,
        exclude: str | Iterable[str] = (),
        cast: bool = False,
        threads: int | None = None,
    ) -> RestoreStatus:
        """Like `read`, but pairs with `save`: it restores `save_counter` too."""
        self.save_counter  # noqa: B018
        return self.read(
            save_path,
            skip_slot_variables=skip_slot_variables,
            strict=strict,
            exclude=exclude,
            cast=cast,
            threads=threads,
        )

    def wait(self) -> None:
        """Waits for a background save, and raises if it failed."""
        self._tensorkeep_logging_core().wait()

    sync = wait

    def _tensorkeep_logging_core(self) -> _native.CheckpointCore:
        self._tensorkeep_core.set_log(engine_log())
        return self._tensorkeep_core

    def _tensorkeep_is_state(self, name: str) -> bool:
        return True

    def _tensorkeep_roots(self) -> tuple[Any, Module | None]:
        """The root of the graph, and what lends it further children."""
        return (self, None) if self._tensorkeep_root is None else (self._tensorkeep_root, self)
