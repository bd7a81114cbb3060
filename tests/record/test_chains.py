"""Seeded random chains of calls give the stock loader's batches, whether the calls are known or not."""

import copy
import io
import pickle
import random
import warnings

import numpy as np
import pngs
import pytest
import torch
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from recorded import Samples, assert_on_device, compare
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as F1
from torchvision.transforms.v2 import functional as F2

pytestmark = pytest.mark.filterwarnings("ignore:.*stock way")
F = torch.nn.functional
KERNELS = [getattr(ImageFilter, name) for name in ("BLUR", "CONTOUR", "DETAIL", "EMBOSS", "SHARPEN", "SMOOTH_MORE")]
ENHANCERS = [ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Sharpness]


def size(r):
    return r.randint(8, 70), r.randint(8, 70)


def part(image, r, draw):
    w, h = image.size
    return draw(0, w // 4), draw(0, h // 4), w - draw(0, w // 4), h - draw(0, h // 4)


def color(image, r):
    return r.choice([r.randrange(256), "teal", tuple(r.randrange(256) for _ in image.getbands())])


def near(r, *values):
    return [value + r.uniform(-0.2, 0.2) * (20 if abs(value) > 1 else 1) for value in values]


def warp(image, r):
    w, h = image.size
    method, numbers = r.choice(
        [
            (Image.AFFINE, near(r, 1, 0, 2, 0, 1, 2)),
            (Image.AFFINE, (1, 0, r.randint(-5, 5), 0, r.uniform(0.5, 2), 0)),
            (Image.EXTENT, near(r, 2, 2, w, h)),
            (Image.PERSPECTIVE, [*near(r, 1, 0, 2, 0, 1, 2), r.uniform(0, 0.004), r.uniform(0, 0.004)]),
            (Image.QUAD, near(r, 2, 2, 2, h, w, h, w, 2)),
        ]
    )
    return image.transform(size(r), method, numbers, r.choice([0, 2, 3]), fillcolor=r.choice([None, color(image, r)]))


def in_place(change):
    def step(image, r):
        image = image.copy()
        change(image, r)
        return image

    return step


def on_canvas(image, r):
    canvas = Image.new(image.mode, size(r), color(image, r))
    canvas.paste(image, (r.randint(-4, 6), r.randint(-4, 6)))
    return canvas


def through_hsv(image, r):
    turn = r.randrange(256)
    table = [(level + turn) % 256 for level in range(256)] + list(range(256)) * 2
    return image.convert("RGB").convert("HSV").point(table).convert("RGB")


KNOWN = [
    lambda image, r: image.resize(size(r), r.choice(list(Image.Resampling))),
    lambda image, r: image.resize(size(r), r.choice(list(Image.Resampling)), part(image, r, r.uniform)),
    lambda image, r: image.resize((9, 8), r.choice([1, 2, 3]), part(image, r, r.randint), r.choice([1.0, 1.5, 3.0])),
    lambda image, r: image.crop(part(image, r, r.uniform)),
    lambda image, r: image.crop((r.randint(-9, 0), r.randint(-9, 0), *size(r))),
    lambda image, r: image.resize((50, 61)).reduce((r.randint(1, 5), r.randint(1, 5)), (3, 2, 49, 60)),
    lambda image, r: image.transpose(r.randrange(7)),
    lambda image, r: image.rotate(r.choice([90, 180, r.uniform(-180, 180)]), r.choice([0, 2, 3]), r.random() < 0.5),
    lambda image, r: image.rotate(r.uniform(0, 40), 2, center=(3, 4), translate=(1, -2), fillcolor=color(image, r)),
    warp,
    lambda image, r: image.convert(r.choice(["L", "RGB", None])),
    through_hsv,
    lambda image, r: image.point(lambda level, factor=r.random(): level * factor),  # noqa: B008
    lambda image, r: r.choice(ENHANCERS)(image).enhance(r.choice([0, 1, r.uniform(-0.5, 2.5)])),
    lambda image, r: ImageOps.autocontrast(image, r.choice([0, 2.5, (1, 20)])),
    lambda image, r: r.choice([ImageOps.equalize, ImageOps.invert, ImageOps.mirror, ImageOps.grayscale])(image),
    lambda image, r: ImageOps.solarize(ImageOps.posterize(image, r.randint(3, 8)), r.randrange(256)),
    lambda image, r: ImageOps.expand(image, r.choice([2, (1, 3), (0, 1, 2, 3)]), color(image, r)),
    lambda image, r: r.choice([ImageOps.fit, ImageOps.pad])(image.resize((40, 45)), (r.randint(20, 50), 30)),
    lambda image, r: ImageOps.exif_transpose(image),
    lambda image, r: image.resize((30, 20)).filter(r.choice(KERNELS)),
    lambda image, r: image.filter(ImageFilter.Kernel((3, 3), [r.uniform(-1, 2) for _ in range(9)], 4, r.randint(0, 9))),
    lambda image, r: image.filter(r.choice([ImageFilter.GaussianBlur, ImageFilter.BoxBlur])(r.uniform(0, 4))),
    lambda image, r: image.filter(ImageFilter.GaussianBlur((r.uniform(0, 30), r.choice([0, 1])))),
    in_place(lambda image, r: image.paste(color(image, r), (r.randint(-3, 5), r.randint(-3, 5), *size(r)))),
    lambda image, r: in_place(lambda own, _: own.thumbnail((20, 25)))(image.resize((90, 100)), r),
    on_canvas,
    lambda image, r: r.choice([F1, F2]).adjust_hue(image, r.uniform(-0.5, 0.5)),
    lambda image, r: r.choice([F1, F2]).adjust_gamma(image, r.uniform(0.5, 2)),
    lambda image, r: r.choice([F1, F2]).rgb_to_grayscale(image, r.choice([1, 3])),
    lambda image, r: r.choice([F1, F2]).pad(
        image, [1, 2, 3, 0], 7, r.choice(["constant", "edge", "reflect", "symmetric"])
    ),
    lambda image, r: r.choice([F1.adjust_brightness, F1.adjust_contrast, F1.adjust_saturation])(image, r.uniform(0, 2)),
    lambda image, r: F1.resized_crop(
        F1.hflip(image), r.randint(-3, 3), r.randint(-3, 3), *size(r), size(r), r.choice(list(F1.pil_modes_mapping))
    ),
    lambda image, r: image.point([r.randrange(256) for _ in range(256 * len(image.getbands()))]),
    lambda image, r: F1.to_pil_image(F1.pil_to_tensor(image).flip(-1)),
]


def draw_before_pasting(image, r):
    canvas = Image.new(image.mode, (40, 40))
    draw = ImageDraw.Draw(canvas)
    canvas.paste(image, (2, 2))
    draw.line((0, 0, 30, 20), 200)
    return canvas


def poke(image, r):
    pixels = image.load()
    pixels[1, 2] = pixels[2, 1]


def saved(image, r):
    image.save(file := io.BytesIO(), "JPEG", quality=r.randint(20, 90))
    return Image.open(file)


def refused(call):
    def step(image, r):
        with pytest.raises((ValueError, TypeError, OSError)) as caught:
            call(image)
        image = image.copy()
        image.info["error"] = repr(caught.value)
        return image

    return step


UNKNOWN = [
    lambda image, r: image.filter(
        r.choice([ImageFilter.MedianFilter(3), ImageFilter.UnsharpMask(), ImageFilter.ModeFilter])
    ),
    lambda image, r: image.convert(r.choice(["1", "P", "RGBA", "YCbCr", "CMYK", "F"])).convert("RGB"),
    lambda image, r: Image.merge("RGB", image.convert("RGB").split()[::-1]),
    lambda image, r: ImageChops.difference(image, image.transpose(0)),
    lambda image, r: Image.blend(image, image.transpose(1), 0.3),
    lambda image, r: ImageEnhance.Contrast(image).degenerate,
    lambda image, r: ImageOps.autocontrast(image, ignore=0, preserve_tone=True),
    lambda image, r: Image.fromarray(np.array(image)[::-1]),
    lambda image, r: image.point(lambda level: level * 2 - 100),
    lambda image, r: image.crop((200, 200, 210, 210)),
    lambda image, r: image.transform((20, 20), Image.MESH, [((0, 0, 20, 20), (0, 0, 0, 9, 9, 9, 9, 0))]),
    lambda image, r: r.choice([copy.copy, copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))])(image),
    lambda image, r: (
        image.copy() if image.copy() == image.copy() != image.rotate(90, translate=(1, 1)) else image.rotate(5)
    ),
    in_place(lambda image, r: ImageDraw.Draw(image).rectangle((1, 1, 5, 6), color(image, r))),
    in_place(lambda image, r: image.paste(image.rotate(180), (3, 3))),
    in_place(poke),
    draw_before_pasting,
    saved,
    refused(lambda image: image.resize((0, 5))),
    refused(lambda image: image.resize((5.5, 5))),
    refused(lambda image: image.resize((5, 5), box=(0, 0, 999, 3))),
    refused(lambda image: image.transpose(9)),
    refused(lambda image: image.point([1, 2, 3])),
    refused(lambda image: image.rotate(5, Image.LANCZOS)),
    refused(lambda image: F1.adjust_hue(image, 0.7)),
    refused(lambda image: ImageEnhance.Color(image).enhance("much")),
]


def chain(paths, steps, number):
    """Any earlier image may be taken up again, so that a step which changed one would show."""
    r = random.Random(number)
    images = [Image.open(paths[number % len(paths)])]
    for _ in range(r.randint(1, 5)):
        images.append(r.choice(steps)(images[-1] if r.random() < 0.8 else r.choice(images), r))
    return [
        (F1.pil_to_tensor(image), type(image), image.size, image.mode, image.format, sorted(image.info.items()))
        for image in images
    ]


def test_chains_of_known_calls_run_in_the_kernels(paths, device):
    dataset = Samples(300, lambda number: chain(paths, KNOWN, number))
    assert_on_device(compare(dataset, device, 50, collate_fn=list), 300)


def test_chains_with_unknown_calls_make_no_difference(paths, hardware):
    dataset = Samples(500, lambda number: chain(paths, KNOWN + UNKNOWN, number))
    loader = compare(dataset, hardware, 50, collate_fn=list)
    assert loader.stats()["decoded_on_device"] > 400
    assert "Pillow makes the pixels" in loader.explain()


KNOWN_FOR_MASKS = [
    lambda mask, r: mask.resize(size(r), Image.NEAREST if mask.mode == "L" else r.choice([None, 0, 2])),
    lambda mask, r: mask.crop(part(mask, r, r.uniform)),
    lambda mask, r: mask.crop((r.randint(-9, 0), r.randint(-9, 0), *size(r))),
    lambda mask, r: mask.transpose(r.randrange(7)),
    lambda mask, r: mask.rotate(r.uniform(-180, 180), expand=r.random() < 0.5, fillcolor=r.choice([None, 255])),
    lambda mask, r: mask.copy(),
    lambda mask, r: ImageOps.expand(mask, (1, 3), r.randrange(256)),
    lambda mask, r: r.choice([F1, F2]).pad(mask, [1, 2, 3, 0], 255, r.choice(["constant", "edge", "reflect"])),
    lambda mask, r: r.choice([F1, F2]).affine(mask, r.uniform(0, 90), [1, 2], 1.1, [3, 0], fill=r.randrange(256)),
    lambda mask, r: F1.resized_crop(F1.hflip(mask), 1, 2, 6, 5, size(r), InterpolationMode.NEAREST),
]
UNKNOWN_FOR_PNGS = [
    lambda image, r: image.convert(r.choice([None, "RGB", "L", "RGBA", "LA", "P", "1", "I"])),
    lambda image, r: image.resize(size(r), r.choice([0, 2, 3])),
    lambda image, r: image.rotate(20, r.choice([0, 2]), fillcolor=r.choice([None, "teal"])),
    lambda image, r: ImageOps.expand(image, 2, "teal"),
    lambda image, r: image.crop((200, 200, 210, 210)),
    lambda image, r: image.point(lambda level: level // 2),
    lambda image, r: image.filter(ImageFilter.BLUR),
    lambda image, r: r.choice(ENHANCERS)(image).enhance(0.5),
    lambda image, r: F1.adjust_saturation(image, 0.5),
    lambda image, r: r.choice([ImageOps.equalize, ImageOps.invert, ImageOps.exif_transpose, copy.deepcopy])(image),
    lambda image, r: (image.load(), image.putpalette(r.randbytes(768)), image)[2],
    lambda image, r: image.paste(3, (1, 1, 5, 5)) or image,
    lambda image, r: image.thumbnail((12, 12)) or image,
    lambda image, r: image.apply_transparency() or image,
    on_canvas,
]


def png_for(number, forms):
    r = random.Random(number)
    kind, depth = forms[number % len(forms)]
    file = pngs.png(r.randint(20, 40), r.randint(20, 40), kind, depth, number % 3, piece=r.choice([100, 8192]))
    keys = {pngs.GRAY: [b"\0\1"], pngs.RGB: [b"\0\1\0\2\0\3"], pngs.PALETTE: [b"\xff\0", b"\x80"]}.get(kind)
    file = pngs.with_chunk(file, b"tRNS", r.choice(keys)) if keys and r.random() < 0.3 else file
    return pngs.with_chunk(file, b"tEXt", b"Title\0cat", last=r.random() < 0.5) if r.random() < 0.5 else file


def png_chain(file, number, first, steps):
    """Errors and warnings count among the results."""
    r, results = random.Random(number), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        images = [first(Image.open(io.BytesIO(file)), r)]
        for _ in range(r.randint(1, 4)):
            try:
                images.append(r.choice(steps)(images[-1] if r.random() < 0.8 else r.choice(images), r))
            except (ValueError, TypeError, OSError, NotImplementedError) as error:
                results.append(repr(error))
    for image in images:
        palette = image.palette and bytes(image.palette.palette)
        results.append((F1.pil_to_tensor(image), type(image), image.mode, palette, sorted(image.info.items())))
    return results, [str(each.message) for each in caught], images[-1]


def test_chains_on_pngs_of_every_kind_run_in_the_kernels(kernels):
    files = [png_for(number, [form for form in pngs.FORMS if form != (pngs.GRAY, 16)]) for number in range(140)]

    def first(image, r):
        image = image.convert(r.choice(["RGB", "L"]))
        image.info["was"] = image.info.pop("transparency", None)
        return image

    dataset = Samples(140, lambda number: png_chain(files[number], number, first, KNOWN)[:2])
    loader = compare(dataset, kernels, 70, collate_fn=list)
    assert loader.stats()["decoded_on_device"] >= 140  # A grey file may be wanted in both modes.
    assert "Pillow makes" not in loader.explain()


def test_chains_on_masks_run_in_the_kernels(kernels):
    forms = [(pngs.GRAY, 8), (pngs.GRAY, 2), *((pngs.PALETTE, depth) for depth in (1, 2, 4, 8))]
    files = [png_for(number, forms) for number in range(180)]
    dataset = Samples(180, lambda number: png_chain(files[number], number, lambda mask, _: mask, KNOWN_FOR_MASKS)[:2])
    assert_on_device(compare(dataset, kernels, 60, collate_fn=list), 180)


def test_chains_on_pngs_with_unknown_calls_make_no_difference(kernels):
    forms = pngs.FORMS + [(pngs.PALETTE, 8), (pngs.GRAY, 8)] * 4
    files = [png_for(number, forms) for number in range(230)]

    def make(number):
        *results, last = png_chain(files[number % 230], number, lambda own, _: own, KNOWN_FOR_MASKS + UNKNOWN_FOR_PNGS)
        return results, last.getpalette(), last.mode == "P" and last.im.convert("RGB").histogram()

    assert compare(Samples(900, make), kernels, 100, collate_fn=list).stats()["decoded_on_device"] > 200


def as_floats(x):
    return x if x.dtype == torch.float32 else x.float()


def changed(change):
    """In place, so that the tensors which share its memory change too."""

    def step(x, r):
        change(x, r)
        return x

    return step


def add_in_place(x, r):
    x += 0.5
    x /= 3
    x[:] *= torch.tensor([1.0, 2, 3])[: len(x), None, None]
    return x


KNOWN_FOR_TENSORS = [
    lambda x, r: x.to(torch.float32).div(255),
    lambda x, r: as_floats(x) * r.random() - 0.25,
    lambda x, r: 1 - 2 * as_floats(x) * np.float32(r.random()),
    lambda x, r: (x if x.dtype == torch.uint8 else x.float()) / 255.0,
    lambda x, r: add_in_place(as_floats(x).clone(), r),
    lambda x, r: (as_floats(x) - torch.rand(len(x), 1, 1)) / (torch.rand(len(x), 1, 1) + 1),
    lambda x, r: r.choice([F1, F2]).normalize(as_floats(x), [0.4, 0.5, 0.6][: len(x)], [0.2]),
    lambda x, r: F2.normalize(as_floats(x).clone(), [0.4], [0.2], inplace=True),
    lambda x, r: F2.to_dtype(x, r.choice([torch.float32, torch.float16, torch.bfloat16]), scale=True),
    lambda x, r: F1.convert_image_dtype(x),
    lambda x, r: x.flip(r.choice([-1, 1])),
    lambda x, r: torch.flip(x, (1, 2)),
    lambda x, r: x[:, r.randint(0, 2) :, : -r.randint(1, 3)],
    lambda x, r: x.contiguous(),
    lambda x, r: x[[2, 0, 1]] if len(x) == 3 else x,
    lambda x, r: F2.permute_channels(x, torch.randperm(len(x))),
    lambda x, r: x.permute(1, 2, 0).contiguous().permute(2, 0, 1),
    lambda x, r: x[None].clone().squeeze(0).detach(),
    lambda x, r: torch.stack([x, x.flip(-1)])[1],
    lambda x, r: F2.crop(x, -2, 3, 30, 33),
    lambda x, r: F2.pad(x, [1, 2, 3, 4], 3),
    lambda x, r: F.pad(as_floats(x), (2, 1, 0, 3), r.choice(["reflect", "replicate"])),
    lambda x, r: F2.resize(x if x.dtype == torch.uint8 else x.float(), [33, 29], InterpolationMode.NEAREST_EXACT),
    lambda x, r: F2.to_image(x),
    lambda x, r: F2.pad(F2.horizontal_flip(tv_tensors.Mask(x)), [1], 9).as_subclass(torch.Tensor),
    lambda x, r: F2.erase(x, 1, 2, 5, 6, torch.rand(len(x), 5, 6) * 99),
    changed(lambda x, r: F1.erase(x, 3, 1, 4, 9, torch.tensor([7]), inplace=True)),
    changed(lambda x, r: x[:, 2:5].fill_(9)),
    changed(lambda x, r: x.__setitem__((..., slice(-4, 99), slice(2)), torch.rand(2, 4, len(x)).permute(2, 1, 0) * 99)),
    changed(lambda x, r: x.permute(2, 1, 0).__setitem__(slice(1, 3), torch.rand(x.shape[1], 1) * 99)),
]
UNKNOWN_FOR_TENSORS = [
    lambda x, r: x - x.float().mean().to(x.dtype),
    lambda x, r: x.flip(0),
    lambda x, r: x.long(),
    lambda x, r: torch.as_tensor(x, dtype=r.choice([torch.int64, torch.float32, torch.uint8])),
    lambda x, r: F.pad(x.long(), (1, 1, 0, 2), value=r.choice([255, -100, 300])),
    changed(lambda x, r: x[:, :2].fill_(300) if x.dtype == torch.int64 else None),
    lambda x, r: x[:1],
    lambda x, r: x.transpose(1, 2),
    lambda x, r: x.reshape(-1).view(x.shape),
    lambda x, r: x + torch.ones_like(x),
    lambda x, r: x.double().float(),
    lambda x, r: torch.ones(x.shape).as_subclass(type(x)) + x,
    lambda x, r: torch.from_numpy(np.asarray(x.float())),
    lambda x, r: r.choice([copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))])(x),
    lambda x, r: torch.cat([x, x], 2),
    lambda x, r: torch.as_tensor(x).clamp(0, 99),
    changed(lambda x, r: x[0].zero_()),
    changed(lambda x, r: x[:, 1:].mul_(2)),
    changed(lambda x, r: x.__setitem__(x > 50, 3)),
    changed(lambda x, r: x.float().numpy().__setitem__((0, 1), 5)),
    changed(lambda x, r: x.copy_(x.flip(1))),
    changed(lambda x, r: repr(x)),
]


def tensor_chain(paths, steps, number):
    r = random.Random(number)
    tensors = [r.choice([F1.to_tensor, F1.pil_to_tensor, F2.to_image])(Image.open(paths[number % len(paths)]))]
    for _ in range(r.randint(1, 6)):
        tensors.append(r.choice(steps)(tensors[-1] if r.random() < 0.7 else r.choice(tensors), r))
    return [(x, x.is_contiguous(), isinstance(x, tv_tensors.Image), type(x) is torch.Tensor) for x in tensors]


def test_chains_of_known_calls_on_tensors_run_in_the_kernels(paths, device):
    dataset = Samples(300, lambda number: tensor_chain(paths, KNOWN_FOR_TENSORS, number))
    assert_on_device(compare(dataset, device, 50, collate_fn=list), 300)


def test_tensors_share_memory_as_ever_when_some_calls_are_unknown(paths, hardware):
    dataset = Samples(600, lambda number: tensor_chain(paths, KNOWN_FOR_TENSORS + UNKNOWN_FOR_TENSORS, number))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        assert compare(dataset, hardware, 50, collate_fn=list).stats()["decoded_on_device"] > 100


@pytest.mark.parametrize("module", [F1, F2], ids=["v1", "v2"])
@pytest.mark.parametrize("convert", [F1.to_tensor, F1.pil_to_tensor])
def test_resizing_and_blurring_a_tensor_is_within_a_level_and_listed(paths, device, module, convert):
    def make(number):
        r, x = random.Random(number), convert(Image.open(paths[number % 12]))
        mode = r.choice([InterpolationMode.BILINEAR, InterpolationMode.BICUBIC])
        return module.resize(x, size(r), mode, antialias=r.random() < 0.7), module.gaussian_blur(x, [5, 3], [0.8, 1.3])

    loader = compare(Samples(48, make), device, 48, 1 if convert is F1.pil_to_tensor else 1e-5, collate_fn=list)
    assert_on_device(loader, 48)
    assert "a bicubic resize of a tensor" in loader.explain()
    assert "Gaussian blur" in loader.explain()
