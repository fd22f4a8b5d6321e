"""What the tests of `port` share. Keras' own outputs are the judge."""

import importlib
import warnings

import numpy as np

import tensorkeep as tk

KINDS_WITH_CONFIG = ["model.keras", "model.h5"]
KINDS = [*KINDS_WITH_CONFIG, "checkpoint", "saved_model"]


def randomise(model, seed=0):
    """Gives every weight telling values, of a size that neither dies out nor blows up in a deep model."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        shape = tuple(weight.shape)
        if "variance" in weight.name or "gamma" in weight.name:
            values = random.uniform(0.5, 1.5, shape)
        elif "kernel" in weight.name:
            is_depthwise = "depthwise" in getattr(weight, "path", weight.name)
            values = random.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[: -1 - is_depthwise]))
        else:
            values = random.normal(0, 0.3, shape)
        weight.assign(values.astype(np.float32))
    return model


def save_as(tf, model, path):
    """Saves the model in the way that the last step of `path` tells."""
    if path.name == "checkpoint":
        return tf.train.Checkpoint(model=model).write(str(path.with_name("ckpt")))
    if path.name.endswith(".weights.h5"):
        model.save_weights(str(path))
    elif path.name == "saved_model" and isinstance(model, importlib.import_module("keras").Model):
        model.export(str(path), verbose=False)
    else:
        model.save(str(path))
    return str(path)


def channels_first(torch, array):
    return torch.from_numpy(np.moveaxis(array, -1, 1).copy())


def port_and_mend(torch, source, module, example, **options):
    """Ports, and then runs the lines that mend the module's settings."""
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        report = tk.port(source, module, example, **options)
    for difference in report.differences:
        assert any(str(difference) in str(warning.message) for warning in told)
        exec(difference.mend, {"module": module, "torch": torch})
    return report


def error_of(torch, module, example, expected):
    """The largest difference between the module's output and Keras', as a share of the largest output."""
    with torch.no_grad():
        found = module.eval()(*(example if isinstance(example, tuple) else (example,))).numpy()
    expected = np.asarray(expected)
    found = np.moveaxis(found, 1, -1) if found.shape != expected.shape else found
    assert found.shape == expected.shape
    return np.abs(found - expected).max() / np.abs(expected).max()


def module_of(torch, forward, **layers):
    """A module that declares `layers` in the given order, and whose forward pass is `forward(module, *inputs)`."""
    module = type("Net", (torch.nn.Module,), {"forward": forward})()
    for name, layer in layers.items():
        setattr(module, name, layer)
    return module
