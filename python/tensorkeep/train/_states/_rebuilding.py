"""Makes a nest again from its layout, with a template for what the layout cannot say."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from tensorkeep._errors import Error, MismatchError, warn
from tensorkeep.train._kinds import PRIMITIVES, SEQUENCES
from tensorkeep.train._states._forms import FORMS, Form, NoTemplateError, form_of
from tensorkeep.train._states._scalars import decode_scalar, imported_class
from tensorkeep.train._states._state_json import (
    COLLECTIONS,
    MALFORMED,
    MAPPINGS,
    Layout,
    Path,
    edge_names,
    is_leaf_tensor,
    malformed,
)

Maker = Callable[[], Any]


def holds_tensors(value: Any) -> bool:
    return is_leaf_tensor(value) or any(map(holds_tensors, _parts_of(value)[1].values()))


def _parts_of(template: Any) -> tuple[Form | None, dict[Any, Any]]:
    """Its form, and its children by key or position."""
    if type(template) in PRIMITIVES or is_leaf_tensor(template):
        return None, {}
    form = form_of(template)
    parts = template if form is None else form.parts(template)
    return form, dict(enumerate(parts)) if isinstance(parts, SEQUENCES) else parts if isinstance(parts, dict) else {}


class Rebuilder:
    """Walks a layout beside a template, before any tensor is read, and returns a function that makes the nest.

    The stored nest decides the structure, and the template lends its classes. With `keeps_template`, it also has a say:
    what only the template has stays, and is listed in `only_in_template`, and a conflict raises MismatchError.

    `tensor` is given the number of each stored tensor and what the template has in its place, or None.
    """

    def __init__(self, tensor: Callable[[int, Any], Maker], keeps_template: bool = False) -> None:
        self._tensor = tensor
        self._keeps_template = keeps_template
        self._makes_instances = True
        self.only_in_template: list[Path] = []

    @staticmethod
    def skeleton(layout: Layout) -> Any:
        """The nest in built-in containers, with None for each tensor. Raises CorruptError if it is malformed."""
        rebuilder = Rebuilder(lambda number, _: (layout.tensors[number], lambda: None)[1])
        rebuilder._makes_instances = False
        try:
            return rebuilder._plan(layout.tree, None, ())()
        except Error:
            raise
        except MALFORMED as error:
            raise malformed(error) from None

    def plan(self, layout: Layout, template: Any) -> Maker:
        """Raises CorruptError if the layout is malformed."""
        self.skeleton(layout)
        return self._plan(layout.tree, template, ())

    def _plan(self, tree: Any, template: Any, path: Path) -> Maker:
        ((tag, content),) = (
            tree.items() if isinstance(tree, dict) else [("list" if isinstance(tree, list) else "", tree)]
        )
        if tag == "tensor":
            if not is_leaf_tensor(template):
                self._require_no_tensors(template, "one array", path)
            return self._tensor(content, template if is_leaf_tensor(template) else None)
        if tag not in ("list", "deque", "instance", *MAPPINGS, *COLLECTIONS):
            # A counter may start as a Python number and become an array, or the other way round.
            if not (is_leaf_tensor(template) and not getattr(template, "shape", ())):
                self._require_no_tensors(template, "a plain value", path)
            # An enum that is defined in a function can be found only through the template, which a skeleton lacks.
            if tag == "enum" and not self._makes_instances:
                return lambda: tuple(content)
            value = decode_scalar(tag, content, template) if tag else content
            return lambda: value
        if is_leaf_tensor(template):
            self._require_no_tensors(template, "a container", path)
        return self._plan_container(tag, content, template, path)

    def _plan_container(self, tag: str, content: Any, template: Any, path: Path) -> Maker:
        form, parts = _parts_of(template)
        reference, details, attributes, stored_form = "", None, None, None
        if tag == "instance":
            name, reference, inner, *rest = content
            stored_form, reference = FORMS[name], str(reference)
            details = self._plan(rest[0], None, (*path, "#")) if rest else None
            if len(rest) > 1:
                attributes = self._plan(rest[1], form and form.attributes(template), (*path, "#"))
            ((tag, content),) = inner.items() if isinstance(inner, dict) else [("list", inner)]
        kind = MAPPINGS.get(tag) or COLLECTIONS.get(tag) or {"list": list, "deque": collections.deque}[tag]
        items, limit = content if tag == "deque" else (content, None)
        pairs = [(self._plan(key, None, path)(), item) for key, item in items] if tag in MAPPINGS else enumerate(items)
        stored = dict(pairs)

        # A Tree's template keeps its own class wherever the keys fit, so that a dict can be restored as a dataclass.
        adopts = form is not None and (form is stored_form or (self._keeps_template and tag in MAPPINGS))
        if form is not None and adopts and form.has_fixed_keys and not stored.keys() <= parts.keys():
            adopts = self._keeps_template
            stored = {key: item for key, item in stored.items() if key in parts or not adopts}
        makers = {
            key: self._plan(item, parts.get(key), (*path, name))
            for name, (key, item) in zip(edge_names(stored), stored.items(), strict=True)
        }
        extra = {key: item for key, item in parts.items() if key not in stored}
        if self._keeps_template and extra and (tag in MAPPINGS or holds_tensors(extra)):
            optional = form.optional_keys(template) if form is not None else set()
            self.only_in_template += [(*path, str(key)) for key in extra if key not in optional]
        elif not (form is not None and adopts and form.has_fixed_keys):
            extra = {}

        def make() -> Any:
            made = {key: maker() for key, maker in makers.items()} | extra
            built = kind(made) if tag in MAPPINGS else kind(made.values(), *([limit] if tag == "deque" else []))
            if form is not None and adopts and not (form is stored_form and form.stores_attributes):
                return form.make_like(template, built)
            if stored_form is None or not self._makes_instances:
                return built
            found = type(template) if adopts else imported_class(reference)
            return _instance(stored_form, found, built, details() if details else None, reference, path)

        return make if attributes is None else lambda: _with_attributes(make(), attributes())

    def _require_no_tensors(self, template: Any, stored: str, path: Path) -> None:
        if self._keeps_template and holds_tensors(template):
            raise MismatchError(
                f"it stores {stored} at {'/'.join(path)!r}, where the template has a {type(template).__name__}"
            )


def _with_attributes(instance: Any, attributes: Any) -> Any:
    """A built-in dict that stands for the instance takes them as items."""
    (instance if isinstance(instance, dict) else vars(instance)).update(attributes)
    return instance


def _instance(form: Form, kind: type | None, parts: Any, details: Any, reference: str, path: Path) -> Any:
    try:
        return form.make(kind, parts, details)
    except (NoTemplateError, *MALFORMED):
        warn(
            f"the {reference.partition(':')[2]} at {'/'.join(path)!r} comes back as a {type(parts).__name__}, because "
            "it can be made only from a template that has one in that place"
        )
        return parts
