"""Saving and loading whole checkpoints, mapped loads, and listing as a whole process."""

import os
import subprocess
import sys
import time
from functools import partial

import probes
import workloads
from libraries import (
    LIBRARIES,
    Library,
    Orbax,
    SafetensorsNumpy,
    SafetensorsTorch,
    TensorFlow,
    Tensorkeep,
    TorchDistributed,
)
from model import OURS, PROBE, PROGRAMS, ROOT, Contender, Reported, Row, Setting, Trial, empty_folder, evict


def stored(kind: type[Library], workload: str, setting: Setting) -> Library:
    """The library, after it has saved the workload in the setting's folder."""
    library = kind()
    library.save(setting.folder, library.adopt(workloads.arrays(workload, setting.scale)), synced=False)
    return library


def load_trial(kind: type[Library], workload: str, cold: bool, setting: Setting) -> Trial:
    library = stored(kind, workload, setting)
    shapes = workloads.SHAPES[workload](setting.scale)
    return Trial(lambda: library.load(setting.folder, shapes), before=partial(evict, setting.folder) if cold else None)


def first_load_trial(kind: type[Library], setting: Setting) -> Trial:
    stored(kind, "bert", setting)
    call = [sys.executable, ROOT / "bench" / "first_load.py", kind.name, setting.folder, str(setting.scale)]

    def run() -> Reported:
        seconds, peak = subprocess.run(call, capture_output=True, check=True).stdout.split()
        return Reported(float(seconds), int(peak))

    return Trial(run)


def save_trial(kind: type[Library], workload: str, synced: bool, setting: Setting) -> Trial:
    library = kind()
    tensors = library.adopt(workloads.arrays(workload, setting.scale))
    return Trial(lambda: library.save(setting.folder, tensors, synced), after=lambda: empty_folder(setting.folder))


def race(
    title: str, contenders: list[Contender], probe: Contender | None, targets: dict[str, float], lead: float
) -> Row:
    """A row in which we should reach 85% of the probe, and `lead` times the speed of each peer not in `targets`."""
    targets = {peer.name: lead for peer in contenders[1:]} | {PROBE: 0.85} | targets
    return Row(title, [contenders[0], *filter(None, [probe]), *contenders[1:]], targets)


def load_row(workload: str, cold: bool, targets: dict[str, float], lead: float = 1) -> Row:
    def probe(setting: Setting) -> Trial:
        return probes.read_trial(setting, workloads.size_of(workload, setting.scale), cold)

    return race(
        f"{workload}: {'cold' if cold else 'warm'} load",
        [Contender(kind.name, partial(load_trial, kind, workload, cold), kind.checksums) for kind in LIBRARIES],
        None if workload == "many" else Contender(PROBE, probe, True),
        targets,
        lead,
    )


def save_row(workload: str, synced: bool, targets: dict[str, float], lead: float = 1) -> Row:
    def probe(setting: Setting) -> Trial:
        return probes.write_trial(setting, workloads.size_of(workload, setting.scale), synced)

    kinds = [kind for kind in LIBRARIES if synced or kind.can_skip_syncs]
    return race(
        f"{workload}: {'synced' if synced else 'unsynced'} save",
        [Contender(kind.name, partial(save_trial, kind, workload, synced), kind.checksums, synced) for kind in kinds],
        None if workload == "many" else Contender(PROBE, probe, True, synced),
        targets,
        lead,
    )


def our_eighth(setting: Setting) -> Trial:
    tk = stored(Tensorkeep, "table", setting).tk
    rows = workloads.table_shapes(setting.scale)["table"][0] // 8
    return Trial(lambda: tk.open(setting.folder / "model").read("table", slice(3 * rows, 4 * rows)))


def tensorflow_eighth(setting: Setting) -> Trial:
    library = stored(TensorFlow, "table", setting)
    shapes = workloads.table_shapes(setting.scale)
    total, width = shapes["table"]
    return Trial(lambda: library.load(setting.folder, shapes, f"{total} {width} {3 * (total // 8)},{total // 8}:-"))


def our_mapped(setting: Setting) -> Trial:
    tk = stored(Tensorkeep, "bert", setting).tk
    return Trial(lambda: tk.load(setting.folder / "model", mmap=True))


def safetensors_mapped(setting: Setting) -> Trial:
    module = stored(SafetensorsTorch, "bert", setting).module

    def load_and_touch() -> object:
        tensors = module.load_file(setting.folder / "model.safetensors")
        return tensors, [tensor.sum() for tensor in tensors.values()]

    return Trial(load_and_touch)


def listing_trial(program: list[str], setting: Setting) -> Trial:
    stored(Tensorkeep, "bert", setting)
    call = [*program, str(setting.folder / "model")]
    # A child of this large process would count its pages too, so `time` starts the one whose memory is measured.
    timed = subprocess.run(["/usr/bin/time", "-f", "%M", *call], capture_output=True, check=True)
    peak = 1024 * int(timed.stderr.split()[-1])

    def run() -> Reported:
        start = time.perf_counter()
        subprocess.run(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        return Reported(time.perf_counter() - start, peak)

    return Trial(run)


def listing_row(title: str, program: list[str], lead: float) -> Row:
    peer = [sys.executable, "-c", "import sys, tensorflow as tf; print(tf.train.list_variables(sys.argv[1]))"]
    contenders = [
        Contender(OURS, partial(listing_trial, program)),
        Contender(TensorFlow.name, partial(listing_trial, peer)),
    ]
    return Row(title, contenders, {TensorFlow.name: lead})


# What the script that pip installs does.
PIP_COMMAND = [sys.executable, "-c", "import sys; from tensorkeep.__main__ import main; sys.exit(main())"]

ROWS = [
    race(
        "bert: first load in a fresh process",
        [
            Contender(kind.name, partial(first_load_trial, kind), kind.checksums)
            for kind in (Tensorkeep, TensorFlow, SafetensorsNumpy, SafetensorsTorch)
        ],
        probe=None,
        targets={},
        lead=1,
    ),
    load_row("bert", False, {TensorFlow.name: 3, SafetensorsNumpy.name: 3}),
    load_row("bert", True, {}),
    save_row("bert", False, {TensorFlow.name: 2.5, SafetensorsNumpy.name: 1.3, SafetensorsTorch.name: 1.3}),
    save_row("bert", True, {TorchDistributed.name: 1.5, Orbax.name: 2}),
    load_row("table", False, {TensorFlow.name: 5}),
    load_row("table", True, {}),
    save_row("table", False, {}),
    save_row("table", True, {}),
    Row(
        "table: an eighth of its rows",
        [Contender(OURS, our_eighth, True), Contender(TensorFlow.name, tensorflow_eighth, True)],
        {TensorFlow.name: 30},
    ),
    load_row("many", False, {}, lead=3),
    save_row("many", False, {}, lead=3),
    Row(
        "bert: mapped load, every byte touched",
        [
            Contender(OURS, our_mapped, True),
            Contender(
                PROBE, lambda setting: probes.mapped_trial(setting, workloads.size_of("bert", setting.scale)), True
            ),
            Contender(SafetensorsTorch.name, safetensors_mapped, False),
        ],
        {PROBE: 0.85},
    ),
    listing_row("bert: `ls` as a process, native", [os.fspath(PROGRAMS / "tensorkeep"), "ls"], 200),
    listing_row("bert: `ls` as a process, through pip", [*PIP_COMMAND, "ls"], 50),
]
