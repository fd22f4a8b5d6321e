"""No random network is ported wrongly in silence, and nearly all are ported unaided where there is a config."""

import numpy as np
import pytest

import tensorkeep as tk
from porting import channels_first, error_of, port_and_mend, randomise, save_as
from random_architectures import Architecture


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 220), marks=pytest.mark.slow)], ids=len)
def test_random_networks(tf, torch, tmp_path, seeds):
    ported = {"model.keras": [], "checkpoint": [], "model.weights.h5": []}
    for seed in seeds:
        architecture = Architecture(tf.keras, torch, seed)
        model = randomise(architecture.model(), seed)
        inputs = np.random.default_rng(seed).standard_normal((2, *architecture.shape), np.float32)
        example = channels_first(torch, inputs) if architecture.is_image else torch.from_numpy(inputs)
        expected = model(inputs)
        for kind, successes in ported.items():
            module = architecture.module()
            for norm in module.modules():
                norm.eps = 1e-3
            try:
                report = port_and_mend(torch, save_as(tf, model, tmp_path / kind), module, example)
            except tk.MismatchError:
                continue
            assert not report.differences, (seed, kind)
            assert error_of(torch, module, example, expected) < 1e-4, (seed, kind)
            successes.append(seed)
    print({kind: len(successes) for kind, successes in ported.items()})
    assert len(ported["model.keras"]) >= 0.95 * len(seeds)
    assert ported["checkpoint"]
