"""The kinds of container that are not built in: how each is taken apart, and how one is made from its parts.

None is made by calling a class that a file names. The class must already be imported and of the same kind, and the
instance is put together without running its code; the few classes of Flax that are called are named here.
"""

from __future__ import annotations

import argparse
import collections
import copy
import dataclasses
import functools
import sys
import types
from collections.abc import Mapping
from typing import Any

from tensorkeep._arrays._adapters import is_nnx_variable, is_of, raw_value, remembered_by_type
from tensorkeep.train._kinds import is_dataclass_instance

_BUILT_IN = (collections.Counter, collections.OrderedDict, dict, list, tuple, set, frozenset)
_FACTORIES = {kind.__name__: kind for kind in (bool, dict, float, int, list, set, str, tuple)}
_FLAX_MAPPINGS = (("flax.core", "FrozenDict"), ("flax.nnx", "State"))
# The details of a dict that has set `self.__dict__ = self`.
_ITEMS_ARE_ATTRIBUTES = "items"


class NoTemplateError(Exception):
    """The container can be made only from one like it."""


def open_pytree(value: Any) -> tuple[dict[Any, Any], Any] | None:
    """The children and the treedef of a container that JAX knows, one level deep."""
    jax = sys.modules.get("jax")
    if jax is None or value is None:
        return None
    met_root: list[bool] = []
    # Only the first question is about the container itself, whatever its children are.
    children, treedef = jax.tree_util.tree_flatten_with_path(
        value,
        is_leaf=lambda _: bool(met_root) or bool(met_root.append(True)),  # type: ignore[func-returns-value]
    )
    if children and not children[0][0]:
        return None
    return {_key_of(path[0]): child for path, child in children}, treedef


def _key_of(entry: Any) -> Any:
    return next((getattr(entry, name) for name in ("key", "name", "idx") if hasattr(entry, name)), entry)


@remembered_by_type
def is_flax_mapping(kind: type) -> bool:
    return any(is_of(kind, *base) for base in _FLAX_MAPPINGS)


class Form:
    """`parts` gives a built-in container, and `make` takes one with the same keys."""

    name: str
    has_fixed_keys = True
    stores_attributes = False
    """Whether its details may be state, so that they must be stored and no template can stand in for them."""

    def fits(self, value: Any) -> bool:
        raise NotImplementedError

    def parts(self, value: Any) -> Any:
        raise NotImplementedError

    def optional_keys(self, value: Any) -> set[Any]:
        """The parts that are settings and not state, so that a template may supply those that cannot be stored."""
        return set()

    def details(self, value: Any) -> Any:
        """What else `make` needs if it has no template."""
        return None

    def attributes(self, value: Any) -> dict[str, Any]:
        """What it holds besides its parts and details. They are set on the instance once that is made."""
        return {}

    def make_like(self, template: Any, parts: Any) -> Any:
        return self.make(type(template), parts, self.details(template))

    def make(self, kind: type | None, parts: Any, details: Any) -> Any:
        raise NoTemplateError


class _NamedTuple(Form):
    name = "namedtuple"

    def fits(self, value: Any) -> bool:
        return isinstance(value, tuple) and hasattr(value, "_fields")

    def parts(self, value: Any) -> Any:
        return dict(zip(value._fields, value, strict=True))

    def details(self, value: Any) -> Any:
        return type(value).__name__

    def make(self, kind: type | None, parts: Any, details: Any) -> Any:
        if kind is None or not issubclass(kind, tuple) or set(getattr(kind, "_fields", [None])) != set(parts):
            return collections.namedtuple(details, parts, rename=True)(*parts.values())
        return tuple.__new__(kind, [parts[field] for field in kind._fields])  # type: ignore[attr-defined]


class _Dataclass(Form):
    name = "dataclass"

    def fits(self, value: Any) -> bool:
        return is_dataclass_instance(value)

    def parts(self, value: Any) -> Any:
        return {
            field.name: getattr(value, field.name) for field in dataclasses.fields(value) if hasattr(value, field.name)
        }

    def optional_keys(self, value: Any) -> set[Any]:
        return static_fields(value)

    def attributes(self, value: Any) -> dict[str, Any]:
        # JAX itself drops those of a pytree at each step, so they are not state.
        return {} if open_pytree(value) is not None else extra_attributes(value)

    def make_like(self, template: Any, parts: Any) -> Any:
        return _with_fields(copy.copy(template), parts)

    def make(self, kind: type | None, parts: Any, details: Any) -> Any:
        if kind is None or not dataclasses.is_dataclass(kind):
            raise NoTemplateError
        if {field.name for field in dataclasses.fields(kind)} != set(parts):
            raise NoTemplateError
        return _with_fields(object.__new__(kind), parts)


def extra_attributes(container: Any) -> dict[str, Any]:
    """What an instance holds besides its fields or items, except what it would compute again."""
    fields = {field.name for field in dataclasses.fields(container)} if dataclasses.is_dataclass(container) else set()
    return {
        name: value
        for name, value in getattr(container, "__dict__", {}).items()
        if name not in fields
        and not name.startswith("__")
        and value is not container
        and not isinstance(getattr(type(container), name, None), functools.cached_property)
    }


def static_fields(value: Any) -> set[Any]:
    """The fields of a dataclass that JAX treats as part of its type."""
    opened = open_pytree(value)
    names = {field.name for field in dataclasses.fields(value)}
    return names - opened[0].keys() if opened is not None and opened[0].keys() <= names else set()


def _with_fields(instance: Any, fields: dict[str, Any]) -> Any:
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


class _Namespace(Form):
    name = "namespace"
    has_fixed_keys = False

    def fits(self, value: Any) -> bool:
        return type(value) in (argparse.Namespace, types.SimpleNamespace)

    def parts(self, value: Any) -> Any:
        return dict(vars(value))

    def make(self, kind: type | None, parts: Any, details: Any) -> Any:
        return argparse.Namespace(**parts) if kind is argparse.Namespace else types.SimpleNamespace(**parts)


class _FlaxMapping(Form):
    name = "mapping"
    has_fixed_keys = False

    def fits(self, value: Any) -> bool:
        return is_flax_mapping(type(value))

    def parts(self, value: Any) -> Any:
        return dict(value.raw_mapping) if hasattr(type(value), "raw_mapping") else dict(value.unfreeze())

    def make(self, kind: type | None, parts: Any, details: Any) -> Any:
        if kind is None or not is_flax_mapping(kind):
            raise NoTemplateError
        return kind(parts)


class _NnxVariable(Form):
    name = "variable"

    def fits(self, value: Any) -> bool:
        return is_nnx_variable(value)

    def parts(self, value: Any) -> Any:
        return {"value": raw_value(value)}

    def details(self, value: Any) -> Any:
        return dict(value.get_metadata())

    def make_like(self, template: Any, parts: Any) -> Any:
        return _PYTREE.make_like(template, parts)

    def make(self, kind: type | None, parts: Any, details: Any) -> Any:
        if kind is None or details is None or not is_of(kind, "flax.nnx", "Variable"):
            raise NoTemplateError
        return kind.from_metadata(parts["value"], details)  # type: ignore[attr-defined]


class _DefaultDict(Form):
    name = "defaultdict"
    has_fixed_keys = False

    def fits(self, value: Any) -> bool:
        return type(value) is collections.defaultdict

    def parts(self, value: Any) -> Any:
        return dict(value)

    def details(self, value: Any) -> Any:
        return next((name for name, kind in _FACTORIES.items() if kind is value.default_factory), None)

    def make_like(self, template: Any, parts: Any) -> Any:
        return collections.defaultdict(template.default_factory, parts)

    def make(self, kind: type | None, parts: Any, details: Any) -> Any:
        if details is None:
            raise NoTemplateError
        return collections.defaultdict(_FACTORIES[details], parts)


class _Subclass(Form):
    """Of a built-in container. Its attributes, if it has any, are its details."""

    name = "subclass"
    stores_attributes = True
    has_fixed_keys = False

    def fits(self, value: Any) -> bool:
        return isinstance(value, _BUILT_IN)

    def parts(self, value: Any) -> Any:
        return next(base for base in _BUILT_IN if isinstance(value, base))(value)

    def details(self, value: Any) -> Any:
        attributes = getattr(value, "__dict__", {})
        return _ITEMS_ARE_ATTRIBUTES if attributes is value else dict(attributes)

    def make(self, kind: Any, parts: Any, details: Any) -> Any:
        base: Any = type(parts)
        if kind is None or details is None or not issubclass(kind, base):
            raise NoTemplateError
        if base in (tuple, frozenset):
            made = base.__new__(kind, parts)
        else:
            made = base.__new__(kind)
            for key, item in parts.items() if isinstance(parts, Mapping) else ():
                base.__setitem__(made, key, item)
            if base in (list, set):
                base.__init__(made, parts)
        if details == _ITEMS_ARE_ATTRIBUTES:
            object.__setattr__(made, "__dict__", made)
        elif details:
            vars(made).update(details)
        return made


class _Pytree(Form):
    name = "pytree"

    def fits(self, value: Any) -> bool:
        return open_pytree(value) is not None

    def parts(self, value: Any) -> Any:
        return (open_pytree(value) or [{}])[0]

    def make_like(self, template: Any, parts: Any) -> Any:
        opened = open_pytree(template)
        assert opened is not None
        return opened[1].unflatten([parts[key] for key in opened[0]])


_PYTREE = _Pytree()
FORMS: dict[str, Form] = {
    form.name: form
    for form in (_NamedTuple(), _NnxVariable(), _FlaxMapping(), _Dataclass(), _Namespace(), _DefaultDict(), _Subclass())
} | {_PYTREE.name: _PYTREE}


def form_of(value: Any) -> Form | None:
    """None for a built-in container, and for whatever is no container."""
    # PyTorch hangs version numbers on the OrderedDict that `state_dict` returns.
    if value is None or (type(value) in _BUILT_IN and not getattr(value, "__dict__", None)):
        return None
    return next((form for form in FORMS.values() if form.fits(value)), None)
