"""Trains a torchvision model with Lightning on DATA/train and DATA/val, which have one subfolder a class.

    python train_lightning.py DATA
    torchrun --nproc-per-node=2 train_lightning.py DATA --devices=2

Run it again to go on from the last checkpoint, even from the middle of an epoch: Lightning saves the loader's state.
"""

import argparse
from pathlib import Path

import lightning
import torch
import torchvision
from lightning.pytorch.callbacks import ModelCheckpoint

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T

Batch = tuple[torch.Tensor, torch.Tensor]


class Classifier(lightning.LightningModule):
    def __init__(self, model: torch.nn.Module, lr: float) -> None:
        super().__init__()
        self.model, self.lr = model, lr

    def training_step(self, batch: Batch) -> torch.Tensor:
        images, labels = batch
        loss = torch.nn.functional.cross_entropy(self.model(images), labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: Batch) -> None:
        images, labels = batch
        accuracy = (self.model(images).argmax(1) == labels).float().mean()
        self.log("accuracy", accuracy, prog_bar=True, batch_size=len(labels), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.lr, momentum=0.9, weight_decay=1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--output", type=Path, default=Path("runs/lightning"), help="the checkpoint's folder")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--size", type=int, default=224, help="side of the crops")
    parser.add_argument("--batch-size", type=int, default=256, help="for each rank")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--save-every", type=int, default=500, help="steps between checkpoints")
    parser.add_argument("--devices", type=int, default=1, help="GPUs, or else CPU processes")
    args = parser.parse_args()

    to_floats = [T.ToDtype(torch.float32, scale=True), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    train = T.Compose([T.RandomResizedCrop(args.size), T.RandomHorizontalFlip(), *to_floats])
    val = T.Compose([T.Resize(args.size * 8 // 7), T.CenterCrop(args.size), *to_floats])
    train_set, val_set = readers.ImageFolder(args.data / "train", train), readers.ImageFolder(args.data / "val", val)
    # No device, rank or sampler: each epoch uses the GPU and the process group that Lightning has set up by then.
    train_loader = torch_rocal.DataLoader(train_set, args.batch_size, shuffle=True, drop_last=True, seed=0)
    val_loader = torch_rocal.DataLoader(val_set, args.batch_size, even_shards=False)

    lightning.seed_everything(0)
    model = torchvision.models.get_model(args.model, num_classes=len(train_set.classes))
    saver = ModelCheckpoint(args.output, "last", every_n_train_steps=args.save_every, enable_version_counter=False)
    trainer = lightning.Trainer(
        devices=args.devices,
        precision="16-mixed" if torch.cuda.is_available() else "32-true",
        max_epochs=args.epochs,
        callbacks=[saver],
        default_root_dir=args.output,
    )
    path = args.output / "last.ckpt"
    trainer.fit(Classifier(model, args.lr), train_loader, val_loader, ckpt_path=path if path.exists() else None)
    trainer.save_checkpoint(path)


if __name__ == "__main__":
    main()
