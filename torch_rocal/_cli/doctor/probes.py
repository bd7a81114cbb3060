"""Small runs of each family of kernels, whose results a device must share with the CPU back end or with Pillow."""

import contextlib
import functools
import io
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from torch_rocal import DataLoader, ImageBatch, audio, detection, readers
from torch_rocal import transforms as T
from torch_rocal._batch import from_list
from torch_rocal._cli.photos import paint
from torch_rocal._ops import ops
from torch_rocal._ops.libraries import EMULATE
from torch_rocal._video.colours import Tags, colours_of
from torch_rocal._video.formats import TRANSPOSE, picture
from torch_rocal.audio._decoding import Decoded

CPU = torch.device("cpu")
Results = list[torch.Tensor]

# Heights, widths and how each is saved. The first is large enough for a scan to span several thread blocks.
FILES: list[tuple[int, int, dict[str, Any]]] = [
    (200, 264, {"quality": 98, "subsampling": "4:4:4"}),
    (75, 101, {"quality": 85, "subsampling": "4:2:0", "restart_marker_rows": 1}),
    (67, 45, {"quality": 90, "subsampling": "4:2:2", "optimize": True}),
    (41, 70, {"mode": "L"}),
    (33, 38, {"mode": "CMYK"}),
]


class Probe(NamedTuple):
    run: Callable[[torch.device], Results]
    tolerance: float = 0  # For floats. Integers may then differ by one level.
    pillow: Callable[[], Results] | None = None  # The reference, where Pillow's pixels are promised.


def _photo(height: int, width: int) -> Image.Image:
    return paint(width, height, np.random.default_rng([height, width]))


def _pixels(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


def _saved(image: Image.Image, mode: str = "RGB", **options: Any) -> bytes:
    file = io.BytesIO()
    image.convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def _files(progressive: bool) -> list[bytes]:
    sizes = FILES[1:] if progressive else FILES
    return [_saved(_photo(height, width), **options, progressive=progressive) for height, width, options in sizes]


def _pngs() -> list[bytes]:
    """The first has several DEFLATE blocks and bands of rows."""
    images = [_photo(270, 150), _photo(41, 70).convert("LA"), _photo(33, 38).quantize(9), _photo(20, 45).convert("1")]
    files = [io.BytesIO() for _ in images]
    for file, image, level in zip(files, images, (6, 1, 9, 0), strict=True):
        image.save(file, "PNG", compress_level=level)
    return [file.getvalue() for file in files]


def _photos() -> list[Image.Image]:
    return [_photo(height, width) for height, width, _ in FILES[1:]]


def _batch(device: torch.device) -> ImageBatch:
    return from_list([_pixels(photo).to(device) for photo in _photos()])


def _decoder(make_files: Callable[[], list[bytes]], *, on_cpu: bool = True) -> Probe:
    """Unless it runs `on_cpu` too, the CPU back end leaves those files to Pillow."""

    def run(device: torch.device) -> Results:
        files, is_ours = make_files(), on_cpu or device != CPU or os.environ.get(EMULATE)
        with contextlib.closing(DataLoader(readers.External(files), len(files), device=device)) as loader:
            [(images, _)] = loader
            if is_ours and (left := loader.stats()["decoded_on_host"]):  # Pillow would hide the fault.
                raise RuntimeError(f"the decoder gave up on {left} of {len(files)} good files")
        return list(images)

    return Probe(run, pillow=lambda: [_pixels(Image.open(io.BytesIO(file))) for file in make_files()])


def _resize(device: torch.device) -> Results:
    """At this size all versions of Pillow take the passes in the same order."""
    batch = _batch(device)
    return [image for name in ("bilinear", "bicubic") for image in T.Resize((80, 24), name)(batch)]


def _resize_with_pillow() -> Results:
    filters = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)
    return [_pixels(photo.resize((24, 80), each)) for each in filters for photo in _photos()]


def _compress(device: torch.device) -> Results:
    return list(T.JPEG((60, 60))(_batch(device)))


def _compress_with_pillow() -> Results:
    return [_pixels(Image.open(io.BytesIO(_saved(photo, quality=60)))) for photo in _photos()]


def _each(*steps: Callable[[], Any]) -> Callable[[torch.device], Results]:
    """Runs each by itself, so that rounding does not add up."""

    def run(device: torch.device) -> Results:
        batch = _batch(device)
        return [image for step in steps for image in step()(batch)]

    return run


def _train(dtype: torch.dtype) -> T.Compose:
    normalize = [T.ToDtype(dtype, scale=True), T.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])]
    return T.Compose([T.RandomResizedCrop(40), T.RandomHorizontalFlip(), *normalize])


def _load(device: torch.device) -> Results:
    """Several batches on their way at once, of which only the crops are decoded."""
    results = []
    for dtype, layout in ((torch.float16, torch.channels_last), (torch.bfloat16, torch.contiguous_format)):
        reader = readers.External(_files(False)[1:] * 2, _train(dtype))
        with contextlib.closing(DataLoader(reader, 3, True, device=device, seed=0, memory_format=layout)) as loader:
            results += [part for batch in loader for part in batch]
    return results


def _match(device: torch.device) -> Results:
    def boxes(count: int) -> torch.Tensor:
        corners = torch.randint(60, (count, 2)).float()
        return torch.cat([corners, corners + torch.randint(8, 40, (count, 2))], 1).to(device)

    return [detection.AnchorMatcher(boxes(700)).to(device)([boxes(count) for count in (3, 0, 70)])]


def _sounds(device: torch.device) -> Results:
    """Two 16-bit sounds, unpacked as the reader does, which would need libsndfile."""
    values = torch.randint(-20000, 20000, (4000,), dtype=torch.int16).view(torch.uint8)
    table = np.array([[0, 1600, 2, 2, 22050], [6400, 777, 1, 2, 8000]])
    sounds = Decoded(values.to(device), table, {}).unpack(np.arange(2))
    return [sounds.data, audio.Resample(16000)(sounds).data, audio.GaussianNoise(0.1)(sounds).data]


def _planes(device: torch.device) -> Results:
    """An interlaced frame and a turned 10-bit one in HLG with paired chroma. The reader itself would need FFmpeg."""
    forms = [picture("yuv420p", 35, 71, 0), picture("yuv422p10le", 71, 35, TRANSPOSE)]
    planes = torch.randint(1024, (forms[1].bytes,), dtype=torch.int16).view(torch.uint8).to(device)
    frames = torch.tensor([(0, 0, *form.planes, form.turn, step, 0) for step, form in enumerate(forms, 1)])
    tags = [Tags(1, 1, 1, False, True, 0x10, 0x11, 8), Tags(9, 18, 9, True, False, 0x01, 0x01, 10)]
    colours, output = torch.from_numpy(np.stack([colours_of(each) for each in tags])), planes.new_empty((2, 3, 35, 71))
    ops(device).convert_yuv([planes], frames, colours, torch.tensor([[0, 0, 35, 71]] * 2), output, None)
    return [output]


def _torch(device: torch.device) -> Results:
    return [torch.arange(1000, device=device).mul(3).cumsum(0)]


TORCH = "torch itself"
PROBES = {
    TORCH: Probe(_torch),
    "JPEG, sequential": _decoder(functools.partial(_files, False)),
    "JPEG, progressive": _decoder(functools.partial(_files, True)),
    "PNG": _decoder(_pngs, on_cpu=False),
    "resize": Probe(_resize, pillow=_resize_with_pillow),
    "colours": Probe(_each(lambda: T.ColorJitter(hue=0.3), T.Gamma, T.Vignette, T.GaussianNoise, T.ToTensor), 1e-5),
    "statistics": Probe(_each(lambda: T.RandomEqualize(1), lambda: T.ColorJitter(contrast=0.5)), 1e-5),
    "warps": Probe(_each(lambda: T.RandomAffine(40, shear=10, interpolation="bilinear")), 1e-5),
    "filters": Probe(
        _each(lambda: T.GaussianBlur(7), lambda: T.GaussianBlur(15, 4.0), lambda: T.RandomAdjustSharpness(2, 1)), 1e-5
    ),
    "JPEG artefacts": Probe(_compress, pillow=_compress_with_pillow),
    "anchor matching": Probe(_match),
    "video colours": Probe(_planes),
    "audio": Probe(_sounds, 1e-4),
    "loader": Probe(_load),
}


@contextlib.contextmanager
def _without_emulator() -> Iterator[None]:
    setting = os.environ.pop(EMULATE, None)
    try:
        yield
    finally:
        os.environ.update({} if setting is None else {EMULATE: setting})


def run_probe(name: str, device_name: str) -> dict[str, Any]:
    """The CPU back end can be compared only with Pillow. Elsewhere it is just run."""
    probe, device = PROBES[name], torch.device(device_name)

    def run(on: torch.device) -> Results:
        torch.manual_seed(0)
        results = probe.run(on)
        if any(result.device != on for result in results):
            raise RuntimeError(f"the results are not on {on}")
        return [result.cpu() for result in results]

    results = run(device)
    if probe.pillow is None and device == CPU and not os.environ.get(EMULATE):
        return {"status": "ran", "reference": None, "detail": "with nothing to compare it with"}
    with _without_emulator():
        reference, wanted = ("Pillow", probe.pillow()) if probe.pillow else ("the CPU", run(CPU))
    is_close, detail = compare(results, wanted, probe.tolerance)
    return {"status": "ok" if is_close else "failed", "reference": reference, "detail": f"{detail} {reference}"}


def compare(results: Results, wanted: Results, tolerance: float) -> tuple[bool, str]:
    if [(each.shape, each.dtype) for each in results] != [(each.shape, each.dtype) for each in wanted]:
        return False, "has other shapes or types than"
    wrong, total, largest = 0, 0, 0.0
    for result, other in zip(results, wanted, strict=True):
        errors = (result.double() - other.double()).abs().nan_to_num(torch.inf, torch.inf)
        wrong += int((errors > (tolerance if result.is_floating_point() else int(tolerance > 0))).sum())
        total, largest = total + errors.numel(), max(largest, float(errors.max()))
    if wrong:
        return False, f"{wrong:,} of {total:,} values differ, by up to {largest:.3g}, from"
    return True, f"within {largest:.3g} of" if largest else "equal to"
