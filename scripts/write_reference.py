"""Writes docs/api.md from the docstrings of the Python package, which must be importable.

With --check it writes nothing, and fails if the page is out of date or a public name has no docstring.
"""

import ast
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorkeep

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "api.md"
HEAD = """\
# Python reference

Every public name, with the text that `help()` shows. [Saving and loading](python.md) and [Training](training.md) are
the guides. `scripts/write_reference.py` makes this page from the docstrings, so edit those.
"""
UNDOCUMENTED = "**No docstring.**"
# Users get these from other calls, so their constructors are not shown.
ONLY_RETURNED = {"tk.Reader"} | {
    f"tk.train.{name}" for name in ("CheckpointReader", "ObjectGraph", "ObjectNode", "RestoreStatus", "SaverOps")
}
Definition = ast.FunctionDef | ast.ClassDef


def definition_of(thing: Any) -> Definition:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def call_of(name: str, function: ast.FunctionDef, is_method: bool) -> str:
    """The parameters and their defaults. The types are left to the package's annotations."""
    arguments = function.args
    if is_method and "staticmethod" not in map(ast.unparse, function.decorator_list):
        (arguments.posonlyargs or arguments.args).pop(0)
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{name}({ast.unparse(arguments)})"


def markdown(docstring: str | None) -> str:
    """Turns the sections `Args:`, `Returns:` and `Raises:` into Markdown, and an indented paragraph into code."""
    paragraphs = []
    for paragraph in (docstring or UNDOCUMENTED).split("\n\n"):
        title, _, rest = paragraph.partition("\n")
        if title in ("Args:", "Raises:", "Attributes:"):
            items = re.findall(r"^    (\S.*?): (.*(?:\n {8}.*)*)", rest, re.MULTILINE)
            lead = "**Raises** " if title == "Raises:" else ""
            paragraph = "\n".join(f"- {lead}`{name}`: {' '.join(text.split())}" for name, text in items)
        elif title == "Returns:":
            paragraph = f"**Returns:** {' '.join(rest.split())}"
        elif paragraph.startswith("    "):
            paragraph = f"```python notest\n{textwrap.dedent(paragraph)}\n```"
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def item(label: str, docstring: str | None) -> str:
    return f"- **`{label}`**" + (f": {textwrap.indent(markdown(docstring), '  ').lstrip()}" if docstring else "")


def members(kind: ast.ClassDef) -> Iterator[str]:
    """The fields, properties and methods. A field's name and type may say enough, but a method needs a docstring."""
    for node, following in itertools.pairwise([*kind.body, None]):
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            docstring = inspect.cleandoc(following.value.value) if is_text else None
            yield item(f"{node.target.id}: {ast.unparse(node.annotation)}", docstring)
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            decorators = " ".join(map(ast.unparse, node.decorator_list))
            if "property" in decorators:
                yield item(f"{node.name}: {ast.unparse(node.returns)}", ast.get_docstring(node))
            elif not re.search("overload|setter", decorators):
                yield item(call_of(node.name, node, is_method=True), ast.get_docstring(node) or UNDOCUMENTED)


def title_of(name: str, node: Definition) -> str:
    return f"class {name}" if isinstance(node, ast.ClassDef) else name


def entry(name: str, node: Definition) -> str:
    parts = [f"### {title_of(name, node)}"]
    constructors = [one for one in node.body if isinstance(one, ast.FunctionDef) and one.name == "__init__"]
    if name not in ONLY_RETURNED:
        for function in [node] if isinstance(node, ast.FunctionDef) else constructors:
            call = textwrap.fill(call_of(name, function, is_method=function is not node), 116, subsequent_indent="    ")
            parts.append(f"```python notest\n{call}\n```")
    bases = [ast.unparse(base).partition("[")[0] for base in getattr(node, "bases", ())]
    if bases := [f"`{base}`" for base in bases if not base.startswith("_") and base != "HostVariable"]:
        parts.append(f"Derives from {', '.join(bases)}.")
    parts.append(markdown(ast.get_docstring(node)))
    if isinstance(node, ast.ClassDef):
        parts += [markdown(ast.get_docstring(one)) for one in constructors if ast.get_docstring(one)]
        parts.append("\n".join(members(node)))
    return "\n\n".join(filter(None, parts))


def section(module: str, prefix: str, definitions: dict[str, Definition]) -> str:
    names = sorted(definitions, key=lambda name: (name[0].isupper(), name))
    anchors = [title_of(prefix + name, definitions[name]).replace(".", "").replace(" ", "-").lower() for name in names]
    index = ", ".join(f"[`{name}`](#{anchor})" for name, anchor in zip(names, anchors, strict=True))
    return "\n\n".join([f"## {module}", index, *(entry(prefix + name, definitions[name]) for name in names)])


def public_definitions(module: Any) -> dict[str, Definition]:
    things = {name: getattr(module, name) for name in module.__all__}
    return {name: definition_of(thing) for name, thing in things.items() if not inspect.ismodule(thing)}


def page() -> str:
    # Read and not imported, since that would need Lightning.
    plugin = ast.parse((Path(tensorkeep.__file__).parent / "lightning.py").read_text()).body
    lightning = {node.name: node for node in plugin if isinstance(node, Definition) and not node.name.startswith("_")}
    sections = [
        section("tensorkeep", "tk.", public_definitions(tensorkeep)),
        section("tensorkeep.train", "tk.train.", public_definitions(tensorkeep.train)),
        section("tensorkeep.lightning", "", lightning),
    ]
    return "\n".join([HEAD, "\n\n".join(sections), ""])


if __name__ == "__main__":
    text = page()
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(text)
    elif text != PAGE.read_text():
        sys.exit("docs/api.md is out of date; run: PYTHONPATH=python python scripts/write_reference.py")
    if UNDOCUMENTED in text:
        sys.exit(f"A public function, class or method has no docstring; look for {UNDOCUMENTED} in docs/api.md")
