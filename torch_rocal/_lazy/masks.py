"""A mask that is still a file."""

import dataclasses
from typing import IO, Any, NoReturn

import torch

from torch_rocal._codecs.inputs import Source
from torch_rocal._device import DeviceLike
from torch_rocal._engine.groups import Passed, Result
from torch_rocal._lazy.encoded import Call, EncodedImage, ImageLike, read_image
from torch_rocal._lazy.placeholder import Placeholder
from torch_rocal._targets.values import MASK, Target


class _NoStep:
    def _apply_to(self, images: object, random: object) -> None:
        pass

    def _label_getters(self) -> list[Any]:
        return []

    def _inexact_steps(self) -> list[str]:
        return []


_NO_STEP = _NoStep()


@dataclasses.dataclass(frozen=True, eq=False)
class _File:
    source: Source
    name: str | None

    def decoded(self) -> Target:
        return Target.of(EncodedMask(self).decode())


class EncodedMask(Placeholder):
    """A mask that is not decoded yet. `read_mask` makes one.

    Pass it to torch_rocal's transforms together with its image, or return it from your dataset as it is.
    """

    __slots__ = ("_target",)

    def __init__(self, file: _File) -> None:
        self._target = mask_in_a_file(file)
        # Where it comes without an image, its own file gives the size.
        super().__init__(EncodedImage(file.source, file.name, "GRAY"), self._target)  # type: ignore[arg-type]

    def decode(self, device: DeviceLike = "cpu") -> torch.Tensor:
        """Decodes it now on `device`, and returns a `tv_tensors.Mask` of (H, W)."""
        return self._alone().decode(device)

    def _alone(self) -> Placeholder:
        passed = Passed((self._target,), (), alone=True)
        return Placeholder(self._image._then(Call(_NO_STEP, 0, None, passed)), Result(passed, 0))

    def __reduce__(self) -> tuple[Any, ...]:
        return EncodedMask, (self._target.file,)

    def __repr__(self) -> str:
        return repr(self._image).replace("EncodedImage", "EncodedMask", 1)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"an EncodedMask has no {name!r}: return it, pass it to torch_rocal's transforms, or call .decode() first"
        )


torch.utils._pytree.register_pytree_node(EncodedMask, EncodedMask._refuse, lambda leaves, _: leaves)


def mask_in_a_file(file: Any) -> Target:
    """Its type is the widest that a file may turn out to have."""
    from torchvision.tv_tensors import Mask

    return Target(MASK, torch.empty((0, 0), dtype=torch.uint16, device="cpu"), Mask, {}, file=file)


def read_mask(path_or_bytes: ImageLike | IO[bytes], *, name: str | None = None) -> EncodedMask:
    """Stands in for `tv_tensors.Mask(PIL.Image.open(...))` in a dataset, and leaves the decoding to the loader.

    The mask is (H, W), with the values that the file stores: palette indices or grey levels. It is uint8, or uint16 in
    a batch in which any mask has 16 bits. A file in colour is a bad sample, unless all its pixels are grey.

    Args:
        path_or_bytes: A path, a URL, the contents of a file, or a file object.
        name: What error messages call a mask that is not given by its path.

    Returns:
        A mask to pass to our transforms with its image, or to return as it is.
    """
    image = read_image(path_or_bytes, name=name)
    return EncodedMask(_File(image._source, image.name))
