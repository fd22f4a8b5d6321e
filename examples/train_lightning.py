"""Trains a small model with Lightning. Kill it at any moment and start it again: it ends with the very same weights.

python examples/train_lightning.py FOLDER [EPOCH_TO_DIE_AT]
"""

import signal
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

from tensorkeep.lightning import CheckpointIO, RandomState

EPOCHS = 6


class Model(lightning.LightningModule):
    def __init__(self, data: Path, epoch_to_die_at: int, activation: type[nn.Module] = nn.Tanh) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="epoch_to_die_at")
        self.epoch_to_die_at = epoch_to_die_at
        self.net = nn.Sequential(nn.Linear(2, 32), nn.BatchNorm1d(32), activation(), nn.Dropout(0.05), nn.Linear(32, 1))

    def on_train_start(self) -> None:
        print(f"starting at epoch {self.current_epoch}", flush=True)

    def training_step(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.current_epoch + 1 == self.epoch_to_die_at:
            signal.raise_signal(signal.SIGKILL)
        return nn.functional.mse_loss(self.net(inputs), inputs.prod(1, keepdim=True))

    def configure_optimizers(self) -> tuple[list[torch.optim.Optimizer], list[object]]:
        optimizer = torch.optim.Adam(self.parameters(), lr=0.03)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)]


def train(folder: str, epoch_to_die_at: int = -1) -> None:
    torch.manual_seed(0)
    batches = torch.utils.data.DataLoader(2 * torch.rand(256, 2) - 1, batch_size=64, shuffle=True)
    trainer = lightning.Trainer(
        max_epochs=EPOCHS,
        accelerator="cpu",
        logger=False,
        plugins=[CheckpointIO()],
        callbacks=[ModelCheckpoint(folder, save_last=True), RandomState()],
    )
    trainer.fit(Model(Path("data/products"), epoch_to_die_at), batches, ckpt_path="last")


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))
