"""Porting a model from Keras to PyTorch."""

import subprocess
import sys
import warnings
from functools import partial

from model import OURS, Contender, Row, Setting, Trial

SAVE = "import sys, numpy, keras; keras.applications.ResNet50(weights=None).save(sys.argv[1])"


def our_port(setting: Setting) -> Trial:
    import torch
    import torchvision

    import tensorkeep as tk

    source = setting.folder / "model.keras"
    subprocess.run([sys.executable, "-c", SAVE, source], check=True, capture_output=True)
    warnings.filterwarnings("ignore", "The weights are right")
    return Trial(partial(tk.port, source, torchvision.models.resnet50(), torch.rand(1, 3, 224, 224)))


ROWS = [Row("port ResNet50 from .keras to torchvision", [Contender(OURS, our_port, True)], limit_seconds=5)]
