"""State that each rank of a group keeps for itself.

All ranks must save the same graph, so the state is not part of it. It is one row of a list of JSON documents.
"""

from __future__ import annotations

import functools
import json
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkeep import _native
from tensorkeep._arrays._adapters import adapter_for, is_tensor, on_host
from tensorkeep._errors import CorruptError, MismatchError, warn
from tensorkeep.train._containers import unwatched
from tensorkeep.train._kinds import SEQUENCES
from tensorkeep.train._module import PRIVATE, Module, PythonState
from tensorkeep.train._places import with_children
from tensorkeep.train._states._flat import flatten, unflatten
from tensorkeep.train._states._forms import form_of
from tensorkeep.train._states._state_dicts import accessors_of, kind_of
from tensorkeep.train._states._tree import Tree
from tensorkeep.train._stored import StoredObject
from tensorkeep.train._values import LIST, SAVE, SETTLED, Value

ROWS = "PER_RANK_JSON"


class PerRank:
    """A child of a Checkpoint that differs from rank to rank, such as a random generator or a position in the data.

    A save with a `group` stores every rank's, and a restore gives each rank its own. On another number of ranks there
    is no telling whose is whose, so the restore leaves the live state alone and warns.

    `value` is a generator, an object with a `state_dict`, an array or variable, a Tree, a Module, a plain value, or a
    container of those. What can change is restored in place, and anything else is replaced in `value`. It is
    stored as text, which suits kilobytes; large arrays belong in a `Sharded`.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"PerRank({self.value!r})"


def per_rank_value(
    holder: PerRank, purpose: int, group: _native.Collective | None, stored: StoredObject | None
) -> Value:
    value = Value(ROWS, "", kind_of(holder.value), fit=SETTLED)
    rank, size = (0, 1) if group is None else (group.rank, group.size)
    if purpose == SAVE:
        row = json.dumps({"together": group is not None, "state": flatten(_state_of(holder.value))[0]})
        return Value(ROWS, "", value.full_name, np.array([row], object), ((size,), (rank,)))
    if purpose == LIST or stored is None or (shape := stored.shape(ROWS)) is None:
        return value
    # `Checkpoint.restore` takes no group, so it goes by the job that this process is a part of.
    if group is None and _row(stored, 0).get("together"):
        rank, size = _place_in_job()
    if shape != (size,):
        message = (
            f"the {type(holder.value).__name__} in a PerRank keeps its present state, because the checkpoint is from "
            f"{shape[0]} {'rank' if shape[0] == 1 else 'ranks'} and this run has {size}"
        )
        return value._replace(when_filled=lambda: warn(message))
    restore = _plan(holder.value, unflatten(_row(stored, rank).get("state"), {}, _state_of(holder.value)))
    return value._replace(when_filled=lambda: setattr(holder, "value", restore()))


def _row(stored: StoredObject, rank: int) -> dict[str, Any]:
    text = stored.text(ROWS, rank) if stored.shape(ROWS) != (0,) else None
    try:
        return dict(json.loads(text or b""))
    except (RecursionError, TypeError, ValueError) as error:
        raise CorruptError(f"the stored state of rank {rank} is malformed: {error}") from None


def _place_in_job() -> tuple[int, int]:
    distributed, mpi = sys.modules.get("torch.distributed"), sys.modules.get("mpi4py.MPI")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        return mpi.COMM_WORLD.Get_rank(), mpi.COMM_WORLD.Get_size()
    return 0, 1


def _items(container: Any) -> dict[Any, Any] | None:
    """The children by key, position or name. None if it is no container, or one that is only ever replaced whole."""
    if isinstance(container, Module):
        names = [name for name in vars(container) if name not in container.untracked and not name.startswith(PRIVATE)]
        return {name: unwatched(vars(container)[name]) for name in names}
    if isinstance(container, dict):
        return dict(container)
    if isinstance(container, SEQUENCES):
        return dict(enumerate(container))
    form = form_of(container)
    return form.parts(container) if form is not None and form.name in ("dataclass", "namespace") else None


def _put(container: Any, items: dict[Any, Any]) -> Any:
    """The container with these children. It is the same one unless it is immutable."""
    if isinstance(container, dict):
        container.update(items)
    elif isinstance(container, list | deque):
        container.clear()
        container.extend(items.values())
    elif isinstance(container, tuple):
        return tuple.__new__(type(container), items.values())
    else:
        return with_children(container, items)
    return container


def _accessors(live: Any) -> tuple[Callable[[], Any], Callable[[Any], object]] | None:
    if isinstance(live, Tree):
        return lambda: live.value, lambda state: setattr(live, "value", state)
    return (live.serialize, live.deserialize) if isinstance(live, PythonState) else accessors_of(live)


def _state_of(live: Any) -> Any:
    if (accessors := _accessors(live)) is not None:
        return accessors[0]()
    items = _items(live)
    if items is None:
        return live
    states = {key: _state_of(item) for key, item in items.items()}
    if not isinstance(live, Module) and all(states[key] is item for key, item in items.items()):
        return live
    return list(states.values()) if isinstance(live, SEQUENCES) else states


def _plan(live: Any, state: Any) -> Callable[[], Any]:
    """A function that gives `live` its state, and returns what is to stand in its place."""
    accessors, adapter = _accessors(live), adapter_for(live)
    if accessors is not None:
        return _then(functools.partial(accessors[1], state), lambda: live)
    if adapter is not None and is_tensor(state) and not adapter.may_be_replaced(live):
        (piece, *_), finish = adapter.filling(live)
        copy = functools.partial(_native.copy_into, piece.array, _native.host_copy(on_host(state)))
        copy(True)
        return _then(lambda: copy(False), finish)
    if isinstance(live, set) and isinstance(state, set):
        return _then(lambda: live.symmetric_difference_update(live ^ state), lambda: live)
    items, states = _items(live), _items(state)
    is_sequence = isinstance(live, SEQUENCES)
    if items is None or states is None or is_sequence != isinstance(state, SEQUENCES):
        return lambda: state
    if not is_sequence and (absent := [key for key in items if key not in states]):
        raise MismatchError(f"the state that is stored for a {type(live).__name__} lacks {absent}")
    plans = {key: _plan(items.get(key), item) for key, item in states.items()}
    return lambda: _put(live, {key: plan() for key, plan in plans.items()})


def _then(action: Callable[[], object], result: Callable[[], Any]) -> Callable[[], Any]:
    def both() -> Any:
        action()
        return result()

    return both
