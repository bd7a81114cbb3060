"""Trains a classifier from rocAL's ImageNet pipelines. Only the imports differ from a program for `amd.rocal`.

python examples/rocal/imagenet.py DATA          # DATA has train/ and val/, each with a folder for each class.
torchrun --nproc-per-node 8 examples/rocal/imagenet.py DATA
"""

import argparse
import os

import torch

import torch_rocal.compat.fn as fn
import torch_rocal.compat.types as types
from torch_rocal.compat.pipeline import Pipeline
from torch_rocal.compat.plugin.pytorch import ROCALClassificationIterator

MEAN = [255 * share for share in (0.485, 0.456, 0.406)]
STD = [255 * share for share in (0.229, 0.224, 0.225)]
RANK, LOCAL_RANK = int(os.environ.get("RANK", 0)), int(os.environ.get("LOCAL_RANK", 0))
WORLD_SIZE = int(os.environ.get("WORLD_SIZE", 1))


def make_pipeline(
    folder: str, batch_size: int, *, training: bool, rocal_cpu: bool, crop: int = 224, fp16: bool = False
) -> Pipeline:
    pipe = Pipeline(batch_size=batch_size, device_id=LOCAL_RANK, seed=10 + RANK, rocal_cpu=rocal_cpu)
    shard, smooth = {"shard_id": RANK, "num_shards": WORLD_SIZE}, types.TRIANGULAR_INTERPOLATION
    with pipe:
        files, _ = fn.readers.file(file_root=folder)
        if training:
            images = fn.decoders.image_slice(files, file_root=folder, random_shuffle=True, **shard)
            images = fn.resize(images, resize_width=crop, resize_height=crop, interpolation_type=smooth)
        else:
            images = fn.decoders.image(files, file_root=folder, last_batch_policy=types.LAST_BATCH_PARTIAL, **shard)
            images = fn.resize(images, resize_shorter=crop * 8 // 7, interpolation_type=smooth)
        images = fn.crop_mirror_normalize(
            images,
            crop=(crop, crop),
            mirror=fn.random.coin_flip(probability=0.5) if training else 0,
            mean=MEAN,
            std=STD,
            output_layout=types.NCHW,
            output_dtype=types.FLOAT16 if fp16 else types.FLOAT,
        )
        pipe.set_outputs(images)
    return pipe.build()


def main() -> None:
    import torchvision

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--arch", default="resnet50")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--crop", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--lr", type=float, default=0.1)
    options = parser.parse_args()

    on_cpu = not torch.cuda.is_available()
    device = torch.device("cpu") if on_cpu else torch.device("cuda", LOCAL_RANK)
    train, validation = (
        ROCALClassificationIterator(
            make_pipeline(
                os.path.join(options.data, split),
                options.batch_size,
                training=split == "train",
                rocal_cpu=on_cpu,
                crop=options.crop,
            ),
            device=device.type,
            device_id=LOCAL_RANK,
        )
        for split in ("train", "val")
    )
    model = torchvision.models.get_model(options.arch).to(device)
    if WORLD_SIZE > 1:
        torch.distributed.init_process_group()
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), options.lr, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs)

    for epoch in range(options.epochs):
        model.train()
        for [images], labels in train:
            loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        train.reset()
        schedule.step()

        model.eval()
        totals = torch.zeros(2, dtype=torch.int64, device=device)
        with torch.no_grad():
            for [images], labels in validation:
                totals[0] += (model(images).argmax(1) == labels).sum()
                totals[1] += len(labels)
        validation.reset()
        if WORLD_SIZE > 1:
            torch.distributed.all_reduce(totals)
        if RANK == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}, {totals[0]} of {totals[1]} right")


if __name__ == "__main__":
    main()
