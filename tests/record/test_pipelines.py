"""Well-known pipelines in their usual shape. With only the loader's class changed, they give the stock batches."""

import csv
import io
import json
import pickle
import random

import datasets
import numpy as np
import pytest
import scipy.io
import timm.data
import torch
import torchvision
import transformers
from pictures import encode, jpeg, picture
from PIL import Image
from recorded import Samples, assert_on_device, compare
from torch.utils.data import Dataset, default_collate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms import functional as F

import torch_rocal
from benchmarks import unchanged

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
COUNT = 12
pytestmark = [pytest.mark.parametrize("workers", [0, 2]), pytest.mark.filterwarnings("error:.*stock way")]


def usual(size=24):
    return v1.Compose([v1.RandomResizedCrop(size), v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize(MEAN, STD)])


def check(dataset, hardware, workers, but_for=None, count=COUNT, **options):
    options = options if isinstance(dataset, torch.utils.data.IterableDataset) else {"shuffle": True} | options
    loader = compare(dataset, hardware, num_workers=workers, **options)
    assert_on_device(loader, count, but_for)
    return loader


def lay_out(root, files):
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)


def mask_for(path):
    mask = picture(*Image.open(path).size[::-1], mode="L").point(lambda level: level // 64)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 0, 0, 128])
    return encode(mask, "PNG")


class Preset:
    """The references keep their pipelines in classes of their own."""

    def __init__(self, steps):
        self.transforms = steps

    def __call__(self, *inputs):
        return self.transforms(*inputs)


@pytest.mark.parametrize("policy", ["TrivialAugmentWide", "RandAugment", "AutoAugment"])
@pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])
def test_the_classification_reference(paths, hardware, workers, T, policy):
    steps = [
        T.RandomResizedCrop(24, antialias=True),
        T.RandomHorizontalFlip(),
        getattr(T, policy)(interpolation=InterpolationMode.BILINEAR),
        T.PILToTensor(),
        v2.ToDtype(torch.float, scale=True) if T is v2 else v1.ConvertImageDtype(torch.float),
        T.Normalize(MEAN, STD),
        T.RandomErasing(0.5),
        *[v2.ToPureTensor()] * (T is v2),
    ]
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=COUNT), v2.CutMix(num_classes=COUNT)])
    dataset = torchvision.datasets.ImageFolder(paths[0].parents[1], Preset(T.Compose(steps)))
    check(dataset, hardware, workers, collate_fn=lambda batch: mix(*default_collate(batch)), atol=1e-6)


def segment(image, mask):
    side = random.randint(20, 50)
    image, mask = F.resize(image, side), F.resize(mask, side, InterpolationMode.NEAREST)
    if random.random() < 0.5:
        image, mask = F.hflip(image), F.hflip(mask)
    margins = [0, 0, max(32 - image.width, 0), max(32 - image.height, 0)]
    image, mask = F.pad(image, margins), F.pad(mask, margins, fill=255)
    box = v1.RandomCrop.get_params(image, (32, random.choice([28, 32])))
    image, mask = F.pil_to_tensor(F.crop(image, *box)), torch.as_tensor(np.array(F.crop(mask, *box)), dtype=torch.int64)
    return F.normalize(F.convert_image_dtype(image), MEAN, STD), mask


def padded(tensors, fill):
    largest = [max(sides) for sides in zip(*[tensor.shape for tensor in tensors], strict=True)]
    batch = tensors[0].new(len(tensors), *largest).fill_(fill)
    for tensor, slot in zip(tensors, batch, strict=True):
        slot[..., : tensor.shape[-2], : tensor.shape[-1]].copy_(tensor)
    return batch


@pytest.fixture
def voc(paths, tmp_path):
    files = {"ImageSets/Segmentation/train.txt": "".join(f"{n}\n" for n in range(COUNT))}
    for n, path in enumerate(paths):
        files |= {f"JPEGImages/{n}.jpg": path.read_bytes(), f"SegmentationClass/{n}.png": mask_for(path)}
    lay_out(tmp_path / "VOCdevkit/VOC2012", files)
    return tmp_path


def test_the_segmentation_reference_on_voc(voc, kernels, workers):
    def collate_fn(batch):
        images, masks = zip(*batch, strict=True)
        return padded(images, 0), padded(masks, 255)

    dataset = torchvision.datasets.VOCSegmentation(voc, transforms=segment)
    next(iter(torch_rocal.DataLoader(dataset, device=kernels)))  # The first mask shows its way through NumPy.
    check(dataset, kernels, workers, count=2 * COUNT, collate_fn=collate_fn)


def test_voc_with_version_2(voc, kernels, workers):
    steps = [
        v2.RandomResize(20, 50),
        v2.RandomHorizontalFlip(),
        v2.RandomCrop(32, pad_if_needed=True, fill={tv_tensors.Mask: 255, Image.Image: 9, "others": 0}),
        v2.ToImage(),
        v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, scale=True),
        v2.Normalize(MEAN, STD),
    ]
    dataset = torchvision.datasets.VOCSegmentation(voc, transforms=v2.Compose(steps))
    check(torchvision.datasets.wrap_dataset_for_transforms_v2(dataset), kernels, workers, count=2 * COUNT)


def coco(paths, tmp_path, **transforms):
    images = [
        {"id": n, "file_name": str(path), "width": Image.open(path).width, "height": Image.open(path).height}
        for n, path in enumerate(paths)
    ]
    objects = [
        {"id": n, "image_id": n // 2, "category_id": n % 3, "bbox": [3 + n % 5, 4, 20, 25], "iscrowd": 0}
        for n in range(2 * COUNT)
    ]
    (tmp_path / "coco.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": []}))
    return torchvision.datasets.CocoDetection("/", tmp_path / "coco.json", **transforms)


@pytest.mark.parametrize("recipe", ["hflip", "ssd", "lsj"])
def test_the_detection_reference(paths, tmp_path, hardware, workers, recipe):
    fill = {tv_tensors.Mask: 0, "others": [123, 117, 104]}
    steps = {
        "hflip": [],
        "ssd": [v2.RandomPhotometricDistort(), v2.RandomZoomOut(fill), v2.RandomIoUCrop()],
        "lsj": [v2.ScaleJitter((48, 48)), v2.RandomCrop(48, pad_if_needed=True, fill=fill)],
    }[recipe]
    steps += [v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float, scale=True)]
    steps += [v2.ConvertBoundingBoxFormat("XYXY"), v2.SanitizeBoundingBoxes(), v2.ToPureTensor()]
    dataset = torchvision.datasets.wrap_dataset_for_transforms_v2(coco(paths, tmp_path, transforms=v2.Compose(steps)))
    check(dataset, hardware, workers, collate_fn=lambda batch: tuple(zip(*batch, strict=True)))


def test_coco_detection_with_a_padded_batch_in_a_class_of_its_own(paths, tmp_path, hardware, workers):
    class Nested:
        def __init__(self, tensors, mask):
            self.tensors, self.mask = tensors, mask

        def to(self, device):
            return Nested(self.tensors.to(device), self.mask.to(device))

    def collate_fn(batch):
        images = [image for image, _ in batch]
        height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))
        tensors = torch.zeros((len(images), 3, height, width), dtype=images[0].dtype, device=images[0].device)
        mask = torch.ones((len(images), height, width), dtype=torch.bool)
        for image, slot, own in zip(images, tensors, mask, strict=True):
            slot[: image.shape[0], : image.shape[1], : image.shape[2]].copy_(image)
            own[: image.shape[1], : image.shape[2]] = False
        return vars(Nested(tensors, mask)), [targets for _, targets in batch]

    check(coco(paths, tmp_path, transform=v1.ToTensor()), hardware, workers, collate_fn=collate_fn)


def test_food101(paths, tmp_path, hardware, workers):
    names = {"pie": [f"pie/{n}" for n in range(6)], "soup": [f"soup/{n}" for n in range(6, COUNT)]}
    files = {f"images/{name}.jpg": path.read_bytes() for name, path in zip(sum(names.values(), []), paths, strict=True)}  # noqa: RUF017
    lay_out(tmp_path / "food-101", files | {"meta/train.json": json.dumps(names)})
    check(torchvision.datasets.Food101(tmp_path, transform=usual()), hardware, workers)


def test_flowers102(paths, tmp_path, monkeypatch, hardware, workers):
    root = tmp_path / "flowers-102"
    lay_out(root, {f"jpg/image_{n + 1:05}.jpg": path.read_bytes() for n, path in enumerate(paths)})
    scipy.io.savemat(root / "setid.mat", {"trnid": np.arange(1, COUNT + 1)})
    scipy.io.savemat(root / "imagelabels.mat", {"labels": np.arange(1, COUNT + 1)})
    monkeypatch.setattr(torchvision.datasets.Flowers102, "_check_integrity", lambda _: True)
    preset = torchvision.models.ResNet18_Weights.DEFAULT.transforms(crop_size=24, resize_size=28)
    check(torchvision.datasets.Flowers102(tmp_path, transform=preset), hardware, workers)


def test_oxford_pets_of_which_some_are_no_jpegs(paths, tmp_path, hardware, workers):
    files = {f"images/Pug_{n}.jpg": path.read_bytes() for n, path in enumerate(paths)}
    files |= {"images/Pug_12.jpg": encode(picture(30, 40), "GIF"), "images/Pug_13.jpg": jpeg(30, 40, mode="CMYK")}
    lay_out(
        tmp_path / "oxford-iiit-pet",
        files | {"annotations/trainval.txt": "".join(f"Pug_{n} 1 1 1\n" for n in range(14))},
    )
    check(torchvision.datasets.OxfordIIITPet(tmp_path, transform=usual()), hardware, workers, "it opens")


def test_oxford_pets_with_their_trimaps(paths, tmp_path, kernels, workers):
    files = {"annotations/trainval.txt": "".join(f"Pug_{n} 1 1 1\n" for n in range(COUNT))}
    for n, path in enumerate(paths):
        trimap = Image.open(path).convert("L").point(lambda level: level // 86 + 1)
        files |= {f"images/Pug_{n}.jpg": path.read_bytes(), f"annotations/trimaps/Pug_{n}.png": encode(trimap, "PNG")}
    lay_out(tmp_path / "oxford-iiit-pet", files)
    for_masks = v1.Compose([v1.Resize((24, 24), InterpolationMode.NEAREST), v1.PILToTensor(), lambda x: x[0].long()])
    dataset = torchvision.datasets.OxfordIIITPet(tmp_path, "trainval", "segmentation", None, usual(), for_masks)
    check(dataset, kernels, workers, count=2 * COUNT)


def test_cifar10(tmp_path, monkeypatch, hardware, workers):
    rows = np.random.default_rng(0).integers(0, 256, (COUNT, 3072), np.uint8)
    files = {"test_batch": {"data": rows, "labels": list(range(COUNT))}, "batches.meta": {"label_names": ["a"]}}
    lay_out(tmp_path / "cifar-10-batches-py", {name: pickle.dumps(value) for name, value in files.items()})
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    steps = [v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip(), v1.AutoAugment(v1.AutoAugmentPolicy.CIFAR10)]
    transform = v1.Compose([*steps, v1.ToTensor(), v1.Normalize(MEAN, STD)])
    loader = check(torchvision.datasets.CIFAR10(tmp_path, train=False, transform=transform), hardware, workers)
    assert loader.stats()["raw_samples"] == COUNT


@pytest.mark.parametrize("is_training", [True, False])
def test_timms_transforms(paths, hardware, workers, is_training):
    transform = unchanged.timm_training(32, re_prob=0.7) if is_training else timm.data.create_transform(32)
    check(timm.data.ImageDataset(str(paths[0].parents[1]), transform=transform), hardware, workers)


@pytest.mark.parametrize("make", [unchanged.moco, unchanged.dino], ids=["MoCo", "DINO"])
def test_self_supervised_views(paths, hardware, workers, make):
    check(torchvision.datasets.ImageFolder(paths[0].parents[1], make(28)), hardware, workers)


@pytest.fixture
def table(paths):
    """One photo lies on its side, which `datasets` corrects."""
    exif = Image.Exif()
    exif[0x0112] = 6
    images = [
        {"bytes": jpeg(30, 50, exif=exif), "path": None},
        *({"bytes": None, "path": str(each)} for each in paths[1:]),
    ]
    columns = {"image": images, "label": list(range(COUNT)), "text": [f"photo {n}" for n in range(COUNT)]}
    return datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())


def test_datasets_with_transform(table, hardware, workers):
    check(unchanged.with_transform(table, usual()), hardware, workers, collate_fn=unchanged.collate_examples)


@pytest.mark.parametrize("name", ["ViT", "CLIP", "ConvNext"])
@pytest.mark.parametrize("where", ["dataset", "collate_fn"])
def test_a_transformers_image_processor(table, hardware, workers, name, where):
    size = {"height": 24, "width": 24} if name == "ViT" else {"shortest_edge": 24}
    processor = getattr(transformers, f"{name}ImageProcessor")(size=size, crop_size=20)

    def process(examples):
        return dict(processor([image.convert("RGB") for image in examples["image"]], return_tensors="pt"))

    if where == "dataset":
        check(table.with_transform(process), hardware, workers)
    else:
        check(table, hardware, workers, collate_fn=lambda rows: process({"image": [row["image"] for row in rows]}))


def test_diffusers_text_to_image_preparation(table, hardware, workers):
    steps = [v1.Resize(24, InterpolationMode.LANCZOS), v1.RandomCrop(24), v1.RandomHorizontalFlip()]
    transform = v1.Compose([*steps, v1.Lambda(lambda image: image), v1.ToTensor(), v1.Normalize([0.5], [0.5])])

    def prepare(examples):
        examples["pixel_values"] = [transform(image.convert("RGB")) for image in examples["image"]]
        examples["input_ids"] = torch.tensor([[ord(letter) for letter in text[:7]] for text in examples["text"]])
        return examples

    def collate_fn(examples):
        pixels = torch.stack([example["pixel_values"] for example in examples])
        tokens = torch.stack([example["input_ids"] for example in examples])
        return {"pixel_values": pixels.to(memory_format=torch.contiguous_format).float(), "input_ids": tokens}

    check(table.with_transform(prepare), hardware, workers, collate_fn=collate_fn)


class Listed(Dataset):
    def __init__(self, file, transform):
        self.rows, self.transform = list(csv.DictReader(file.read_text().splitlines())), transform

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        with Image.open(row["path"]) as image:
            return {"image": self.transform(image.convert("RGB")), "age": float(row["age"]), "id": row["path"]}


def test_a_csv_with_image_open(paths, tmp_path, hardware, workers):
    (tmp_path / "train.csv").write_text("path,age\n" + "".join(f"{path},{n}\n" for n, path in enumerate(paths)))
    steps = [
        v1.Resize((30, 30)),
        v1.RandomRotation(15),
        v1.RandomPerspective(),
        v1.RandomAffine(9, (0.1, 0.1), shear=5),
    ]
    transform = v1.Compose([*steps, v1.ColorJitter(0.3, 0.3, 0.3, 0.1), v1.ToTensor(), v1.Normalize(MEAN, STD)])
    check(Listed(tmp_path / "train.csv", transform), hardware, workers)


def test_pairs_of_an_image_and_a_mask(paths, kernels, workers):
    masks = [mask_for(path) for path in paths]
    transform = v2.Compose(
        [v2.RandomResizedCrop(24), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, True)]
    )

    def pair(n):
        return transform(Image.open(paths[n]).convert("RGB"), tv_tensors.Mask(Image.open(io.BytesIO(masks[n]))))

    def turned(n):
        return v2.RandomRotation(20)(*pair(n))[1], pair(n)[0]

    check(Samples(COUNT, pair), kernels, workers, count=2 * COUNT)
    compare(Samples(COUNT, turned), kernels, num_workers=workers)


def test_ten_crops_that_a_lambda_stacks(paths, hardware, workers):
    transform = v1.Compose(
        [v1.TenCrop(20), v1.Lambda(lambda crops: torch.stack([v1.ToTensor()(each) for each in crops]))]
    )
    check(torchvision.datasets.ImageFolder(paths[0].parents[1], transform), hardware, workers)


def test_open_clips_webdataset_pipeline(paths, tmp_path, hardware, workers):
    shards = unchanged.write_shards(paths, tmp_path, 2)
    check(unchanged.open_clip(shards, 24, 3, shuffle_buffer=4, seed=0), hardware, workers, batch_size=None)
