"""PyTorch's optimizers. Their `state_dict` knows parameters only by position, so a save records which was where."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from tensorkeep._arrays._adapters import is_of
from tensorkeep._arrays._dtensor import is_dtensor
from tensorkeep._arrays._torch import torch_dtype
from tensorkeep._errors import MismatchError, warn
from tensorkeep.train._states._rebuilding import Rebuilder
from tensorkeep.train._states._state_dicts import Accessors, State, StateTensor, fits_as_it_is
from tensorkeep.train._states._state_json import Layout, StoredTensor
from tensorkeep.train._stored import StoredObject
from tensorkeep.train._survey import Survey

# Stands in for a tensor of a state that is about to be dropped.
_UNREAD = object()


def _positions(state: Any) -> list[list[int]] | None:
    """The positions in each group, or None if `state` is not laid out as PyTorch's own optimizers do it."""
    try:
        groups = [list(group["params"]) for group in state["param_groups"]]
        numbers = [number for group in groups for number in group]
        return groups if numbers == list(range(len(numbers))) and set(state["state"]) <= set(numbers) else None
    except (LookupError, TypeError):
        return None


def _names(state: Any) -> list[Any]:
    """PyTorch keeps the names of parameters if the optimizer was given `named_parameters()`."""
    return [
        name for group in state["param_groups"] for name in group.get("param_names") or [None] * len(group["params"])
    ]


class OptimizerState(State):
    """A parameter that is new, or was excluded from the restore, keeps the state that it has."""

    def __init__(
        self,
        owner: Any,
        accessors: Accessors,
        purpose: int,
        stored: StoredObject | None,
        survey: Callable[[], Survey],
    ) -> None:
        self._parameters = [one for group in owner.param_groups for one in group["params"]]
        self._survey: Callable[[], Survey] | None = survey
        # From a stored position to the live one, or None if the state goes by position alone.
        self._moves: dict[int, int] | None = None
        super().__init__(owner, accessors, purpose, stored)
        self._survey = None

    def _to_save(self, layout: Layout) -> Layout:
        assert self._survey is not None
        layout.parameters = [self._survey().path_of(one) for one in self._parameters]
        # With none of its parameters there, the optimizer is being saved apart from its model on purpose.
        if 0 < (count := layout.parameters.count(None)) < len(layout.parameters):
            which = f"parameter {layout.parameters.index(None)} of {self._survey().path_of(self.owner)!r}"
            subject = f"{which} is" if count == 1 else f"{which} and {count - 1} more are"
            warn(f"{subject} left out of the checkpoint; give the Checkpoint all that the optimizer trains")
        return layout

    def _plan(self, layout: Layout, live: Any) -> None:
        stored = Rebuilder.skeleton(layout)
        groups, live_groups = _positions(stored), _positions(live)
        if groups is not None and live_groups is not None and sum(map(len, live_groups)) == len(self._parameters):
            self._moves = self._pair(layout, stored, live)
            self._live_groups = live["param_groups"]
            self._groups = self._pair_groups(groups, live_groups)
            moved = {at: live["state"][to] for at, to in self._moves.items() if to in live["state"]}
            live = live | {"state": moved}
        super()._plan(layout, live)
        for path, tensor in list(self._tensors.items()):
            # State whose parameter is gone stays unread, so that the restore reports it as unused.
            if self._moves is not None and (at := self._position_in(path)) is not None and at not in self._moves:
                tensor.tensor = _UNREAD
                del self._tensors[path]

    def _pair(self, layout: Layout, stored: Any, live: Any) -> dict[int, int]:
        assert self._survey is not None
        survey, count = self._survey(), len(_names(stored))
        nodes = [survey.stored_node_of(one) for one in self._parameters]
        self._has_partner = [node is not None for node in nodes]
        paths = layout.parameters if layout.parameters is not None and len(layout.parameters) == count else None
        stored_nodes = [survey.stored_node_at(path) for path in paths] if paths else self._inferred(nodes, count)
        moves: dict[int, int] = {}
        for theirs, ours in ((stored_nodes, nodes), (_names(stored), _names(live))):
            free = {mark: at for at, mark in enumerate(ours) if mark is not None}
            taken = set(moves.values())
            free = {mark: at for mark, at in free.items() if at not in taken}
            moves |= {at: free[mark] for at, mark in enumerate(theirs) if mark in free and at not in moves}

        taken = set(moves.values())
        left = [at for at in range(count) if at not in moves]
        waiting = [at for at in range(len(nodes)) if at not in taken]
        unknown = [at for at in left if not paths or paths[at] is None]
        strangers = [at for at in waiting if survey.path_of(self._parameters[at]) is None]
        if (unknown and waiting) or (strangers and left) or (not paths and (left or waiting)):
            if len(left) != len(waiting):
                left, waiting = unknown, strangers
            if len(left) != len(waiting) or not left:
                raise MismatchError(
                    f"it stores state for {count} parameters, but the optimizer has {len(nodes)}, and nothing says "
                    "which is which; save and restore the optimizer together with its model"
                )
            self._require_same_shapes(layout, dict(zip(left, waiting, strict=True)))
            moves |= zip(left, waiting, strict=True)
        if is_of(type(self.owner), "torch.optim", "LBFGS") and any(at != to for at, to in moves.items()):
            raise MismatchError("LBFGS keeps one vector for all parameters, so they must stay in their saved order")
        return moves

    def _inferred(self, nodes: list[int | None], count: int) -> Sequence[int | None]:
        """For a file that does not say: a group in the order of today's model was in the order of the stored one."""
        assert self._survey is not None
        inferred: list[int | None] = []
        for group in self.owner.param_groups:
            own = nodes[len(inferred) : len(inferred) + len(group["params"])]
            ranks = [self._survey().rank_of(one) for one in group["params"]]
            is_natural = None not in own and ranks == sorted(ranks)
            inferred += sorted(own, key=lambda node: node or 0) if is_natural else [None] * len(own)
        return inferred if len(nodes) == count else [None] * count

    def _require_same_shapes(self, layout: Layout, moves: dict[int, int]) -> None:
        """Pairing by position is refuted by state that has the shape of another parameter and not of its own."""
        shapes: dict[int | None, set[tuple[int, ...]]] = {}
        for tensor in layout.tensors:
            if tensor.shape:
                shapes.setdefault(self._position_in(tensor.path), set()).add(tensor.shape)
        others = {tuple(one.shape) for one in self._parameters if not sys.modules["torch"].nn.parameter.is_lazy(one)}
        for at, to in moves.items():
            found = shapes.get(at, set())
            if len(found) == 1 and found <= others and tuple(self._parameters[to].shape) not in found:
                raise MismatchError(
                    f"the state at position {at} has the shape {list(*found)}, but the parameter there has "
                    f"{list(self._parameters[to].shape)}; give the optimizer its parameters in the saved order"
                )

    def _pair_groups(self, stored: list[list[int]], live: list[list[int]]) -> list[int | None]:
        """For each live group, the stored one whose settings it takes."""
        assert self._moves is not None
        group_of = {self._moves[at]: number for number, group in enumerate(stored) for at in group if at in self._moves}
        partners: list[int | None] = []
        for number, group in enumerate(live):
            sources = {group_of[at] for at in group if at in group_of}
            if len(sources) > 1:
                raise MismatchError(f"the parameters of its group {number} were saved in the groups {sorted(sources)}")
            partners.append(sources.pop() if sources else number if len(stored) == len(live) else None)
        if any(partner not in (number, None) for number, partner in enumerate(partners)):
            warn(
                "the groups of an optimizer are not those that were saved. Each gets the settings of its parameters, "
                "but a scheduler knows groups only by their position"
            )
        return partners

    @staticmethod
    def _position_in(path: tuple[str, ...]) -> int | None:
        return int(path[1]) if len(path) > 2 and path[0] == "state" and path[1].isdecimal() else None

    def _tensor_for(self, stored: StoredTensor, live: Any) -> StateTensor:
        at = self._position_in(stored.path)
        at = at if self._moves is None or at is None else self._moves.get(at)
        parameter = self._parameters[at] if at is not None and at < len(self._parameters) else None
        if parameter is not None and stored.torch_dtype is not None and (is_dtensor(parameter) or not parameter.is_cpu):
            # State that has its parameter's shape lies where the parameter does, and is split like it.
            if fits_as_it_is(live, stored) or (is_dtensor(live) and tuple(live.shape) == stored.shape):
                return StateTensor(live, stored.path)
            if tuple(parameter.shape) == stored.shape != ():
                fresh = sys.modules["torch"].empty_like(parameter, dtype=torch_dtype(stored.torch_dtype))
                return StateTensor(fresh, stored.path)
        return super()._tensor_for(stored, live if getattr(live, "shape", None) == stored.shape else None)

    def load(self, is_restored: Callable[[Any], bool]) -> None:
        if self._moves is not None:
            for path, tensor in self._tensors.items():
                if not tensor.is_filled and (at := self._position_in(path)) is not None:
                    tensor.tensor = _UNREAD
                    self._moves.pop(at, None)
            excluded = {to for to, one in enumerate(self._parameters) if self._has_partner[to] and not is_restored(one)}
            self._moves = {at: to for at, to in self._moves.items() if to not in excluded}
        super().load(is_restored)

    def _completed(self, state: Any) -> Any:
        if self._moves is None:
            return state
        own = {to: self.owner.state[one] for to, one in enumerate(self._parameters) if one in self.owner.state}
        moves = self._moves
        kept = {to: own[to] for to in own.keys() - moves.values()}
        groups = [
            live
            if partner is None
            else state["param_groups"][partner] | {key: live[key] for key in ("params", "param_names") if key in live}
            for live, partner in zip(self._live_groups, self._groups, strict=True)
        ]
        moved = {moves[at]: item for at, item in state["state"].items() if at in moves}
        return state | {"state": kept | moved, "param_groups": groups}
