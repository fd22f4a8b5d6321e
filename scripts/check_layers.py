"""Fails unless the code keeps to the layers and owners that docs/architecture.md describes."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# A folder of src/ includes only itself, the public headers and those before it.
LAYERS = ["platform", "core", "tensor", "storage", "codec", "engine", "formats", "folder", "group", "checkpoint"]
LAYERS += ["series", "saver", "objects", "tools", "mpi"]

# Codecs turn bytes into structs: they open no path and start no thread.
BARRED = {"codec": ("storage/", "core/parallel.h")}

# All that the command and the binding may include of src/.
FOR_FRONT_ENDS = (
    "core/",
    "platform/",
    "tensor/",
    "checkpoint/staged_read.h",
    "checkpoint/stepped_read.h",
    "group/group_round.h",
    "objects/background_save.h",
    "objects/live_objects.h",
    "objects/manager_core.h",
    "objects/object_tensors.h",
    "saver/device_memory.h",
    "saver/saveables.h",
    "storage/files.h",
    "storage/paths.h",
    "tools/common/",
    "tools/convert/rules.h",
    "tools/history/history_text.h",
    "tools/inspect/",
    "tools/port/port.h",
)

# The code outside formats/ that may know one format from another, and why.
FORMAT_EXCEPTIONS = {
    "src/checkpoint/merge.cc": "merging is an operation on V2 alone",
    "src/group/group_plan.h": "a group plans a V2 index",
    "src/group/group_writer.cc": "each rank writes one V2 data file",
    "src/saver/restore_ops.cc": "TensorFlow's restore operations are each for one format",
    "src/tools/convert/shared_zeros.cc": "only a V2 index can point many entries at the same bytes",
}
MOST_FORMAT_EXCEPTIONS = 6

KNOWS_A_FORMAT = re.compile(r'(?:[=!]=|case) Format::k|Format::k\w+ [=!]=|#include "formats/(?!table\.h)')
LISTS_A_FOLDER = re.compile(r"(?:storage\w*(?:\(\))?|files_)(?:\.|->)list\(|directory_iterator")
SYSTEM_HEADER = re.compile(r"(?:sys|linux|mach)/.*|(?:dirent|dlfcn|fcntl|fnmatch|poll|pthread|sched|signal|unistd)\.h")


def may_include(file: str, name: str) -> bool:
    folder = name.partition("/")[0]
    if folder == "tensorkeep":
        return True
    if not file.startswith("src/"):
        return not file.startswith("include/") and (folder not in LAYERS or name.startswith(FOR_FRONT_ENDS))
    layer = file.split("/")[1]
    return folder in LAYERS[: LAYERS.index(layer) + 1] and not name.startswith(BARRED.get(layer, ()))


def faults_of(file: str, text: str) -> Iterator[str]:
    for bracket, name in re.findall(r'^#include ([<"])(.+)[>"]', text, re.MULTILINE):
        if bracket == '"':
            allowed = may_include(file, name)
        elif file.startswith("include/"):
            # Only C++'s own headers have neither a folder nor an ending.
            allowed = name.replace("_", "").isalpha() or name in ("stddef.h", "stdint.h")
        else:
            allowed = file.startswith(("src/platform/", "src/storage/local/")) or not SYSTEM_HEADER.fullmatch(name)
        if not allowed:
            yield f"may not include {name}"
    knows_a_format = not file.startswith("src/formats/") and KNOWS_A_FORMAT.search(text)
    if knows_a_format and file not in FORMAT_EXCEPTIONS:
        yield f"must ask the format's driver instead of {knows_a_format[0]}..."
    if not knows_a_format and file in FORMAT_EXCEPTIONS:
        yield "needs no exception any more"
    # A Storage that wraps another passes its listings on.
    lists = [line for line in text.splitlines() if LISTS_A_FOLDER.search(line) and "override" not in line]
    if lists and not file.startswith(("src/folder/", "src/storage/")):
        yield "must leave listing to folder/"


def faults() -> Iterator[str]:
    if len(FORMAT_EXCEPTIONS) > MOST_FORMAT_EXCEPTIONS:
        yield f"more than {MOST_FORMAT_EXCEPTIONS} files are excused from asking a driver"
    for folder in ("include", "src", "cli", "c_api", "python/src"):
        for path in sorted((ROOT / folder).rglob("*")):
            if path.suffix in (".h", ".cc"):
                file = str(path.relative_to(ROOT))
                yield from (f"{file}: {fault}" for fault in faults_of(file, path.read_text()))


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
