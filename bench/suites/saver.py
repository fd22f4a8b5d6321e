"""V1 files beside TensorFlow, and what the Saver costs on top of the bare engine."""

from functools import partial

import workloads
from libraries import TensorFlow, Tensorkeep
from model import OURS, Contender, Row, Setting, Trial, empty_folder


def our_v1_load(workload: str, setting: Setting) -> Trial:
    tk = Tensorkeep().tk
    path = tk.save(setting.folder / "model", workloads.arrays(workload, setting.scale), format="v1", durable=False)
    return Trial(lambda: tk.load(path))


def tensorflow_v1_save(workload: str, setting: Setting) -> Trial:
    library = TensorFlow()
    tensors = library.adopt(workloads.arrays(workload, setting.scale))
    path, names, data = str(setting.folder / "model"), list(tensors), list(tensors.values())
    return Trial(
        lambda: library.tf.raw_ops.Save(filename=path, tensor_names=names, data=data),
        after=lambda: empty_folder(setting.folder),
    )


def tensorflow_v1_load(workload: str, setting: Setting) -> Trial:
    tensorflow_v1_save(workload, setting).run()
    library, shapes = TensorFlow(), workloads.SHAPES[workload](setting.scale)
    return Trial(lambda: library.load(setting.folder, shapes))


def bare_save(workload: str, format: str, setting: Setting) -> Trial:
    tk, arrays = Tensorkeep().tk, workloads.arrays(workload, setting.scale)
    return Trial(
        lambda: tk.save(setting.folder / "model", arrays, format=format, durable=False),
        after=lambda: empty_folder(setting.folder),
    )


def saver_save(workload: str, setting: Setting) -> Trial:
    saver = Tensorkeep().tk.train.Saver(workloads.arrays(workload, setting.scale), durable=False)
    return Trial(lambda: saver.save(setting.folder / "model"), after=lambda: empty_folder(setting.folder))


def restore(workload: str, through_saver: bool, setting: Setting) -> Trial:
    tk, arrays = Tensorkeep().tk, workloads.arrays(workload, setting.scale)
    saver = tk.train.Saver(arrays, durable=False)
    path = saver.save(setting.folder / "model")
    return Trial(partial(saver.restore, path) if through_saver else partial(tk.load_into, path, arrays))


def saver_rows(workload: str) -> list[Row]:
    writer, reader = f"{OURS} (bare Writer)", f"{OURS} (bare Reader)"
    saves = [
        Contender(OURS, partial(saver_save, workload), True, False),
        Contender(writer, partial(bare_save, workload, "v2"), True, False),
    ]
    restores = [
        Contender(OURS, partial(restore, workload, True), True),
        Contender(reader, partial(restore, workload, False), True),
    ]
    return [
        Row(f"{workload}: unsynced save through the Saver", saves, {writer: 1 / 1.1}),
        Row(f"{workload}: warm restore in place through the Saver", restores, {reader: 1 / 1.1}),
    ]


ROWS = [
    Row(
        "bert: warm V1 load",
        [
            Contender(OURS, partial(our_v1_load, "bert"), True),
            Contender(TensorFlow.name, partial(tensorflow_v1_load, "bert"), True),
        ],
        {TensorFlow.name: 2},
    ),
    Row(
        "bert: unsynced V1 save",
        [
            Contender(OURS, partial(bare_save, "bert", "v1"), True, False),
            Contender(TensorFlow.name, partial(tensorflow_v1_save, "bert"), True, False),
        ],
    ),
    *saver_rows("bert"),
    *saver_rows("many"),
]
