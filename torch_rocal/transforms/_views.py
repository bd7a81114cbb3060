"""Transforms that make several images of one."""

from collections.abc import Sequence

from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Size
from torch_rocal.transforms._base import Transform, apply
from torch_rocal.transforms._containers import Container, Step


class Views(Container):
    """Makes several views of each image, and returns them as a tuple. A loader decodes the file once for all of them.

    Each view has random draws of its own. The steps before and after it in a `Compose` draw once for all views. A later
    step is given one view at a time, never the tuple as in torchvision, so stack the views in the loader's
    `batch_transform`.

    A pipeline can split into views only once, and not inside a random container. `Views` takes no boxes, masks or
    keypoints.

    Args:
        transforms: The transform that makes each view. The same one may be listed several times. They must not contain
            `MixUp` or `CutMix`, since the views share their labels.
    """

    def __init__(self, transforms: Sequence[Step]) -> None:
        super().__init__(transforms)
        self._views = len(transforms)
        if self._find_labels:
            raise ValueError("views share their labels, so MixUp and CutMix must come before or after Views")

    def _check(self) -> None:
        super()._check()
        if len(self.transforms) != self._views:
            raise ValueError(f"Views was made with {self._views} transforms, so it cannot have {len(self.transforms)}")

    def _apply_steps(self, images: Pending, random: Random) -> None:
        view = _view(self, random)
        shared = random.enter_view(view)
        apply(self.transforms[view], images, random)
        random.leave_view(shared)


class FiveCrop(Transform):
    """Returns a tuple of five crops of each image: top left, top right, bottom left, bottom right and centre.

    The crops are views, with the rules and limits of `Views`.

    Args:
        size: A crop's (height, width) in pixels, or one number for a square. It must fit in the image.
    """

    _views = 5

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = arguments.height_and_width(size)

    def _apply_to(self, images: Pending, random: Random) -> None:
        steps.one_of_five_crops(images, arguments.height_and_width(self.size), _view(self, random))


class TenCrop(Transform):
    """Returns a tuple of ten crops of each image: those of `FiveCrop`, and then those of the flipped image.

    The crops are views, with the rules and limits of `Views`.

    Args:
        size: A crop's (height, width) in pixels, or one number for a square. It must fit in the image.
        vertical_flip: Whether the flip swaps top and bottom, and not left and right.
    """

    _views = 10

    def __init__(self, size: Size, vertical_flip: bool = False) -> None:
        super().__init__()
        self.size = arguments.height_and_width(size)
        self.vertical_flip = vertical_flip

    def _apply_to(self, images: Pending, random: Random) -> None:
        flipped, number = divmod(_view(self, random), 5)
        if flipped:
            images.flip(1, horizontal=not self.vertical_flip)
        steps.one_of_five_crops(images, arguments.height_and_width(self.size), number)


def _view(transform: Transform, random: Random) -> int:
    if random.view is None:
        raise ValueError(f"{type(transform).__name__} must be in its Compose from the start, not added to it later")
    return random.view
