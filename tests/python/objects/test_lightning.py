"""The CheckpointIO plugin under Lightning's own Trainer."""

import argparse
import enum
import pathlib
import pickle

import pytest

import tensorkeep as tk

pytestmark = pytest.mark.filterwarnings("ignore", "error::tensorkeep.CheckpointWarning")


class Mode(enum.Enum):
    FAST = "fast"


@pytest.fixture(scope="module")
def plugin(torch):
    import tensorkeep.lightning

    return tensorkeep.lightning


@pytest.fixture(scope="module")
def model_class(torch):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self, width=2, **settings):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(2, width)

        def training_step(self, inputs):
            self.log("score", float(self.current_epoch % 3))
            return self.layer(inputs).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    return Model


@pytest.fixture
def fit(torch, plugin, tmp_path, monkeypatch):
    import lightning

    for module, name in ((torch, "save"), (torch, "load"), (pickle, "load"), (pickle, "loads")):
        monkeypatch.setattr(module, name, None)

    def fit(model, epochs, **saving):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{epoch}", **saving)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
        trainer = lightning.Trainer(max_epochs=epochs, plugins=[plugin.CheckpointIO()], callbacks=[saver], **quiet)
        trainer.fit(model, torch.utils.data.DataLoader(torch.ones(2, 2)), ckpt_path="last")
        return trainer

    return fit


@pytest.mark.parametrize("save_last", [True, "link"])
def test_model_checkpoint_keeps_the_best_and_a_run_resumes_from_the_last(fit, model_class, tmp_path, save_last):
    saving = {"monitor": "score", "mode": "max", "save_top_k": 2, "save_last": save_last}
    fit(model_class(), 3, **saving)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["epoch=1.ckpt", "epoch=2.ckpt", "last.ckpt"]
    trainer = fit(model_class(), 6, **saving)
    assert (trainer.ckpt_path, trainer.global_step) == (str(tmp_path / "last.ckpt"), 12)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["epoch=2.ckpt", "epoch=5.ckpt", "last.ckpt"]
    assert tk.verify(tmp_path / "last.ckpt").ok


def test_load_from_checkpoint_makes_the_model_from_its_hyperparameters(torch, fit, plugin, model_class, tmp_path):
    settings = {
        "data": pathlib.Path("data/set"),
        "mode": Mode.FAST,
        "arguments": argparse.Namespace(betas=(0.9, 0.99)),
        "activation": torch.nn.functional.gelu,
        "optimizer": torch.optim.AdamW,
        "dtype": torch.bfloat16,
    }
    model = model_class(3, **settings)
    fit(model, 1)
    loaded = plugin.load_from_checkpoint(model_class, tmp_path / "epoch=0.ckpt", note="added")
    assert loaded.hparams == settings | {"width": 3, "note": "added"}
    assert torch.equal(loaded.layer.weight, model.layer.weight)


def test_what_only_pickle_could_store_is_named_and_the_old_file_stays(torch, plugin, tmp_path):
    io, path = plugin.CheckpointIO(), tmp_path / "a.ckpt"
    state = torch.nn.BatchNorm1d(1).state_dict()
    io.save_checkpoint({"state_dict": state, "waves": torch.tensor([1j], dtype=torch.complex128)}, path)
    with pytest.raises(tk.UnsupportedError, match=r"a\.ckpt.*function at 'hyper_parameters/f'"):
        io.save_checkpoint({"hyper_parameters": {"f": lambda: 0}}, path)
    loaded = io.load_checkpoint(path)
    assert (loaded["state_dict"]._metadata, loaded["waves"].tolist()) == (state._metadata, [1j])


def test_a_damaged_missing_or_foreign_file_is_an_error(torch, plugin, tmp_path):
    io, path = plugin.CheckpointIO(), tmp_path / "a.ckpt"
    with pytest.raises(FileNotFoundError):
        io.load_checkpoint(path)
    io.save_checkpoint({"w": torch.ones(4)}, path)
    path.write_bytes(path.read_bytes().replace(torch.ones(4).numpy().tobytes(), bytes(16)))
    with pytest.raises(tk.CorruptError):
        io.load_checkpoint(path)
    with pytest.raises(tk.UnsupportedError, match="not written by"):
        io.load_checkpoint(tk.save(tmp_path / "b.safetensors", {"w": 1}))
