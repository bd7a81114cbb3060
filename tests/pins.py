"""What every transform gives for one seed. Draws are part of a saved state, so they may never change.

`python tests/pins.py` adds the cases that `draws/v1.json` lacks, and leaves the others alone. The inputs come from
integer arithmetic and lossless files, and the results through the public interface, so neither depends on a library's
version or on where the drawing is done.
"""

import hashlib
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
import torchvision
from PIL import Image
from rocal import build, decoded, samples
from torchvision.transforms import v2
from videos import write_video

from torch_rocal import DataLoader, audio, readers
from torch_rocal import transforms as T
from torch_rocal.compat import fn

FILE = Path(__file__).parent / "draws/v1.json"
COUNT, SEED = 16, 7
SMOOTH = {"interpolation": T.InterpolationMode.BILINEAR}  # A last bit of a position then moves no whole pixel.
LENS = {"camera_matrix": [30, 14, 30, 12], "distortion_coeffs": [0.1, 0, 0, 0, 0]}


def scrambled(count, salt=0):
    """Numbers below 2**16 that look random."""
    values = (np.arange(count, dtype=np.uint64) + np.uint64(salt << 20)) * np.uint64(0x9E3779B97F4A7C15)
    return ((values ^ values >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(48)).astype(np.int64)


def pixels(number, height, width):
    y, x, c = np.mgrid[:height, :width, :3]
    return (20 + (3 + c) * x + (4 - c) * y + scrambled(y.size, number).reshape(y.shape) % 40).astype(np.uint8)


def write_inputs(folder):
    images, objects = [], []
    for number in range(COUNT):
        height, width = 22 + number % 5, 29 - number % 7
        for name in (f"images/a/{number:02}.png", *(f"frames/a/{number:02}/{frame}.png" for frame in range(8))):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels(sum(name.encode()), height, width)).save(folder / name)
        images.append({"id": number, "file_name": f"{number:02}.png", "height": height, "width": width})
        for box in ([2, 3, 12, 10 + number % 4], [8 + number % 3, 9, 11, 12]):
            objects.append({"id": len(objects), "image_id": number, "category_id": 1, "bbox": box, "iscrowd": 0})
        (folder / "sounds/a").mkdir(parents=True, exist_ok=True)
        values = scrambled(1200 + 50 * number, number) - 2**15
        soundfile.write(folder / f"sounds/a/{number:02}.wav", values.astype(np.int16), 8000)
    (folder / "coco.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1}]}))
    write_video(folder / "video.mp4", 30, (16, 16))
    return folder


def loaded(dataset, **options):
    [batch] = DataLoader(dataset, COUNT, seed=SEED, device="cpu", **options)
    return batch


def of_images(transform, folder):
    """The last step shows how many draws came before it."""
    images, _ = loaded(readers.ImageFolder(folder / "images", T.Compose([transform, T.RandomVerticalFlip()])))
    return [image for view in images for image in view] if isinstance(images, list | tuple) else list(images)


def of_boxes(transform, folder):
    steps = T.Compose([transform, T.RandomVerticalFlip()])
    images, targets = loaded(readers.Coco(folder / "images/a", folder / "coco.json", transform=steps))
    return [*images, *(target["boxes"] for target in targets)]


def of_sounds(transform, folder):
    return list(loaded(readers.Audio(folder / "sounds", audio.Compose([transform, audio.RandomSlice(20)])))[0])


def of_batch(call, folder):
    """Outside a loader, the keys come from torch's generator."""
    images = torch.from_numpy(np.stack([pixels(number, 20, 24) for number in range(COUNT)])).permute(0, 3, 1, 2)
    torch.manual_seed(SEED)
    return [row for result in call(images / 255, torch.arange(COUNT)) for row in result]


def of_pipeline(define, folder):
    return samples(build(lambda: define(folder), COUNT, seed=SEED).run()[0])


def of_step(step, folder):
    return of_pipeline(lambda folder: fn.flip(step(decoded(folder / "images")), vertical=coin()), folder)


def coin():
    return fn.random.coin_flip()


def between(low, high):
    return fn.uniform(range=[low, high])


def floats(transform):
    return T.Compose([T.ToDtype(torch.float32, scale=True), transform])


def bands(transform):
    return audio.Compose([audio.Spectrogram(64), transform])


def random_clips(folder):
    reader = readers.Video([folder / "video.mp4"] * COUNT, 3, random_clip=True, metadata=True)
    return list(loaded(reader)[1]["frames"])


def random_frames(folder):
    steps = T.Compose([T.RandomCrop(12), T.RandomHorizontalFlip()])
    return list(loaded(readers.FrameSequence(folder / "frames", 2, 2, transform=steps, random_clip=True))[0])


def translated(folder):
    steps = v2.Compose([v2.RandomCrop(16), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    return list(loaded(torchvision.datasets.ImageFolder(folder / "images", steps))[0])


def with_boxes(folder):
    jpegs, _, _ = fn.readers.coco(annotations_file=folder / "coco.json")
    return fn.decoders.image(jpegs, file_root=folder / "images/a", annotations_file=folder / "coco.json")


def by_boxes(folder):
    jpegs, boxes, labels = fn.readers.coco(annotations_file=folder / "coco.json")
    start, size, _, _ = fn.random_bbox_crop(boxes, labels, thresholds=[0.1, 0.3], num_attempts=5)
    return fn.decoders.image_slice(jpegs, start, size, file_root=folder / "images/a")


def cases(run, prefix, table):
    return {prefix + name: partial(run, each) for name, each in table.items()}


def named(*transforms):
    return {type(each).__name__: each for each in transforms}


# A case's name is that of what it pins, and perhaps a remark after a space. These only move or look up whole numbers.
EXACT = {
    **cases(
        of_images,
        "transforms.",
        {
            **named(
                T.CenterCrop(12),
                T.FiveCrop(12),
                T.Identity(),
                T.Pad(2),
                T.PILToTensor(),
                T.RandomChannelPermutation(),
                T.RandomCrop(28, padding=1, pad_if_needed=True),
                T.RandomEqualize(),
                T.RandomErasing(0.8, value=9),
                T.RandomGrayscale(0.5),
                T.RandomHorizontalFlip(),
                T.RandomInvert(),
                T.RandomPosterize(3),
                T.RandomResize(10, 20),
                T.RandomResizedCrop(12),
                T.RandomShortestSize([10, 13, 16], 18),
                T.RandomSolarize(100),
                T.RandomVerticalFlip(),
                T.RandomZoomOut(side_range=(1, 2), p=0.7),
                T.Resize(12),
                T.RGB(),
                T.ScaleJitter((20, 20), (0.5, 1.5)),
                T.TenCrop(12),
                T.ToImage(),
                T.JPEG((10, 90)),
                T.Compose([T.RandomCrop(18), T.Compose([T.RandomInvert(), T.RandomCrop(12)])]),
                T.RandomApply([T.RandomInvert(), T.RandomHorizontalFlip()], 0.7),
                T.RandomChoice([T.RandomInvert(0.8), T.RandomHorizontalFlip(0.8), T.RandomPosterize(2)], [3, 2, 1]),
                T.RandomOrder([T.RandomInvert(0.8), T.RandomSolarize(90, 0.8), T.RandomPosterize(2, 0.8)]),
                T.Views([T.RandomCrop(12), T.Compose([T.RandomCrop(12), T.RandomInvert()])]),
            ),
            "RandomCrop without padding": T.RandomCrop(12),
            "RandomChoice with equal chances": T.RandomChoice([T.RandomInvert(1), T.RandomPosterize(2, 1)]),
            "RandomApply always and never": T.Compose([T.RandomApply([T.RandomInvert()], p) for p in (1, 0)]),
            "RandomHorizontalFlip always and never": T.Compose([T.RandomHorizontalFlip(p) for p in (1, 0)]),
            "RandomResizedCrop that seldom fits": T.RandomResizedCrop(12, (0.8, 1), (1.4, 3)),
        },
    ),
    "transforms.from_torchvision": translated,
    "readers.Video": random_clips,
    "readers.FrameSequence": random_frames,
    **cases(of_sounds, "audio.", named(audio.RandomSlice(500), audio.Slice(5, 900), audio.TrimSilence())),
    **cases(
        of_step,
        "fn.",
        {
            "flip": lambda x: fn.flip(x, horizontal=coin()),
            "random.coin_flip in two steps": lambda x: fn.flip(fn.flip(x, horizontal=(c := coin())), vertical=c),
            "crop": fn.crop,
            "crop at a drawn place": lambda x: fn.crop(x, crop=(9, 9), crop_pos_x=between(0, 9)),
            "random_crop": fn.random_crop,
            "random_resized_crop": lambda x: fn.random_resized_crop(x, resize_width=12, resize_height=12),
            "resize_crop": lambda x: fn.resize_crop(x, resize_width=12, resize_height=12),
            "resize_crop_mirror": lambda x: fn.resize_crop_mirror(
                x, resize_width=12, resize_height=12, crop_w=16, crop_h=16, mirror=coin()
            ),
            "roi_resize": lambda x: fn.roi_resize(
                x, resize_width=12, resize_height=12, roi_w=16, roi_h=16, roi_pos_x=between(0, 4), roi_pos_y=2
            ),
        },
    ),
    **cases(
        of_pipeline,
        "fn.",
        {
            "decoders.image_random_crop": lambda folder: decoded(folder / "images", fn.decoders.image_random_crop),
            "decoders.image_slice": lambda folder: decoded(folder / "images", fn.decoders.image_slice),
            "random_bbox_crop": by_boxes,
            "ssd_random_crop": lambda folder: fn.ssd_random_crop(with_boxes(folder)),
        },
    ),
}

# These compute with floats, whose last bits may differ between machines.
CLOSE = {
    **cases(
        of_images,
        "transforms.",
        {
            **named(
                T.AugMix(),
                T.AutoAugment(**SMOOTH),
                T.BoxBlur(),
                T.Brightness(),
                T.ColorJitter(0.5, 0.5, 0.5, 0.2),
                T.ColorTemperature((-50, 50)),
                T.ColorTwist((0.5, 1.5), (0, 20), (-90, 90), (0.5, 1.5)),
                T.Contrast(),
                T.ConvertImageDtype(),
                T.ElasticTransform(30, 2),
                T.Exposure((-1, 1)),
                T.FishEye(**SMOOTH),
                T.Fog((0.2, 0.8), (0.2, 0.8)),
                T.Gamma((0.5, 2)),
                T.GaussianBlur(5),
                T.Grayscale(),
                T.Hue(),
                T.Jitter(),
                T.LensCorrection(**LENS),
                T.Pixelate((20, 80)),
                T.Rain((10, 40), height=5, slant=(-20, 20)),
                T.RandAugment(3, **SMOOTH),
                T.RandomAdjustSharpness(3),
                T.RandomAffine(30, (0.2, 0.2), (0.8, 1.2), (-10, 10, -10, 10), **SMOOTH),
                T.RandomAutocontrast(),
                T.RandomPerspective(p=0.7),
                T.RandomPhotometricDistort(),
                T.RandomRotation(60, **SMOOTH),
                T.SaltAndPepper((0.05, 0.3), (0.2, 0.8), (0.7, 1), (0, 0.3)),
                T.Saturation((0, 2)),
                T.Snow((0.2, 0.8)),
                T.ToDtype(torch.float32, scale=True),
                T.ToTensor(),
                T.TrivialAugmentWide(**SMOOTH),
                T.Vignette((0.5, 4)),
                T.WarpAffine([1, 0.25, 0, 0, 0.75, 2]),
            ),
            "AugMix of fixed depth": T.AugMix(mixture_width=2, chain_depth=2, all_ops=False),
            "AutoAugment for CIFAR-10": T.AutoAugment(T.AutoAugmentPolicy.CIFAR10, **SMOOTH),
            "AutoAugment for SVHN": T.AutoAugment(T.AutoAugmentPolicy.SVHN, **SMOOTH),
            "Brightness with fixed arguments": T.Brightness(1.25, 3),
            "ColorJitter in part": T.ColorJitter(contrast=0.5, hue=0.2),
            "GaussianNoise": floats(T.GaussianNoise()),
            "Normalize": floats(T.Normalize([0.5] * 3, [0.25] * 3)),
            "RandomAffine that only turns": T.RandomAffine(30, **SMOOTH),
            "RandomErasing with noise": floats(T.RandomErasing(0.8, value="random")),
        },
    ),
    **cases(
        of_boxes,
        "transforms.",
        {
            **named(
                T.ClampBoundingBoxes(),
                T.ClampKeyPoints(),
                T.ConvertBoundingBoxFormat("XYWH"),
                T.RandomIoUCrop(),
                T.SanitizeBoundingBoxes(),
                T.SetClampingMode("hard"),
            ),
            "RandomIoUCrop with few trials": T.RandomIoUCrop(sampler_options=[0.3, 0.5], trials=3),
            "RandomZoomOut with boxes": T.RandomZoomOut(side_range=(1, 2)),
        },
    ),
    **cases(
        of_batch,
        "transforms.",
        {
            "Blend": lambda images, _: [T.Blend()(images, images.flip(0))],
            "CutMix": T.CutMix(num_classes=COUNT),
            "MixUp": T.MixUp(num_classes=COUNT),
            "MixUp with a small alpha": T.MixUp(alpha=0.2, num_classes=COUNT),
            "RandomChoice of mixes": T.RandomChoice([T.CutMix(num_classes=COUNT), T.MixUp(num_classes=COUNT)]),
        },
    ),
    **cases(
        of_sounds,
        "audio.",
        {
            **named(
                audio.Compose([audio.RandomSlice(900), audio.GaussianNoise(0.1)]),
                audio.Downmix(),
                audio.GaussianNoise((0.05, 0.3), p=0.7),
                audio.Normalize(),
                audio.PreEmphasis(),
                audio.RandomSpeed(),
                audio.Resample(6000),
                audio.Spectrogram(64),
            ),
            "GaussianNoise by its ratio": audio.GaussianNoise(snr=(0, 20)),
            "RandomSpeed in steps": audio.RandomSpeed(steps=3),
            "MelFilterBank": bands(audio.MelFilterBank(8)),
            "SpecAugment": bands(audio.SpecAugment(freq_width=8, time_width=10, p=0.8)),
            "ToDecibels": bands(audio.ToDecibels(top_db=30)),
        },
    ),
    **cases(
        of_step,
        "fn.",
        {
            "blend": lambda x: fn.blend(x, fn.flip(x, horizontal=1)),
            "blur": lambda x: fn.blur(x, window_size=between(1, 7)),
            "brightness": fn.brightness,
            "color_cast": lambda x: fn.color_cast(x, alpha=between(0, 1), rgb=(9, 90, 200)),
            "color_jitter": lambda x: fn.color_jitter(
                x, contrast=between(0.5, 1), hue=between(0, 90), saturation=between(0, 2)
            ),
            "color_temp": lambda x: fn.color_temp(x, adjustment_value=between(-50, 50)),
            "color_twist": lambda x: fn.color_twist(
                x, brightness=between(0.5, 1.5), contrast=between(0, 9), hue=between(0, 90), saturation=between(0, 2)
            ),
            "contrast": fn.contrast,
            "crop_mirror_normalize": lambda x: fn.crop_mirror_normalize(
                x, crop=(9, 9), crop_pos_x=between(0, 1), crop_pos_y=between(0, 1), mirror=coin()
            ),
            "exposure": lambda x: fn.exposure(x, exposure=between(-1, 1)),
            "fog": lambda x: fn.fog(x, intensity_factor=between(0, 1), gray_factor=between(0, 1)),
            "gamma_correction": lambda x: fn.gamma_correction(x, gamma=between(0.5, 2)),
            "gaussian_filter": fn.gaussian_filter,
            "gaussian_noise": fn.gaussian_noise,
            "hue": fn.hue,
            "hue with a seed": lambda x: fn.hue(x, seed=3),
            "jitter": fn.jitter,
            "jpeg_compression_distortion": lambda x: fn.jpeg_compression_distortion(x, quality=between(5, 90)),
            "lens_correction": lambda x: fn.lens_correction(x, **LENS),
            "non_linear_blend": lambda x: fn.non_linear_blend(x, fn.flip(x, horizontal=1), stddev=between(2, 20)),
            "pixelate": lambda x: fn.pixelate(x, pixelate_percent=between(20, 80)),
            "posterize": lambda x: fn.posterize(x, num_bits=between(1, 8)),
            "rain": lambda x: fn.rain(x, rain=between(5, 20)),
            "resize_mirror_normalize": lambda x: fn.resize_mirror_normalize(
                x, resize_width=12, resize_height=12, mirror=coin()
            ),
            "rotate": fn.rotate,
            "saturation": lambda x: fn.saturation(x, saturation=between(0, 2)),
            "shot_noise": fn.shot_noise,
            "snow": lambda x: fn.snow(x, snow=between(0.2, 0.8)),
            "snp_noise": lambda x: fn.snp_noise(x, p_noise=between(0.1, 0.3), p_salt=0.5, salt_val=1.0),
            "solarize": lambda x: fn.solarize(x, threshold=between(0, 1)),
            "spatter": fn.spatter,
            "uniform in two steps": lambda x: fn.saturation(
                fn.exposure(x, exposure=(u := between(0, 1))), saturation=u
            ),
            "vignette": lambda x: fn.vignette(x, vignette=between(0.5, 4)),
            "water": lambda x: fn.water(x, amplitude_x=between(1, 5)),
        },
    ),
    **cases(
        of_pipeline,
        "fn.random.",
        {
            "normal": lambda folder: fn.random.normal(decoded(folder / "images")),
            "uniform": lambda folder: fn.random.uniform(decoded(folder / "images")),
        },
    ),
}

CASES = EXACT | CLOSE


def arrays_of(name, folder):
    return [np.ascontiguousarray(result) for result in CASES[name](folder)]


def weighted_sum(array):
    """Any change of a draw moves it, and rounding hardly does."""
    return float(array.ravel().astype(np.float64) @ np.array([-1, 1, 2])[scrambled(array.size) % 3])


def digest(arrays, with_values):
    parts = [f"{each.dtype}{each.shape}".encode() + (each.tobytes() if with_values else b"") for each in arrays]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def pin(name, arrays):
    sums = [float(f"{weighted_sum(each):.8g}") for each in arrays] if name in CLOSE else []
    return {"digest": digest(arrays, name in EXACT), "sums": sums}


if __name__ == "__main__":
    pins = json.loads(FILE.read_text())
    with tempfile.TemporaryDirectory() as temporary:
        inputs = write_inputs(Path(temporary))
        pins |= {name: pin(name, arrays_of(name, inputs)) for name in CASES if name not in pins}
    lines = [f"{json.dumps(name)}: {json.dumps(pins[name])}" for name in sorted(pins)]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
