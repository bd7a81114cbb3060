"""PIL images that have no pixels until something asks for them."""

import contextlib
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from PIL import Image, ImageFilter

from torch_rocal._record.aliases import SHOWN_CLASS, Alias
from torch_rocal._record.cores import MODES, Core, Pixels, image_of
from torch_rocal._record.keeping import lock
from torch_rocal._record.recorder import Unknown, state

_KNOWN_FILTERS = (ImageFilter.BuiltinFilter.filter, ImageFilter.GaussianBlur.filter, ImageFilter.BoxBlur.filter)
BLANK = {name: value for name, value in vars(Image.Image()).items() if name != "info"}

_watchers: list[Callable[[types.FrameType], None]] = []
on_export = _watchers.append  # Its function is given the frame that asks for an image as an array.


class _Shell(Image.Image):
    """Shares an image's attributes, but hands its `Core` to Pillow's methods."""

    info: Any = types.MappingProxyType(
        {}
    )  # Until the file's header is parsed. No JPEG's has what the methods look for.

    def load(self) -> None:
        pass

    def _new(self, im: Any) -> Image.Image:
        own = vars(self)
        if not isinstance(im, Core | Degenerate):
            _find_info(own)
            return super()._new(im)
        return _made_of(own, im, _Shell)

    def transform(
        self, size: Any, method: Any, data: Any = None, resample: Any = 0, fill: int = 1, fillcolor: Any = None
    ) -> Image.Image:
        """Pillow's would fill a new image, and have that one's core do the work."""
        try:
            width, height = size
            if type(width) is not int or type(height) is not int:
                raise Unknown
            canvas: Any = types.SimpleNamespace(load=int, im=types.SimpleNamespace())
            canvas.im.transform = lambda _, __, *arguments: vars(canvas).update(arguments=arguments[:3])
            Image.Image._Image__transformer(canvas, (0, 0, width, height), self, method, data, resample)  # type: ignore[attr-defined]
            return self._new(self.im.warped((width, height), fillcolor, *canvas.arguments))
        except Exception:
            pass
        plain = self._new(self.im.pixels())
        return plain.transform(size, method, data, resample, fill, fillcolor)


def _made_of(attributes: dict[str, Any], core: Any, cls: type[Image.Image], keeps_info: bool = True) -> Image.Image:
    """An image with that core, which a step has made of the one with those attributes."""
    image, own = object.__new__(cls), BLANK.copy()
    own["_im"], own["_mode"], own["_size"] = core, core.mode, core.size
    if core.mode == "P":
        own["palette"] = attributes["palette"].copy()
    if not keeps_info:
        own["info"] = {}
    elif "info" in attributes:
        own["info"] = copy_of(attributes["info"]) if attributes["info"] else {}
    else:
        own["_header"] = attributes["_header"]
    image.__dict__ = own
    return image


def copy_of(info: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value.copy() if isinstance(value, list) else value for key, value in info.items()}


def _find_info(attributes: dict[str, Any]) -> None:
    if "info" not in attributes:
        attributes["info"] = copy_of(attributes["_header"].opened.info)


def _core_if_any(image: Any) -> Core | None:
    """None unless the next step may be recorded. Another thread may make the image a plain one at any time."""
    method = getattr(type(image), "_core", None)
    return None if method is None else method(image)


def _recorded(name: str, is_known: Callable[..., bool] | None = None) -> Any:
    """The method of that name, which must leave its image as it is and reach the pixels only through a `Core`."""

    @functools.wraps(getattr(Image.Image, name))
    def method(self: "RecordedImage", *arguments: Any, **options: Any) -> Image.Image:
        if not (_core_if_any(self) is not None and (is_known is None or is_known(self, *arguments, **options))):
            force(self)
            return getattr(Image.Image, name)(self, *arguments, **options)
        return self._derived(getattr(self._shell(), name)(*arguments, **options))

    return method


def _converts(image: Image.Image, mode: Any = None, matrix: Any = None, *_: object, **__: object) -> bool:
    return (mode in ("RGB", "L", "HSV") or (mode is None and image.mode != "P")) and matrix is None


def _filters(_: Image.Image, filter: Any = None, *__: object, **___: object) -> bool:
    return getattr(filter if isinstance(filter, type) else type(filter), "filter", None) in _KNOWN_FILTERS


def _points(_: Image.Image, lut: Any = None, *__: object, **___: object) -> bool:
    return not isinstance(lut, Image.ImagePointHandler)


_convert, _point = _recorded("convert", _converts), _recorded("point", _points)


def _set_class(image: "RecordedImage", kind: type) -> None:
    """Some libraries give an image a class of their own, which needs real pixels."""
    if not isinstance(kind, Alias) and kind is not image._stands_for:
        force(image)
    SHOWN_CLASS.fset(image, kind)


class RecordedImage(Image.Image, metaclass=Alias):
    """All of Pillow reaches pixels through `im`. That makes them, and leaves a plain PIL image."""

    __class__ = SHOWN_CLASS.setter(_set_class)
    _stands_for: Any = Image.Image
    _im: Any

    copy = __copy__ = _recorded("copy")
    crop = _recorded("crop")
    filter = _recorded("filter", _filters)
    reduce = _recorded("reduce")
    resize = _recorded("resize")
    rotate = _recorded("rotate")
    transform = _recorded("transform")
    transpose = _recorded("transpose")

    def convert(self, mode: str | None = None, *arguments: Any, **options: Any) -> Image.Image:
        if mode == self._mode and not (arguments or options) and (core := _core_if_any(self)) is not None:
            return self._with(core)
        return _convert(self, mode, *arguments, **options)

    def point(self, lut: Any, mode: str | None = None) -> Image.Image:
        """Pillow's would round each of a table's levels first."""
        if type(lut) is list and mode is None and (core := _core_if_any(self)) is not None:
            with contextlib.suppress(Unknown, TypeError, ValueError):
                return self._with(core.looked_up(bytes(lut)))
        return _point(self, lut, mode)

    @property
    def im(self) -> Any:
        force(self)
        return Image.Image.im.fget(self)  # type: ignore[attr-defined]

    @im.setter
    def im(self, pixels: Any) -> None:
        self._im = pixels

    @property
    def __array_interface__(self) -> Any:
        for watch in _watchers if state.recorder is not None else ():
            watch(sys._getframe(1))
        return Image.Image.__array_interface__.fget(self)  # type: ignore[attr-defined]

    def load(self) -> Any:
        if _core_if_any(self) is not None:
            return _PixelAccess(self)
        force(self)
        return getattr(self, "_stands_for", type(self)).load(self)

    def thumbnail(self, *arguments: Any, **options: Any) -> None:
        if _core_if_any(self) is not None:
            return self._shell().thumbnail(*arguments, **options)
        force(self)
        return Image.Image.thumbnail(self, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        """In the place of `info` it may have a `_header`, which has its file as Pillow has `opened` it."""
        if name != "info" or "_header" not in vars(self):
            raise AttributeError(f"{self._stands_for.__name__!r} object has no attribute {name!r}")
        _find_info(vars(self))
        return self.info

    def __eq__(self, other: object) -> bool:
        force(self)
        force(other)
        return Image.Image.__eq__(self, other)

    def __reduce_ex__(self, protocol: Any) -> Any:
        force(self)
        return self.__reduce_ex__(protocol)

    def _core(self) -> Core | None:
        """None unless the next step may be recorded."""
        if (palette := self.palette) is not None and palette.dirty:  # Only real pixels can take a new one.
            return None
        core = self._im
        return core if isinstance(core, Core) and state.recorder is not None and not core.origin.is_kept else None

    def _force(self) -> None:
        self._take_pixels()
        _find_info(vars(self))
        vars(self).pop("_header", None)
        self.__class__ = self._stands_for

    def _take_pixels(self) -> None:
        if isinstance(self._im, Core | Degenerate):
            self._im = self._im.pixels().copy()

    def _shell(self) -> Image.Image:
        shell = _Shell.__new__(_Shell)
        shell.__dict__ = self.__dict__
        return shell

    def _derived(self, image: Image.Image) -> Image.Image:
        """Takes what a method has made of this one."""
        if isinstance(image._im, Core | Degenerate):
            image.__class__ = RecordedImage
        return image

    def _with(self, core: Any, *, keeps_info: bool = True) -> Image.Image:
        return _made_of(self.__dict__, core, RecordedImage, keeps_info)


class Degenerate:
    """The core of what one of ImageEnhance's classes blends its image with."""

    readonly = 0

    def __init__(self, core: Core, step: str, make: Callable[[Image.Image], Image.Image]) -> None:
        self.core, self.step, self.make, self.mode, self.size = core, step, make, core.mode, core.size

    def pixels(self) -> Pixels:
        return self.make(image_of(self.core.pixels())).im


class _PixelAccess:
    """What `load` returns. Many libraries call that only to close the file."""

    def __init__(self, image: RecordedImage) -> None:
        self._image = image

    @functools.cached_property
    def _real(self) -> Any:
        return self._image.im.pixel_access(0)

    def __getitem__(self, place: Any) -> Any:
        return self._real[place]

    def __setitem__(self, place: Any, color: Any) -> None:
        self._real[place] = color


def force(value: object) -> None:
    if isinstance(value, RecordedImage):
        with lock:
            if isinstance(value, RecordedImage):
                value._force()


def recorded(core: Core) -> Image.Image:
    image = image_of(core)
    image.__class__ = RecordedImage
    return image


def core_of(image: object) -> Core:
    """Of an image whose next step may be recorded."""
    core = _core_if_any(image) if isinstance(image, RecordedImage) else None
    if core is None or core.mode not in MODES:
        raise Unknown
    return core
