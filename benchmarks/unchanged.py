"""Well-known pipelines as their users write them, under torch_rocal's loader and the stock one, with equal workers."""

import functools
import gc
import io
import itertools
import random
import tarfile
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils import _pytree as pytree
from torch.utils import data

import torch_rocal
from benchmarks.trial import REPEATS, Result, Trial, default_device, median_of, median_rate, require_gpu
from torch_rocal._cli.pipeline import CROP_SIZE, MEAN, STD
from torch_rocal._cli.stock import find_images
from torch_rocal._cli.timing import images_per_second
from torch_rocal._threads import usable_cores

Transform = Callable[[Any], Any]
# Takes the files and a scratch folder. Gives the dataset and the loader's arguments.
Pipeline = Callable[[list[str], Path], tuple[Any, dict[str, Any]]]

ENDLESS = 1 << 22  # Samples, so that no window holds the start of an epoch.
TOKENS = 77


class Photos(data.Dataset):
    def __init__(self, files: Sequence[str], transform: Transform) -> None:
        self.files, self.transform = files, transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(Image.open(self.files[index]).convert("RGB")), index % 100


class Views:
    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms = transforms

    def __call__(self, image: Image.Image) -> list[torch.Tensor]:
        return [transform(image) for transform in self.transforms]


def blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


def usual(size: int = CROP_SIZE) -> Transform:
    from torchvision import transforms as T

    return T.Compose([T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)])


def timm_training(size: int = CROP_SIZE, re_prob: float = 0.25) -> Transform:
    """DeiT's and ConvNeXt's."""
    from timm.data import create_transform

    policy = "rand-m9-mstd0.5-inc1"
    return create_transform(size, True, auto_augment=policy, interpolation="bicubic", re_prob=re_prob, re_mode="pixel")


def _view(crop: Transform, saturation: float, *more: Transform) -> Transform:
    from torchvision import transforms as T

    colors = T.RandomApply([T.ColorJitter(0.4, 0.4, saturation, 0.1)], 0.8), T.RandomGrayscale(0.2)
    return T.Compose([crop, T.RandomHorizontalFlip(), *colors, *more, T.ToTensor(), T.Normalize(MEAN, STD)])


def moco(size: int = CROP_SIZE) -> Transform:
    """Version 2's."""
    from torchvision import transforms as T

    return Views([_view(T.RandomResizedCrop(size, (0.2, 1)), 0.4, T.RandomApply([blur], 0.5))] * 2)


def dino(size: int = CROP_SIZE) -> Transform:
    from torchvision import transforms as T

    large, small = (
        T.RandomResizedCrop(side, scale, interpolation=T.InterpolationMode.BICUBIC)
        for side, scale in ((size, (0.4, 1)), (size * 3 // 7, (0.05, 0.4)))
    )
    second = _view(large, 0.2, T.RandomApply([blur], 0.1), T.RandomApply([ImageOps.solarize], 0.2))
    return Views([_view(large, 0.2, blur), second, *[_view(small, 0.2, T.RandomApply([blur], 0.5))] * 8])


def with_transform(table: Any, transform: Transform) -> Any:
    def apply(examples: dict[str, Any]) -> dict[str, Any]:
        examples["pixel_values"] = [transform(image.convert("RGB")) for image in examples["image"]]
        return examples

    return table.with_transform(apply)


def collate_examples(examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    pixels = torch.stack([example["pixel_values"] for example in examples])
    return {"pixel_values": pixels, "labels": torch.tensor([example["label"] for example in examples])}


def tokenize(text: str) -> torch.Tensor:
    tokens = torch.zeros(TOKENS, dtype=torch.int64)
    tokens[: len(text)] = torch.tensor(list(text.encode()))
    return tokens


def write_shards(files: Sequence[str | Path], folder: Path, count: int) -> list[str]:
    shards = [str(folder / f"{number:05}.tar") for number in range(count)]
    for number, shard in enumerate(shards):
        with tarfile.open(shard, "w", format=tarfile.USTAR_FORMAT) as archive:
            for key, file in enumerate(files[number::count]):
                for ending, contents in (("jpg", Path(file).read_bytes()), ("txt", f"photo {key}".encode())):
                    member = tarfile.TarInfo(f"{number}_{key}.{ending}")
                    member.size = len(contents)
                    archive.addfile(member, io.BytesIO(contents))
    return shards


def open_clip(shards: list[str], size: int, batch_size: int, shuffle_buffer: int, seed: int) -> Any:
    import webdataset as wds
    from torchvision import transforms as T

    crop = T.RandomResizedCrop(size, (0.9, 1), interpolation=T.InterpolationMode.BICUBIC)
    transform = T.Compose([crop, lambda image: image.convert("RGB"), T.ToTensor(), T.Normalize(MEAN, STD)])
    return wds.DataPipeline(
        wds.SimpleShardList(shards),
        wds.split_by_worker,
        wds.tarfile_to_samples(),
        wds.shuffle(shuffle_buffer, initial=shuffle_buffer // 2, seed=seed),
        wds.decode("pilrgb"),
        wds.rename(image="jpg;png;jpeg;webp", text="txt"),
        wds.map_dict(image=transform, text=tokenize),
        wds.to_tuple("image", "text"),
        wds.batched(batch_size, partial=False),
    )


class WithOpenCV(Photos):
    def __getitem__(self, index: int) -> tuple[Any, int]:
        import cv2

        image = cv2.cvtColor(cv2.imread(self.files[index]), cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], index % 100


class Texts(data.Dataset):
    def __len__(self) -> int:
        return ENDLESS

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return tokenize(f"sentence number {index}, which says little"), index % 100


def photos(make_transform: Callable[[], Transform], batch_size: int) -> Pipeline:
    return lambda files, _: (Photos(files, make_transform()), {"batch_size": batch_size})


def hugging_face(files: list[str], _: Path) -> tuple[Any, dict[str, Any]]:
    import datasets

    images = [{"bytes": Path(file).read_bytes(), "path": None} for file in files[:2048]]
    table = datasets.Dataset.from_dict({"image": images, "label": [number % 100 for number in range(len(images))]})
    dataset = with_transform(table.cast_column("image", datasets.Image()), usual())
    return dataset, {"batch_size": 128, "collate_fn": collate_examples}


def web_shards(files: list[str], folder: Path) -> tuple[Any, dict[str, Any]]:
    shards = write_shards(files[:2048], folder, 4) * 10_000
    return open_clip(shards, CROP_SIZE, min(128, len(files)), shuffle_buffer=1000, seed=0), {"batch_size": None}


def opencv(files: list[str], _: Path) -> tuple[Any, dict[str, Any]]:
    import albumentations as A
    import cv2
    from albumentations.pytorch import ToTensorV2

    cv2.setNumThreads(0)
    steps = [A.RandomResizedCrop((CROP_SIZE, CROP_SIZE)), A.HorizontalFlip(), A.Normalize(MEAN, STD), ToTensorV2()]
    return WithOpenCV(files, A.Compose(steps)), {"batch_size": 64}


def text(_: list[str], __: Path) -> tuple[Any, dict[str, Any]]:
    return Texts(), {"batch_size": 64}


def _batches(loader: data.DataLoader, device: torch.device) -> Iterator[list[torch.Tensor]]:
    """Each as its tensors, on the device."""
    for batch in loader:
        yield [tensor.to(device, non_blocking=True) for tensor in pytree.tree_leaves(batch)]


def _beside_stock(trial: Trial, pipeline: Pipeline, measure: Callable[[Iterator[Any]], Result]) -> Result:
    """One after the other, so that neither's workers take cores from the other's."""
    warnings.filterwarnings("ignore", ".*runs the stock way")
    results, device = [], default_device()
    with tempfile.TemporaryDirectory() as folder:
        dataset, options = pipeline(find_images(trial.workload.root), Path(folder))
        if not isinstance(dataset, data.IterableDataset):
            options |= {"sampler": data.RandomSampler(dataset, replacement=True, num_samples=ENDLESS)}
        for kind in (torch_rocal.DataLoader, data.DataLoader):
            loader = kind(dataset, num_workers=usable_cores(), pin_memory=device.type == "cuda", **options)
            batches = _batches(loader, device)
            results.append(measure(batches) | ({"stats": loader.stats()} if kind is torch_rocal.DataLoader else {}))
            batches.close()
            gc.collect()
    return results[0] | {"note": f"{usable_cores()} workers", "peers": {"stock DataLoader": results[1]}}


def loading(trial: Trial, *, pipeline: Pipeline) -> Result:
    def measure(batches: Iterator[Any]) -> Result:
        firsts = (tensors[0] for tensors in batches)
        return median_rate(firsts, default_device(), trial.seconds, multiple_of=usable_cores())

    return _beside_stock(trial, pipeline, measure)


def training(trial: Trial, *, pipeline: Pipeline) -> Result:
    """An eager bf16 ResNet-18, or a small transformer for text. Both are held up by their own thread's launches."""
    import torchvision

    device, nn = require_gpu(), torch.nn
    if pipeline is text:
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), 4)
        model = nn.Sequential(nn.Embedding(256, 256), encoder, nn.Flatten(), nn.Linear(TOKENS * 256, 100)).to(device)
    else:
        model = torchvision.models.resnet18().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)

    def steps(batches: Iterator[Any]) -> Iterator[torch.Tensor]:
        for inputs, labels in batches:
            with torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(model(inputs), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield inputs

    def measure(batches: Iterator[Any]) -> Result:
        loop = steps(batches)
        for _ in itertools.islice(loop, 4 * usable_cores()):  # Until the batches that were made meanwhile are used up.
            pass
        # Workers deliver in rounds and keep two in stock, so a window of only a few would give any rate at all.
        window = functools.partial(images_per_second, loop, device, trial.seconds, multiple_of=8 * usable_cores())
        return median_of([window() for _ in range(REPEATS)])

    return _beside_stock(trial, pipeline, measure)
