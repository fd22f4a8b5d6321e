"""What a port tells its caller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tensorkeep._errors import MismatchError
from tensorkeep._types import StrPath


@dataclass(frozen=True)
class PortDifference:
    """A setting in which the module differs from the source, so that the right weights give other outputs."""

    layer: str
    """The layer of the source."""
    module_layer: str
    setting: str
    """Such as "epsilon", "stride", "padding" or "dilation"."""
    in_source: str
    in_module: str
    mend: str
    """A line of Python that makes the module agree, if it is called `module`. Empty if its code has to change."""

    def __str__(self) -> str:
        facts = f"{self.setting} is {self.in_source} in {self.layer!r} but {self.in_module} in {self.module_layer!r}"
        return f"{facts}: {self.mend}" if self.mend else facts


@dataclass(frozen=True)
class PortReport:
    """What `port` did. Print it to see all of that but the rules."""

    pairs: dict[str, str]
    """For each layer of the source, the layer of the module that it filled."""
    differences: tuple[PortDifference, ...]
    notes: tuple[str, ...]
    """What was assumed, and what could not be compared."""
    rules: str = field(repr=False)
    """The text of a rules file that repeats the port."""

    def save_rules(self, path: StrPath) -> None:
        """Writes `rules`. With them, `convert` makes the module's `state_dict` from the source, or the reverse."""
        Path(path).write_text(self.rules, encoding="utf-8", errors="surrogateescape")

    def __str__(self) -> str:
        lines = [f"Ported {len(self.pairs)} layers:", *(f"  {a!r} -> {b!r}" for a, b in self.pairs.items())]
        if self.differences:
            lines += ["Settings that differ:", *(f"  {difference}" for difference in self.differences)]
        return "\n".join([*lines, *self.notes])


def mismatch_of(source: str, doubts: Sequence[tuple[str, str, list[str]]]) -> MismatchError:
    """The error for doubts, each a layer, a clause about it and its candidates."""
    lines = [f"{source}: the module is unchanged, since these are in doubt:"]
    for layer, reason, candidates in doubts:
        lines.append(
            f"  {layer!r} {reason}" + (f"; candidates: {', '.join(map(repr, candidates))}" if candidates else "")
        )
    layer, _, candidates = next((doubt for doubt in doubts if doubt[2]), doubts[0])
    # To show one of several candidates would be to guess.
    partner = candidates[0] if len(candidates) == 1 else "..."
    lines.append(
        f"If the module differs from the source, mend it. Otherwise pair two layers with "
        f"pairs={{{layer!r}: {partner!r}}}, or leave one of either side out with pairs={{{layer!r}: None}}. "
        "The start of a name stands for all layers under it."
    )
    return MismatchError("\n".join(lines))
