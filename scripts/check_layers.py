"""Fails unless every include points at the same layer or an earlier one, and public headers stand on their own."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ["tensorkeep", "core", "tensor", "storage", "codec", "engine", "formats", "folder", "group", "checkpoint"]
LAYERS += ["series", "saver", "objects", "tools", "mpi", "cli"]
FOLDERS = {"tensorkeep": "include/tensorkeep", "cli": "cli"}

# Formats turn bytes into structs: they open no path and start no thread.
BARRED = {"codec": ("storage/", "core/parallel.h")}


def faults(layer: str) -> Iterator[str]:
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for path in sorted((ROOT / FOLDERS.get(layer, f"src/{layer}")).rglob("*")):
        if path.suffix not in (".h", ".cc"):
            continue
        for bracket, name in re.findall(r'^#include ([<"])(.+)[>"]', path.read_text(), re.MULTILINE):
            if bracket == '"':
                wrong = name.partition("/")[0] not in allowed or name.startswith(BARRED.get(layer, ()))
            else:
                # Only the standard library's headers have neither a folder nor an ending.
                wrong = layer == "tensorkeep" and not name.replace("_", "").isalpha()
            if wrong:
                yield f"{path.relative_to(ROOT)}: may not include {name}"


if __name__ == "__main__":
    found = [fault for layer in LAYERS for fault in faults(layer)]
    sys.exit("\n".join(found) or None)
