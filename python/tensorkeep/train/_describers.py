"""What each kind of object is made of: its edges, its values and its slots."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorkeep._arrays._adapters import (
    adapter_for,
    is_nnx_variable,
    is_tensor,
    raw_value,
    remembered_by_type,
    set_raw_value,
)
from tensorkeep._arrays._numpy import filling_with_text, holds_text, is_plain
from tensorkeep._errors import InvalidArgumentError, MismatchError, warn
from tensorkeep._types import Array
from tensorkeep.train import _keras
from tensorkeep.train._containers import ListRecord, Watched, unwatched
from tensorkeep.train._kinds import CONTAINERS, NEVER_CHILDREN, NUMBERS
from tensorkeep.train._left_out import warn_of_extra_attributes, warn_of_unregistered
from tensorkeep.train._module import (
    NOTES,
    PRIVATE,
    BoxVariable,
    Module,
    Optimizer,
    PythonState,
    ResizableVariable,
    notes_on,
    slots_of,
)
from tensorkeep.train._numbers import scalar_name, template_for_number, weak_type_restorer
from tensorkeep.train._places import holds_replaceable, is_nnx_class, is_nnx_object
from tensorkeep.train._saveables import SaveableObject
from tensorkeep.train._states._forms import is_flax_mapping, open_pytree, static_fields
from tensorkeep.train._states._per_rank import PerRank, per_rank_value
from tensorkeep.train._states._state_dicts import StateTensor, accessors_of
from tensorkeep.train._states._torch_modules import ModuleState, is_torch_module, unregistered_attributes
from tensorkeep.train._states._tree import Tree
from tensorkeep.train._values import (
    ANY_SHAPE,
    EXACT,
    LIST,
    RESTORE,
    SAVE,
    UNNAMED,
    VARIABLE_VALUE,
    Value,
    values_of,
    values_to_fill,
)
from tensorkeep.train._variable import PartitionedVariable, Variable

if TYPE_CHECKING:
    from tensorkeep.train._walker import Walker

# Each is a name and a handle, and then the name of the stored edge if that is another.
Edges = Sequence[tuple[Any, ...]]
# Values are `Value`s, or on the hot paths plain tuples of the same fields, which are several times quicker to make.
Description = tuple[Edges, Sequence[tuple[Any, ...]], Sequence[tuple[int, str, int]]]
Describer = Callable[["Walker", Any, int], Description]

# The name of an array of `str`. Only this tells it from one of `bytes`, which is stored in the same way.
_UNNAMED_TEXT = "Text"


def describe_nothing(walker: Walker, value: Any, purpose: int) -> Description:
    return (), (), ()


def describe_array(walker: Walker, array: Array, purpose: int) -> Description:
    if is_plain(array):
        return (), ((VARIABLE_VALUE, "", UNNAMED, array, None, EXACT, None, None, False),), ()
    if purpose == SAVE and holds_text(array):
        return (), values_of(array, _UNNAMED_TEXT, purpose), ()
    stored = walker.partner() if array.dtype.kind == "O" and array.flags.writeable else None
    if stored is not None and stored.full_names.get(VARIABLE_VALUE) == _UNNAMED_TEXT:
        return (), values_to_fill(filling_with_text(array), UNNAMED, None), ()
    return _describe_tensor(walker, array, purpose)


def describe_variable(walker: Walker, variable: Variable, purpose: int) -> Description:
    array, box = variable.numpy(), variable.slice_spec or None
    if not array.dtype.isnative:
        return (), [value._replace(box=box) for value in values_of(variable, variable.name, purpose)], ()
    return (), ((VARIABLE_VALUE, "", variable.name, array, box, EXACT, None, None, False),), ()


def _describe_box_variable(walker: Walker, variable: BoxVariable, purpose: int) -> Description:
    return (), (Value(VARIABLE_VALUE, "", variable.name, variable.numpy(), variable.box),), ()


def _describe_resizable(walker: Walker, variable: Variable, purpose: int) -> Description:
    return (), (Value(VARIABLE_VALUE, "", variable.name, variable.numpy(), None, ANY_SHAPE, variable.assign),), ()


def _describe_partitioned(walker: Walker, variable: PartitionedVariable, purpose: int) -> Description:
    return (), [value for part in variable for value in describe_variable(walker, part, purpose)[1]], ()


def _describe_tensor(walker: Walker, tensor: Any, purpose: int) -> Description:
    adapter = adapter_for(tensor)
    assert adapter is not None
    # One that has a place is described by the restore itself.
    if purpose == RESTORE and adapter.may_be_replaced(tensor):
        raise InvalidArgumentError(
            f"this {type(tensor).__name__} cannot be changed, and has no container in which to be replaced; put it in "
            "a dict or a Tree"
        )
    if purpose == RESTORE and is_nnx_variable(tensor) and scalar_name(tensor):
        as_saved = weak_type_restorer(walker.partner())
        return (), values_of(raw_value(tensor), UNNAMED, purpose, lambda new: set_raw_value(tensor, as_saved(new))), ()
    name = adapter.name(tensor) or (purpose == SAVE and scalar_name(tensor)) or UNNAMED
    return (), values_of(tensor, name, purpose), ()


def describe_state_tensor(walker: Walker, tensor: StateTensor, purpose: int) -> Description:
    return (), tensor.values(purpose), ()


def _describe_python_state(walker: Walker, state: PythonState, purpose: int) -> Description:
    text = state.serialize() if purpose == SAVE else b""

    def receive(stored: Array) -> None:
        state.deserialize(stored.item().decode(errors="surrogateescape"))

    return (), (Value("py_state", "", "", text, None, EXACT, receive),), ()


def _describe_per_rank(walker: Walker, holder: PerRank, purpose: int) -> Description:
    return (), (per_rank_value(holder, purpose, walker.group, walker.partner()),), ()


def _describe_saveable(walker: Walker, saveable: SaveableObject, purpose: int) -> Description:
    received: dict[int, Array] = {}

    def receive(position: int, stored: Array) -> None:
        received[position] = stored
        if len(received) == len(saveable.specs):
            saveable.restore([received.pop(at) for at in range(len(saveable.specs))], None)

    values = []
    for position, spec in enumerate(saveable.specs):
        if not spec.name.startswith(saveable.name):
            raise InvalidArgumentError(f"the name of its spec {spec.name!r} must start with its own, {saveable.name!r}")
        tensor = None if purpose == LIST else spec._host_tensor()
        suffix, box = spec.name[len(saveable.name) :], spec.slice_spec or None
        fit = EXACT if box else ANY_SHAPE
        values.append(Value(saveable.name, suffix, "", tensor, box, fit, functools.partial(receive, position)))
    return (), values, ()


def _describe_list(walker: Walker, items: list[Any], purpose: int) -> Description:
    if purpose == SAVE and type(items) is not list:
        warn_of_extra_attributes(items, walker.survey)
    return walker.edges(zip(map(str, range(len(items))), items, strict=True)), (), ()


def describe_tuple(walker: Walker, items: tuple[Any, ...], purpose: int) -> Description:
    children = zip(map(str, range(len(items))), items, strict=True)
    return walker.edges(children, fields=getattr(items, "_fields", ())), (), ()


def _describe_dict(walker: Walker, items: dict[Any, Any], purpose: int) -> Description:
    if purpose == SAVE and type(items) is not dict:
        warn_of_extra_attributes(items, walker.survey)
    others = [key for key in items if not isinstance(key, str)]
    for key in others:
        if walker.holds_state(items[key]):
            raise InvalidArgumentError(f"its key {key!r} leads to state, so it must be a str; a Tree takes any key")
    if others and purpose == SAVE:
        walker.edges((repr(key), items[key]) for key in others)
    return walker.edges(item for item in items.items() if isinstance(item[0], str)), (), ()


def _describe_flax_mapping(walker: Walker, items: Any, purpose: int) -> Description:
    return walker.edges((str(key), item) for key, item in items.items()), (), ()


def _describe_nnx_object(walker: Walker, value: Any, purpose: int) -> Description:
    """Its other attributes are settings, which Flax keeps in the graph's definition."""
    attributes = {str(name): item for name, item in vars(value).items() if not str(name).startswith("_pytree__")}
    children = {name: item for name, item in attributes.items() if is_nnx_object(item) or _has_array_leaves(item)}
    stored = walker.partner()
    if stored is not None and children and stored.children and stored.children.keys().isdisjoint(children):
        _refuse_to_resume(walker, value, "its attributes have other names than those that were saved")
    if purpose == SAVE:
        warn_of_unregistered(value, (item for item in attributes.items() if item[0] not in children), walker.survey)
    is_data = vars(value).get("_pytree__nodes") or {}
    others = {
        name: item
        for name, item in attributes.items()
        if type(item) in NUMBERS or isinstance(item, types.FunctionType | functools.partial)
    }
    return walker.edges((children | others).items(), lambda name: name in is_data and is_data[name]), (), ()


def _has_array_leaves(value: Any) -> bool:
    opened = None if is_tensor(value) or isinstance(value, NEVER_CHILDREN) else open_pytree(value)
    if opened is None:
        return is_tensor(value)
    # The walk warns of a variable that holds a plain number.
    return hasattr(value, "get_metadata") or any(
        is_nnx_object(one) or _has_array_leaves(one) for one in opened[0].values()
    )


def _describe_keras_object(walker: Walker, owner: Any, purpose: int) -> Description:
    stored = walker.partner()
    # On PyTorch a layer is a module too, and release 0.1 stored it as one.
    is_stored_as_module = stored is not None and any("_torch_params." in name for name in stored.children)
    if is_torch_module(owner) and (is_stored_as_module or walker.known_state_of(owner) is not None):
        return _describe_state(walker, owner, purpose)
    is_reached_elsewhere = False
    if stored is not None and _keras.is_keras_optimizer(owner):
        is_reached_elsewhere = _keras.prepare_optimizer(owner, stored, walker.survey())
    if stored is not None and _keras.is_unbuilt(owner, stored):
        _refuse_to_resume(walker, owner, "it is not built yet; build the model first, and put it in the checkpoint")
        # Building may move its layers, so they are matched only afterwards, by `restore_deferred`.
        if not _keras.is_keras_optimizer(owner):
            return (), (), ()
    if purpose == SAVE and (part := _keras.unsaved_part_of(owner)):
        warn(f"the Keras layer {owner.name!r} is saved without {part}, which it does not keep in variables")
    if purpose == RESTORE and hasattr(owner, "finalize_state") and owner.weights:
        walker.when_restored(owner.finalize_state)
    children = _keras.keras_children(owner)
    if purpose == SAVE:
        warn_of_unregistered(owner, _keras.other_attributes(owner, children), walker.survey)
    # These edges go by position, and would claim the model's variables before the model's own edges could.
    if is_reached_elsewhere:
        children.pop(_keras.TRAINED, None)
    return walker.edges(children.items()), (), ()


def _refuse_to_resume(walker: Walker, model: Any, cause: str) -> None:
    if walker.is_resuming:
        raise MismatchError(
            f"this {type(model).__name__} would get none of the weights that are stored for it: {cause}"
        )


def describe_module(walker: Walker, module: Module, purpose: int) -> Description:
    untracked = module.untracked
    children = [item for item in vars(module).items() if item[0] not in untracked and not item[0].startswith(PRIVATE)]
    if purpose == SAVE and NOTES in vars(module):
        _check_lists(walker, module, children)
    slots = slots_of(module) if isinstance(module, Optimizer) else ()
    edges = walker.edges(children, module._tensorkeep_is_state)
    return edges, (), [(walker.handle(one), name, walker.handle(slot)) for one, name, slot in slots]


def _check_lists(walker: Walker, module: Module, children: list[tuple[str, Any]]) -> None:
    notes = notes_on(module)
    containers = {name: unwatched(child) for name, child in children if isinstance(child, (*CONTAINERS, Watched))}
    for name in containers.keys() & notes.lists.keys():
        for position, item, was_removed in notes.lists[name].displaced():
            # An immutable array can change only by being replaced.
            if walker.holds_state(item) and (was_removed or not holds_replaceable(item)):
                raise InvalidArgumentError(
                    f"element {position} of a list in its attribute {name!r} was removed or replaced, so positions no "
                    "longer mean what they did; change arrays in place, or set the attribute again if this is intended"
                )
    notes.lists = {name: ListRecord(container) for name, container in containers.items()}


def _fields_of(value: Any) -> list[tuple[str, Any]]:
    if not dataclasses.is_dataclass(value):
        return []
    return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]


def follows_a_protocol(value: Any) -> bool:
    if is_tensor(value) or accessors_of(value) is not None:
        return True
    return any(not isinstance(item, NEVER_CHILDREN) for _, item in _fields_of(value)) or _has_array_leaves(value)


def describe_by_protocol(walker: Walker, value: Any, purpose: int) -> Description:
    if is_tensor(value):
        return _describe_tensor(walker, value, purpose)
    if accessors_of(value) is not None:
        return _describe_state(walker, value, purpose)
    if dataclasses.is_dataclass(value):
        settings = static_fields(value) if purpose == SAVE else set()
        if purpose == SAVE:
            warn_of_extra_attributes(value, walker.survey)
        return walker.edges(_fields_of(value), lambda name: name not in settings), (), ()
    is_number = is_nnx_variable(value) and type(raw_value(value)) in NUMBERS
    if is_number and (template := template_for_number(walker.partner())) is not None:
        return (), values_of(template, UNNAMED, purpose, functools.partial(set_raw_value, value)), ()
    children = (open_pytree(value) or [{}])[0]
    return walker.edges((str(key), child) for key, child in children.items()), (), ()


def _describe_state(walker: Walker, owner: Any, purpose: int) -> Description:
    state = walker.state_of(owner, purpose)
    if state is None:
        return (), (), ()
    if purpose == RESTORE and isinstance(state, ModuleState) and state.gets_none_of_its_weights:
        _refuse_to_resume(walker, owner, "no key of its state_dict is among those that were saved")
    if purpose == SAVE and isinstance(state, ModuleState):
        warn_of_unregistered(owner, unregistered_attributes(owner), walker.survey)
    edges, others = walker.edges(state.children.items()), state.stored_names
    return (
        [(*edge, others[edge[0]]) if edge[0] in others else edge for edge in edges] if others else edges,
        state.values,
        (),
    )


@remembered_by_type
def describer_of_type(kind: type) -> Describer | None:
    """None if only an instance can tell. The first base that fits decides."""
    if _keras.is_keras_object(kind):
        return _describe_keras_object
    if hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict"):
        return describe_by_protocol
    if is_flax_mapping(kind):
        return _describe_flax_mapping
    describers: tuple[tuple[Any, Describer], ...] = (
        (NEVER_CHILDREN, describe_nothing),
        (np.ndarray, describe_array),
        (BoxVariable, _describe_box_variable),
        (ResizableVariable, _describe_resizable),
        (Variable, describe_variable),
        (PartitionedVariable, _describe_partitioned),
        (StateTensor, describe_state_tensor),
        (Tree, _describe_state),
        (PerRank, _describe_per_rank),
        (PythonState, _describe_python_state),
        (SaveableObject, _describe_saveable),
        (Module, describe_module),
        (list, _describe_list),
        (tuple, describe_tuple),
        (dict, _describe_dict),
    )
    found = next((describer for base, describer in describers if issubclass(kind, base)), None)
    return _describe_nnx_object if found is None and is_nnx_class(kind) else found
