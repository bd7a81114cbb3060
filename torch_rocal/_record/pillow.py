"""Records those of Pillow's functions that are no methods, or that would look at pixels on the way."""

import contextlib
import functools
import operator
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from torch_rocal._record import jpegs, pngs
from torch_rocal._record.cores import Change, Core, Pixels, image_of, levels_of
from torch_rocal._record.files import read
from torch_rocal._record.hooks import Hooks
from torch_rocal._record.images import Degenerate, RecordedImage, core_of, recorded
from torch_rocal._record.pictures import Picture, has_kernels, objection_to
from torch_rocal._record.recorder import Unknown, state
from torch_rocal._record.tensors import Function

hooks = Hooks()
os.register_at_fork(after_in_child=hooks.after_fork)

_MODES = ("RGB", "L")
_OPENERS: dict[int, Function] = {jpegs.SIGNATURE[0]: jpegs.open_jpeg, pngs.SIGNATURE[0]: pngs.open_png}
_MOST_ARRAY_PIXELS = 256 * 256  # Sending a larger one to the device whole may cost more than Pillow's work on a part.
_ENHANCEMENTS = {
    ImageEnhance.Brightness: "brightness",
    ImageEnhance.Color: "pillow_saturation",
    ImageEnhance.Contrast: "pillow_contrast",
    ImageEnhance.Sharpness: "pillow_sharpness",
}


def records(module: str, name: str) -> Callable[[Function], Function]:
    """The decorated function is tried first while this thread records. If it raises, the library has the last word."""

    def add(attempt: Function) -> Function:
        @hooks.on(module, name)
        def call(original: Function, /, *arguments: Any, **options: Any) -> Any:
            if state.recorder is not None:
                try:
                    return attempt(original, *arguments, **options)
                except Exception:
                    pass
            return original(*arguments, **options)

        return attempt

    return add


def after(image: Any, kind: str, change: Change, call: Function, *, keeps_info: bool, mode: str | None = None) -> Any:
    """The image after a step, which `call` makes of a plain one."""
    core = _plain_core_of(image)
    return image._with(core.then(kind, change, lambda pixels: call(image_of(pixels)).im, mode), keeps_info=keeps_info)


def _plain_core_of(image: Any) -> Core:
    """Of an image with no palette and no transparent colour, for which each function has rules of its own."""
    core = core_of(image)
    if core.mode not in _MODES or "transparency" in image.__dict__.get("info", ()):
        raise Unknown
    return core


def padded(image: Any, kind: str, change: Change, call: Function) -> Any:
    """Like `after`, for padding. One pixel with the image's palette and `info` shows what becomes of those."""
    core = core_of(image)
    if core.mode != "P" and "transparency" not in vars(image).get("info", ()):
        return after(image, kind, change, call, keeps_info=False)
    palette, info = image.palette and image.palette.copy(), dict(image.info)

    def made_of(pixels: Pixels) -> Image.Image:
        plain = image_of(pixels)
        plain.palette, plain.info = palette and palette.copy(), dict(info)
        (result := call(plain)).load()
        return result

    pixel = Image.new(core.mode, (1, 1))
    pixel.palette = palette and palette.copy()
    if palette:
        pixel.im.putpalette(palette.mode, palette.mode, palette.tobytes())
    model, result = made_of(pixel.im), image._with(core.then(kind, change, lambda pixels: made_of(pixels).im))
    result.palette, result.info = model.palette, model.info
    return result


@hooks.on("PIL.Image", "open")
def _open(original: Function, /, fp: Any, mode: str = "r", formats: Any = None) -> Image.Image:
    if (recorder := state.recorder) is None:
        return original(fp, mode, formats)
    signatures = (jpegs.SIGNATURE, pngs.SIGNATURE) if recorder.abilities.decodes_png else (jpegs.SIGNATURE,)
    found = read(fp, signatures, recorder.parcel) if mode == "r" and formats is None else None
    if found is not None and (stand_in := _OPENERS[found[0][0]](*found)) is not None:
        recorder.note(stand_in._header)
        return stand_in
    image = original(fp, mode, formats)
    objection = found and objection_to(found[1], len(found[0]))
    what = f"it opens {image.format} files of mode {image.mode}"
    recorder.blame(f"a {image.format} is left to Pillow: {objection}" if objection else what)
    return image


@hooks.on("PIL.Image", "fromarray")
def _from_array(original: Function, /, *arguments: Any, **options: Any) -> Image.Image:
    """Pillow copies an RGB array. A grey one it shares, so that may yet change."""
    image, recorder = original(*arguments, **options), state.recorder
    if recorder is None or image.mode != "RGB" or not 0 < image.width * image.height <= _MOST_ARRAY_PIXELS:
        return image
    if not has_kernels():
        return image
    picture = Picture.of(np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, 3))
    recorder.note(picture.origin)
    return recorded(Core(picture, "RGB", lambda: image.im))


def _start_enhancing(kind: Any, original: Function, self: Any, image: Any) -> None:
    core = _plain_core_of(image)
    degenerate = Degenerate(core, _ENHANCEMENTS[kind], lambda plain: kind(plain).degenerate)
    self.image = image
    self.degenerate = image._with(degenerate, keeps_info=kind in (ImageEnhance.Color, ImageEnhance.Sharpness))
    if kind is ImageEnhance.Color:
        self.intermediate_mode = "L"


for _kind in _ENHANCEMENTS:
    records("PIL.ImageEnhance", f"{_kind.__name__}.__init__")(functools.partial(_start_enhancing, _kind))


@records("PIL.Image", "blend")
def _blend(original: Function, im1: Any, im2: Any, alpha: float) -> Image.Image:
    degenerate, core = im1._im, core_of(im2)
    if not isinstance(degenerate, Degenerate) or degenerate.core is not core or min(core.size) < 3:
        raise Unknown

    def make(pixels: Pixels) -> Pixels:
        plain = image_of(pixels)
        return original(degenerate.make(plain), plain, alpha).im

    alpha = +alpha if isinstance(alpha, int | float) else alpha.item()
    return im1._with(core.then(degenerate.step, lambda picture: picture.step(degenerate.step, alpha), make))


@records("PIL.ImageOps", "autocontrast")
def _autocontrast(original: Function, image: Any, cutoff: Any = 0) -> Image.Image:
    shares = cutoff if isinstance(cutoff, tuple) else (cutoff, cutoff)
    darkest, brightest = (int(image.width * image.height * share // 100) for share in shares)
    if not (0 <= min(shares) <= max(shares) <= 100):
        raise Unknown
    change = operator.methodcaller("step", "pillow_autocontrast", darkest, brightest)
    return after(image, "autocontrast", change, lambda plain: original(plain, cutoff), keeps_info=True)


@records("PIL.ImageOps", "equalize")
def _equalize(original: Function, image: Any) -> Image.Image:
    return after(image, "equalize", lambda picture: picture.step("equalize"), original, keeps_info=True)


@records("PIL.ImageOps", "expand")
def _expand(original: Function, image: Any, border: Any = 0, fill: Any = 0) -> Image.Image:
    if core_of(image).mode == "P" and type(fill) is not int:  # A colour would be looked up in its palette.
        raise Unknown
    margins, levels = [*map(operator.index, ImageOps._border(border))], levels_of(fill, image.mode)
    change = operator.methodcaller("pad", margins, levels)
    return padded(image, "pad by expanding", change, lambda plain: original(plain, border, fill))


@records("PIL.Image", "Image.paste")
def _paste(original: Function, self: Any, im: Any, box: Any = None) -> None:
    left, top, *far = box = tuple(map(operator.index, box or (0, 0)))
    if isinstance(im, Image.Image):
        if far not in ([], [left + im.width, top + im.height]):
            raise Unknown
        self._im, self.__class__ = _on_canvas(original, self, core_of(im), left, top), RecordedImage
        return
    core, levels, (right, bottom) = core_of(self), levels_of(im, self.mode), far
    if max(map(abs, box)) > 1 << 20:
        raise Unknown

    def make(pixels: Pixels) -> Pixels:
        original(plain := image_of(pixels.copy()), im, box)
        return plain.im

    self._im = core.then(
        "paste", lambda picture: picture.step("erase", top, left, bottom - top, right - left, *levels), make
    )


def _on_canvas(paste: Function, canvas: Image.Image, core: Core, left: int, top: int) -> Core:
    """Pasting on a new image of one colour is padding."""
    mode, size = canvas.mode, canvas.size
    # An `ImageDraw`, or what `load` has returned, would go on with the pixels that it has.
    is_shared = sys.getrefcount(canvas._im) > _UNSHARED
    if type(canvas) is not Image.Image or mode != core.mode or is_shared or canvas.readonly:
        raise Unknown
    if not (colors := canvas.getcolors(1)):
        raise Unknown
    color = colors[0][1]

    def make(pixels: Pixels) -> Pixels:
        paste(plain := Image.new(mode, size, color), image_of(pixels), (left, top))
        return plain.im

    levels = levels_of(color, mode)
    return core.then("canvas", lambda picture: picture.crop((-top, -left, size[1], size[0]), levels), make)


with contextlib.closing(Image.new("L", (1, 1))) as _lone:
    _UNSHARED = sys.getrefcount(_lone._im)
