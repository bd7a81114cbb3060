"""An image that is not decoded yet, and the transforms that wait for it."""

import os
from collections.abc import Iterable
from typing import IO, Any, NamedTuple, NoReturn

import numpy as np
import torch
from PIL import Image
from torch.utils import _pytree as pytree

from torch_rocal._codecs.images import DTYPES
from torch_rocal._codecs.inputs import Source, as_source, checked_mode
from torch_rocal._codecs.levels import form_of
from torch_rocal._codecs.pillow import is_turned_sideways, open_image
from torch_rocal._codecs.raw import Raw
from torch_rocal._device import DeviceLike
from torch_rocal._engine.groups import Applicable, Passed
from torch_rocal._io.urls import is_url
from torch_rocal._lazy.frames import Frames
from torch_rocal._plan.pending import NeedsPixels, Pending
from torch_rocal._plan.random import Random
from torch_rocal._plan.recipes import Recipe, Recipes
from torch_rocal._plan.running import Format
from torch_rocal._record.cores import Core
from torch_rocal._record.images import RecordedImage
from torch_rocal._record.pictures import Origin, Picture

ImageLike = bytes | bytearray | memoryview | str | os.PathLike[str] | torch.Tensor

_MODES = {"RGB": "RGB", "BGR": "BGR", "L": "GRAY", "GRAY": "GRAY"}
_OWN = ("name", "_source", "_wanted", "_upright")
_PILLOWS = ("_im", "_mode", "_size", "_exif", "_readonly", "readonly", "info", "palette")
_OF_ORIENTATION = ("exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif")


class Call(NamedTuple):
    """A transform that was called on an image. Images that were passed together have the same key."""

    transform: Applicable
    key: int
    view: int | None = None  # Which of its results this is, if it has several.
    passed: Passed | None = None  # The targets that were passed with it.


def draw_key() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


class Steps(NamedTuple):
    """What Pillow's methods have done to an image."""

    recipe: Recipe
    channels: int
    height: int
    width: int


class EncodedImage(RecordedImage):
    """A PIL image that is not decoded yet. `read_image` and the readers make these.

    Pass it to any of torch_rocal's transforms, and return the result from your dataset. The loader then decodes and
    transforms a whole batch at once. WebDataset's `batched` may collect such images too, and the loader stacks them
    into one tensor.

    Before our transforms it takes Pillow's methods, most of which are only recorded too. They act on the image as it is
    stored, so the loader's `mode` and `apply_exif_orientation` cannot be combined with them. After one of our
    transforms it takes only further ones. It still has a `size` then, unless that is drawn at random.

    Attributes:
        name: What error messages call it.
    """

    _is_in_use = False  # Whether this process has ever made one. Until then, no sample can hold any.
    _calls: tuple[Call, ...] = ()
    _steps: Steps | None = None  # As far as its core. `_settled` adds the rest.

    def __init__(
        self,
        source: Source | Raw | Frames,
        name: str | None,
        mode: str | None = None,
        calls: tuple[Call, ...] = (),
        upright: bool = False,
        steps: Steps | None = None,
    ) -> None:
        if not EncodedImage._is_in_use:
            EncodedImage._is_in_use = True
        self.name = name  # What messages call it.
        self._source: Any = source
        self._wanted = mode  # None leaves the choice to whoever decodes it.
        self._upright = upright  # Whether its format says to follow its EXIF orientation.
        self._calls, self._steps = calls, steps
        if isinstance(source, Frames):
            self.__class__ = EncodedClip
        elif calls or mode == "UNCHANGED":
            self.__class__ = _Transformed

    def convert(self, mode: str | None = None, *arguments: Any, **options: Any) -> Any:
        """Converts the image as Pillow does. Before any other step, `mode` may also be "BGR"."""
        own = self._settled()
        is_fresh = own._source is self._source and own._steps is None and not (arguments or options or self._calls)
        if is_fresh and mode in _MODES and (self._wanted != "GRAY" or _MODES[mode] == "GRAY"):
            return EncodedImage(self._source, self.name, _MODES[mode], upright=self._upright)
        return super().convert(mode, *arguments, **options)

    def decode(self, device: DeviceLike = "cpu") -> torch.Tensor:
        """Decodes it now on `device`, runs its transforms so far, and returns a (C, H, W) tensor."""
        from torch_rocal._lazy.function import decode

        return decode([self], device=device)[0]

    def _then(self, call: Call) -> "EncodedImage":
        own = self._settled()
        return EncodedImage(own._source, own.name, own._wanted, (*own._calls, call), own._upright, own._steps)

    def _settled(self) -> "EncodedImage":
        """The same image, all of which its constructor's arguments say."""
        if (core := vars(self).get("_im")) is None:
            return self
        if isinstance(core, Core):
            steps = Steps(*core.picture[1:5]) if core.picture.recipe.numbers else None
            return EncodedImage(self._source, self.name, self._wanted, (), self._upright, steps)
        origin = Picture.of(np.asarray(self)).origin
        return EncodedImage(origin.contents, self.name, origin.mode if self._wanted or self.mode == "L" else None)

    def _open(self) -> None:
        """Gives it what Pillow's methods need, for which the file's header is read."""
        own = EncodedImage(self._source, self.name, self._wanted, (), self._upright, self._steps)
        steps, info = self._start()
        Image.Image.__init__(self)
        mode = self._wanted or "RGB"
        origin = Origin(self._source, self.name, mode, is_regular=False, is_reusable=True, upright=self._upright)
        self._mode, self.info = "L" if steps.channels == 1 else "RGB", info
        self._im = Core(Picture(origin, *steps), self._mode, lambda: _as_pillows(own.decode()))
        self._size = self._im.size

    def _start(self) -> tuple[Steps, dict[Any, Any]]:
        """How it is before any transform, and its `info`."""
        if self._steps is not None:
            return self._steps, {}
        if isinstance(self._source, Raw):
            return Steps(Recipe(), 1 if self._wanted == "GRAY" else 3, *self._source.array.shape[1:]), {}
        with open_image(self._source, self.name or "the image") as image:
            sides = image.size if self._upright and is_turned_sideways(image) else image.size[::-1]
        outdated = ("transparency", *(_OF_ORIENTATION if self._upright else ()))
        info = {key: value for key, value in image.info.items() if key not in outdated}
        return Steps(Recipe(), 1 if self._wanted == "GRAY" else 3, *sides), info

    def _core(self) -> Core | None:
        """Unlike an image from `PIL.Image.open`, it records anywhere."""
        source = self._source
        if isinstance(source, Raw) and (source.array.dtype != np.uint8 or len(source.array) not in (1, 3)):
            raise TypeError(f"Pillow's methods take uint8 images of one or three channels, which {self!r} is not")
        return self._im if isinstance(self._im, Core) else None

    def _force(self) -> None:
        self._core()
        self._take_pixels()

    def _new(self, im: Any) -> Image.Image:
        return self._derived(super()._new(im))

    def _with(self, core: Any, *, keeps_info: bool = True) -> Image.Image:
        return self._derived(super()._with(core, keeps_info=keeps_info))

    def _shell(self) -> Image.Image:
        self._core()
        return super()._shell()

    def _derived(self, image: Image.Image) -> Image.Image:
        if image.mode not in ("RGB", "L") and not isinstance(image._im, Core):
            return image
        image.__class__ = EncodedImage
        vars(image).update({name: getattr(self, name) for name in _OWN})
        return image

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        own = self._settled()
        return EncodedImage, (own._source, own.name, own._wanted, own._calls, own._upright, own._steps)

    def __repr__(self) -> str:
        steps = "".join(f" -> {type(call.transform).__name__}" for call in self._calls)
        size = self._source.array.nbytes if isinstance(self._source, Raw) else len(self._source)
        return f"EncodedImage({self.name or f'{size} bytes'}{steps})"

    def __getattr__(self, name: str) -> Any:
        if name not in _PILLOWS or isinstance(self, _Transformed) or "_im" in vars(self):
            raise AttributeError(_misuse(_SIZE if name in ("size", "width", "height") else repr(name)))
        self._open()
        return getattr(self, name)

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError(_misuse("pixels"))

    __getitem__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse
    __eq__, __hash__ = object.__eq__, object.__hash__

    @classmethod
    def __torch_function__(cls, *arguments: object, **options: object) -> NoReturn:
        raise TypeError(_misuse("pixels"))


class _Transformed(EncodedImage):
    """Its transforms draw only in the loader, or Pillow may have no mode for it. Nothing else can go on from it."""

    @property
    def size(self) -> tuple[int, int]:
        steps = self._start()[0]
        images = Pending(Format(*self._form(steps), (steps.height, steps.width)))
        try:
            for call in self._calls:
                call.transform._apply_to(images, Random(view=call.view))
        except (NeedsPixels, TypeError, ValueError):  # Some need the targets too.
            raise AttributeError from None
        if images.format.size is None:
            raise AttributeError
        return images.format.size[::-1]

    def _form(self, steps: Steps) -> tuple[int, torch.dtype]:
        if self._wanted != "UNCHANGED" or isinstance(self._source, Raw):
            return steps.channels, torch.uint8
        with open_image(self._source, self.name or "the image") as image:
            form = form_of(image)
        return form.channels, DTYPES[form.type]

    def _core(self) -> NoReturn:
        when = "after a transform" if self._calls else "with mode='UNCHANGED'"
        raise TypeError(_misuse(f"pixels for Pillow's methods {when}"))

    __array__ = EncodedImage._refuse
    __array_interface__ = mode = property(EncodedImage._refuse)


class EncodedClip(_Transformed):
    """Frames of an `EncodedVideo` that are not decoded yet.

    Return it from a dataset, after any of torch_rocal's transforms. `decode` gives its pixels now: (T, C, H, W), or
    (C, H, W) for a frame that was taken by itself.

    A batch is a tensor if a transform fixes the size, and otherwise an `ImageBatch`. Clips of different lengths need a
    `collate_fn`, which gets each as a tensor. The stock loader takes clips with `collate_fn=torch_rocal.collate`, and
    `torch_rocal.decode` on each batch.
    """

    @property
    def frames(self) -> torch.Tensor:
        """The number in its video of each frame that was chosen."""
        return torch.tensor(self._source.frames, device="cpu")

    @property
    def timestamps(self) -> torch.Tensor:
        """When each of those is first shown, in seconds."""
        return torch.tensor(self._source.seconds, device="cpu")

    def _start(self) -> tuple[Steps, dict[Any, Any]]:
        return Steps(Recipe(), 1 if self._wanted == "GRAY" else 3, *self._source.size), {}

    def _core(self) -> NoReturn:
        raise TypeError(_misuse("pixels for Pillow's methods if it is from a video"))

    def __repr__(self) -> str:
        return f"EncodedClip({self.name}{''.join(f' -> {type(call.transform).__name__}' for call in self._calls)})"


def _as_pillows(pixels: torch.Tensor) -> Any:
    array = pixels.permute(1, 2, 0).contiguous().numpy()
    return Image.fromarray(array[..., 0] if len(pixels) == 1 else array).copy().im


_SIZE = "size after a transform that draws it"


def _misuse(what: str) -> str:
    return f"an EncodedImage has no {what}: return it, pass it to torch_rocal's transforms, or call .decode() first"


def _refuse_to_flatten(image: EncodedImage) -> NoReturn:
    raise TypeError(_misuse("pixels for other libraries") + "; from_torchvision translates torchvision's transforms")


# Torchvision v2 flattens its input before anything else, so this is the first place for a clear message.
pytree.register_pytree_node(_Transformed, _refuse_to_flatten, lambda leaves, _: leaves)
pytree.register_pytree_node(EncodedClip, _refuse_to_flatten, lambda leaves, _: leaves)


def read_image(
    path_or_bytes: ImageLike | IO[bytes], *, mode: str | None = None, name: str | None = None
) -> EncodedImage:
    """Stands in for `PIL.Image.open(...).convert("RGB")` in a dataset, and leaves the decoding to the loader.

    Args:
        path_or_bytes: A path, a URL, the contents of a file, or a file object. A path or a URL is read only when the
            image is decoded, so the file must still be there then. A file object is read at once.
        mode: As for `decode`. It takes the place of the loader's, so one sample can hold both a photo and a depth map.
            With "UNCHANGED" the image has a `size` and takes our transforms, but not Pillow's methods.
        name: What error messages call an image that is not given by its path.

    Returns:
        An image that stays encoded until a loader, `decode` or its own `decode` method takes it.
    """
    if mode is not None:
        checked_mode(mode)
    if hasattr(path_or_bytes, "read"):
        own_name = getattr(path_or_bytes, "name", None)
        if getattr(path_or_bytes, "seekable", bool)():
            path_or_bytes.seek(0)  # type: ignore[union-attr]
        if not isinstance(data := path_or_bytes.read(), bytes | bytearray):
            raise TypeError("the file must be opened in binary mode")
        return read_image(data, mode=mode, name=name or (own_name if isinstance(own_name, str) else None))
    source = as_source(path_or_bytes, "path_or_bytes")
    if not isinstance(source, str):
        # A buffer that can change may be filled with the next sample before this one is decoded.
        return EncodedImage(source if isinstance(path_or_bytes, bytes) else source.copy(), name, mode)
    if name is not None:
        raise ValueError("name is for an image given as bytes; a file is called by its path")
    path = source if os.path.isabs(source) or is_url(source) else os.path.join(os.getcwd(), source)
    return EncodedImage(path, path, mode)


def recipes_of(images: list[EncodedImage]) -> dict[str, Any]:
    """The arguments of a `Column` for settled images, which have equally many channels after their steps."""
    if (steps := next((image._steps for image in images if image._steps), None)) is None:
        return {}
    recipes = [image._steps.recipe if image._steps else Recipe() for image in images]
    return {"recipes": Recipes.of(range(len(images)), recipes), "channels": steps.channels}


def channels_changed(image: EncodedImage) -> bool:
    return image._steps is not None and (image._steps.channels == 1) != (image._wanted == "GRAY")


def assumed_mode(images: Iterable[EncodedImage]) -> str | None:
    return next((image._wanted or "RGB" for image in images if image._steps), None)
