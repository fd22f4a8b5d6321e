"""Objects to save, and ways to look at the result."""

import tensorkeep as tk
from tensorkeep.train import Module, Optimizer

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def module(**children):
    made = Module()
    for name, child in children.items():
        setattr(made, name, child)
    return made


def keys_in(path):
    return [key.removesuffix(VALUE) for key in tk.open(path) if key != GRAPH]


def optimizer_for(*variables):
    optimizer = Optimizer()
    for name in "vm":
        for variable in reversed(variables):
            optimizer.add_slot(variable, name).assign(variable.numpy() + ord(name))
    return optimizer
