"""Fits on two ranks, whole and from checkpoints, and writes what each fit saw: `lightning_fits.py FOLDER NOTES`."""

import hashlib
import json
import os
import sys
from pathlib import Path

import lightning
import torch
import torchvision
from lightning.pytorch.callbacks import ModelCheckpoint
from torchvision.transforms import v2

import torch_rocal

folder, notes = sys.argv[1], Path(sys.argv[2])
transform = v2.Compose([v2.RandomResizedCrop(16), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
DATASETS = {"torchvision": torchvision.datasets.ImageFolder, "reader": torch_rocal.readers.ImageFolder}


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.batches = []

    def training_step(self, batch):
        images, labels = batch
        pixels = hashlib.sha256(images.numpy().tobytes()).hexdigest()
        self.batches.append({"epoch": self.current_epoch, "labels": labels.tolist(), "pixels": pixels})
        return self.weight * images.mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(kind, savers=(), checkpoint=None):
    options = {"seed": 0, "memory_format": torch.channels_last, "require_fast_path": True}
    loader = torch_rocal.DataLoader(DATASETS[kind](folder, transform), 4, shuffle=True, **options)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        devices=2, max_epochs=3, callbacks=[*savers], enable_checkpointing=bool(savers), **quiet
    )
    module = Recorder()
    trainer.fit(module, loader, ckpt_path=checkpoint)
    used = trainer.train_dataloader
    return {
        "batches": module.batches,
        "rebuilt": used is not loader,
        "sampler": type(used.sampler).__name__,
        "kept_options": all(getattr(used, name) == value for name, value in options.items()),
        "explained": used.explain(),
    }


fits = {}
for kind in DATASETS:
    by_step = ModelCheckpoint(notes / kind, "{step}", every_n_train_steps=1, save_top_k=-1)
    by_epoch = ModelCheckpoint(notes / kind, "{epoch}", save_top_k=-1)
    fits[kind] = {"whole": fit(kind, [by_step, by_epoch])}
    for name in ("step=1", "step=4", "step=6", "epoch=0"):
        fits[kind][name] = fit(kind, checkpoint=notes / kind / f"{name}.ckpt")
(notes / f"{os.environ['RANK']}.json").write_text(json.dumps(fits))
