"""Object checkpoints of many small variables, and how long a background save makes training wait."""

import math
import timeit
from functools import partial

import numpy as np

import workloads
from libraries import Orbax, TensorFlow, Tensorkeep, TorchDistributed
from model import OURS, Contender, Reported, Row, Setting, Trial, empty_folder

PLAIN_COPY = "plain copy"
TENSORFLOW_BLOCKING = "TensorFlow blocking"


def small_variables(train, make_module, make_variable, count: int, setting: Setting):
    """A checkpoint of `count` variables of 64 bytes, ten to a module."""
    layers = [make_module() for _ in range(math.ceil(count * setting.scale / 10))]
    for layer in layers:
        for index in range(10):
            setattr(layer, f"weight_{index}", make_variable(np.ones(16, np.float32)))
    return train.Checkpoint(layers=layers)


def objects_trial(checkpoint, call: str, setting: Setting, **options) -> Trial:
    prefix = str(setting.folder / "model")
    if call == "write":
        return Trial(lambda: checkpoint.write(prefix, **options), after=lambda: empty_folder(setting.folder))
    checkpoint.write(prefix, **options)
    return Trial(lambda: checkpoint.read(prefix))


def our_objects(call: str, count: int, setting: Setting) -> Trial:
    train = Tensorkeep().tk.train
    return objects_trial(
        small_variables(train, train.Module, train.Variable, count, setting), call, setting, durable=False
    )


def tensorflow_objects(call: str, count: int, setting: Setting) -> Trial:
    tf = TensorFlow().tf
    return objects_trial(small_variables(tf.train, tf.Module, tf.Variable, count, setting), call, setting)


def objects_rows(call: str) -> list[Row]:
    synced = False if call == "write" else None
    return [
        Row(
            f"objects: `{call}` of 10,000 variables",
            [
                Contender(OURS, partial(our_objects, call, 10_000), True, synced),
                Contender(TensorFlow.name, partial(tensorflow_objects, call, 10_000), True, synced),
            ],
            {TensorFlow.name: 20},
        ),
        # Linear growth would be a tenth of the speed; caches that the larger graph outgrows are allowed for.
        Row(
            f"objects: `{call}` of 100,000 variables",
            [
                Contender(OURS, partial(our_objects, call, 100_000), True, synced),
                Contender(f"{OURS} (10,000)", partial(our_objects, call, 10_000), True, synced),
            ],
            {f"{OURS} (10,000)": 1 / 15},
        ),
    ]


def stall_trial(start, wait, setting: Setting) -> Trial:
    """Times `start` alone, after a first save has set up whatever later ones reuse."""

    def finish() -> None:
        wait()
        empty_folder(setting.folder)

    start()
    finish()
    return Trial(start, after=finish)


def our_stall(setting: Setting) -> Trial:
    checkpoint = Tensorkeep().tk.train.Checkpoint(model=workloads.arrays("bert", setting.scale))
    return stall_trial(lambda: checkpoint.write(setting.folder / "model", asynchronous=True), checkpoint.wait, setting)


def plain_copy(setting: Setting) -> Trial:
    pairs = [(array.copy(), array) for array in workloads.arrays("bert", setting.scale).values()]
    return Trial(lambda: [np.copyto(*pair) for pair in pairs])


def tensorflow_stall(asynchronous: bool, setting: Setting, with_deferred_copy: bool = False) -> Trial:
    tf = TensorFlow().tf
    arrays = workloads.arrays("bert", setting.scale)
    variables = {name: tf.Variable(arrays.pop(name)) for name in list(arrays)}
    checkpoint = tf.train.Checkpoint(model=variables)
    options = tf.train.CheckpointOptions(enable_async=asynchronous)

    def start() -> None:
        checkpoint.write(str(setting.folder / "model"), options)

    if not with_deferred_copy:
        return stall_trial(start, checkpoint.sync, setting)
    changes = [(variable, tf.ones_like(variable)) for variable in variables.values()]

    def update() -> None:
        for variable, change in changes:
            variable.assign_add(change, read_value=False)

    def start_and_update() -> Reported:
        """On the CPU its snapshot shares the variables' memory, and the next update pays for the copy."""
        update()
        usual = timeit.timeit(update, number=1)
        seconds = timeit.timeit(start, number=1) + timeit.timeit(update, number=1) - usual
        return Reported(seconds, note="with what it adds to the next update")

    return stall_trial(start_and_update, checkpoint.sync, setting)


def orbax_stall(setting: Setting) -> Trial:
    import orbax.checkpoint as ocp

    tensors = Orbax().adopt(workloads.arrays("bert", setting.scale))
    checkpointer = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler(use_compression=False))
    start = partial(checkpointer.save, setting.folder.resolve() / "model", tensors)
    return stall_trial(start, checkpointer.wait_until_finished, setting)


def torch_stall(setting: Setting) -> Trial:
    library = TorchDistributed()
    tensors = library.adopt(workloads.arrays("bert", setting.scale))
    futures = []

    def start() -> None:
        futures.append(library.dcp.async_save(tensors, checkpoint_id=setting.folder / "model", no_dist=True))

    return stall_trial(start, lambda: futures.pop().result(), setting)


ROWS = [
    *objects_rows("write"),
    *objects_rows("read"),
    Row(
        "bert: the stall of a background save",
        [
            Contender(OURS, our_stall, True, True),
            Contender(PLAIN_COPY, plain_copy),
            Contender(TENSORFLOW_BLOCKING, partial(tensorflow_stall, False), True, False),
            Contender("TensorFlow async", partial(tensorflow_stall, True), True, False),
            Contender(
                "TensorFlow async and its copy", partial(tensorflow_stall, True, with_deferred_copy=True), True, False
            ),
            Contender("Orbax async", orbax_stall, False, True),
            Contender(f"{TorchDistributed.name} async", torch_stall, False, True),
        ],
        {PLAIN_COPY: 1 / 1.3, TENSORFLOW_BLOCKING: 8},
    ),
]
