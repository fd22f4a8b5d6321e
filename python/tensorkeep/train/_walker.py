"""Tells the engine what Python objects are made of. Order, keys and matching are the engine's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tensorkeep import _native
from tensorkeep._arrays._numpy import is_plain
from tensorkeep._errors import InvalidArgumentError
from tensorkeep.train import _describers as describers
from tensorkeep.train._containers import containers_in, unwatched
from tensorkeep.train._describers import Description, Edges, describer_of_type
from tensorkeep.train._keras import TRAINED, is_keras_object, is_keras_optimizer, keras_children
from tensorkeep.train._kinds import CONTAINERS, items_of
from tensorkeep.train._left_out import warn_of_left_out
from tensorkeep.train._module import Module
from tensorkeep.train._numbers import template_for_numbers
from tensorkeep.train._states._per_rank import PerRank
from tensorkeep.train._states._state_dicts import State, StateTensor, accessors_of, kind_of
from tensorkeep.train._states._torch_modules import ModuleState, is_torch_module, key_cleaner, stored_names
from tensorkeep.train._states._torch_optimizers import OptimizerState
from tensorkeep.train._states._tree import Tree, TreeState
from tensorkeep.train._stored import StoredCheckpoint, StoredObject
from tensorkeep.train._survey import Survey
from tensorkeep.train._values import LIST, SAVE


class Walker:
    """Gives each object that it meets a handle, and describes it when the engine asks.

    `checkpoint`, if given, lends its attributes to `root` as further children. `group` is that of the save or restore.
    """

    is_resuming = False
    """Whether a manager is resuming a run, where a model that gets no weights is an error."""

    def __init__(
        self,
        root: Any,
        checkpoint: Module | None = None,
        object_map: Iterable[tuple[Any, Any]] = (),
        group: _native.Collective | None = None,
    ) -> None:
        self.objects: list[Any] = []
        self.checkpoint = checkpoint
        self.group = group
        self.stored: StoredCheckpoint | None = None
        """Set only while the engine matches objects with it."""
        self._stored_node: int | None = None
        self._parent = 0
        self._is_saving = False
        self._survey: Survey | None = None
        self._handles: dict[int, int] = {}
        self._tuples: dict[int, tuple[Any, bool]] = {}
        self.handle(self.require_trackable(root, "the root"))
        self.stand_ins = {
            self.handle(self.require_trackable(original, "a key of object_map")): self.handle(
                self.require_trackable(stand_in, "a value of object_map")
            )
            for original, stand_in in object_map
        }

    def handle(self, value: Any) -> int:
        handle = self._handles.setdefault(id(value), len(self.objects))
        if handle == len(self.objects):
            self.objects.append(value)
        return handle

    def known_handle(self, value: Any) -> int | None:
        return 0 if value is self.checkpoint else self._handles.get(id(value))

    def describe(self, handle: int, purpose: int, stored_node: int | None) -> Description:
        value = self.objects[handle]
        self._parent, self._stored_node, self._is_saving = handle, stored_node, purpose == SAVE
        description = (describer_of_type(type(value)) or describers.describe_by_protocol)(self, value, purpose)
        if handle != 0 or self.checkpoint is None:
            return description
        self._parent = self.handle(self.checkpoint)
        own = {edge[:2] for edge in description[0]}
        lent = [edge for edge in describers.describe_module(self, self.checkpoint, purpose)[0] if edge not in own]
        return [*description[0], *lent], description[1], description[2]

    def partner(self) -> StoredObject | None:
        """The stored object that the one being described is matched with."""
        return (
            None if self.stored is None or self._stored_node is None else StoredObject(self.stored, self._stored_node)
        )

    def edges(
        self,
        children: Iterable[tuple[str, Any]],
        counts_as_state: Callable[[str], bool] = lambda name: True,
        fields: Sequence[str] = (),
    ) -> Edges:
        """Those of `children` that are trackable. A save warns of others that look like state.

        `counts_as_state` tells that of a plain value, by its name. `fields` are the second names of a tuple's items.
        """
        edges, left_out = [], []
        partner: StoredObject | None = None
        for name, child in children:
            describer = describer_of_type(type(child))
            if describer is describers.describe_variable or (
                describer is describers.describe_array and is_plain(child)
            ):
                edges.append((name, self.handle(child)))
            elif describer is describers.describe_state_tensor:
                edges.append((name, self._handle_of_state_tensor(child)))
            elif describer is not describers.describe_nothing and self.is_trackable(child := unwatched(child)):
                edges.append((name, self._handle_at(name, child, fields[int(name)] if fields else name)))
            elif self._is_saving and child is not None:
                left_out.append((fields[int(name)] if fields else name, child))
            elif child is not None and (partner := partner or self.partner()) is not None:
                template = template_for_numbers(child, partner.child(name))
                if template is not None:
                    edges.append((name, self._handle_at(name, template, fields[int(name)] if fields else name)))
        if left_out:
            warn_of_left_out(self.objects[self._parent], left_out, counts_as_state, self.survey)
        return [*((fields[int(name)], handle) for name, handle in edges), *edges] if fields else edges

    def known_state_of(self, owner: Any) -> State | None:
        """The state that a restore has already asked `owner` for."""
        return None

    def state_of(self, owner: Any, purpose: int) -> State | None:
        stored = self.partner()
        if isinstance(owner, Tree):
            return TreeState(owner, (lambda: owner.value, lambda new: setattr(owner, "value", new)), purpose, stored)
        if (accessors := accessors_of(owner)) is None:
            return None
        if is_torch_module(owner):
            names = set(self.stored.reader.names()) if self.stored is not None and self.stored.graph is None else None
            return ModuleState(owner, accessors, purpose, stored, names)
        if kind_of(owner) == "optimizer" and hasattr(owner, "param_groups"):
            return OptimizerState(owner, accessors, purpose, stored, self.survey)
        return State(owner, accessors, purpose, stored)

    def survey(self) -> Survey:
        if self._survey is None:
            self._survey = Survey(self.objects[0], _Surveyor(self.objects[0], self.checkpoint).children, self.stored)
        return self._survey

    def is_trackable(self, value: Any) -> bool:
        describer = describer_of_type(type(value))
        if describer is describers.describe_tuple:
            return self._tuple_is_trackable(value)
        if describer is None:
            return describers.follows_a_protocol(value)
        return describer is not describers.describe_nothing

    def require_trackable(self, value: Any, what: str) -> Any:
        if not self.is_trackable(value := unwatched(value)):
            raise InvalidArgumentError(
                f"{what} cannot be a {type(value).__name__}: give an array, a Variable, a Module, a Tree, an object "
                "with state_dict and load_state_dict, or a list, tuple, dict or dataclass of those"
            )
        return value

    def holds_state(self, value: Any) -> bool:
        value = unwatched(value)
        items = (item for one in containers_in(value) for item in items_of(one))
        return any(not isinstance(item, CONTAINERS) and self.is_trackable(item) for item in (value, *items))

    def when_restored(self, action: Callable[[], object]) -> None:
        """Runs `action` once the values that are being matched have been filled."""

    def _handle_at(self, name: str, child: Any, second_name: str) -> int:
        return self.handle(child)

    def _handle_of_state_tensor(self, tensor: StateTensor) -> int:
        handle = self._handles.setdefault(id(tensor.identity), len(self.objects))
        if handle == len(self.objects):
            self.objects.append(tensor)
        return handle

    def _tuple_is_trackable(self, top: tuple[Any, ...]) -> bool:
        """As in TensorFlow, a tuple is an object only if it leads to one. Answers are kept, for deep nests."""
        stack = [(top, iter(top))]
        while stack and id(top) not in self._tuples:
            for item in stack[-1][1]:
                if describer_of_type(type(item)) is describers.describe_tuple and id(item) not in self._tuples:
                    stack.append((item, iter(item)))
                    break
                if self.is_trackable(unwatched(item)):
                    self._tuples.update({id(one): (one, True) for one, _ in stack})
                    break
            else:
                done = stack.pop()[0]
                self._tuples[id(done)] = (done, False)
        return self._tuples[id(top)][1]


class _Surveyor(Walker):
    """Finds objects without asking any for its state, which may be costly or need the other ranks."""

    def children(self, value: Any, stored: StoredObject | None) -> Iterator[tuple[str, str, Any]]:
        is_model = is_keras_object(type(value)) or is_torch_module(value)
        if is_model and value is self.objects[0] and self.checkpoint is not None:
            yield from self.children(self.checkpoint, None)
        if is_keras_object(type(value)):
            found = keras_children(value).items()
            yield from ((name, name, one) for name, one in found if name != TRAINED or not is_keras_optimizer(value))
        elif is_torch_module(value):
            clean = key_cleaner(value)
            parameters = {clean(key): one for key, one in value.named_parameters(remove_duplicate=False)}
            partners = stored_names(parameters, () if stored is None else stored.children)
            yield from ((name, partners.get(name, name), one) for name, one in parameters.items())
            # These have no edge of this name, but a function that refers to one refers to something that is saved.
            yield from (("", "", one) for one in (*value.children(), *value.buffers(recurse=False)))
        elif isinstance(value, PerRank):
            held = (value.value, *(item for one in containers_in(value.value) for item in items_of(one)))
            yield from (("", "", one) for one in held if kind_of(one) == "generator")
        else:
            yield from (
                (edge[0], edge[0], self.objects[edge[1]]) for edge in self.describe(self.handle(value), LIST, None)[0]
            )

    def state_of(self, owner: Any, purpose: int) -> None:
        return None
