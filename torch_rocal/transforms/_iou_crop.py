"""The random crop that SSD is trained with."""

from collections.abc import Sequence

from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal._plan.targets import ROTATED_FORMATS
from torch_rocal._targets.values import BOXES
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._base import Transform

_OPTIONS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)


class RandomIoUCrop(Transform):
    """Crops each image so that the crop overlaps one of its boxes well enough, as in the training of SSD.

    It draws a threshold, and then tries random crops until one contains the centre of a box and has at least that
    intersection over union (IoU) with it. If no trial succeeds, it draws another threshold. After 100 thresholds the
    image stays whole, where torchvision goes on trying.

    Each sample needs one `BoundingBoxes`, which must not be rotated. The boxes whose centres are cut off become zeros,
    so put `SanitizeBoundingBoxes` after it.

    Args:
        min_scale: The least width and height of a crop, as a fraction of the image's. The two are drawn separately.
        max_scale: The greatest such fraction, at most 1.
        min_aspect_ratio: The least ratio of a crop's width to its height.
        max_aspect_ratio: The greatest such ratio.
        sampler_options: The thresholds to draw from. One of 1 or more leaves the image whole. The default is 0, 0.1,
            0.3, 0.5, 0.7, 0.9 and 1.
        trials: How many crops to try for each threshold.
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        super().__init__()
        self.min_scale = arguments.number(min_scale, "min_scale", 0, 1)
        self.max_scale = arguments.number(max_scale, "max_scale", max(min_scale, arguments.POSITIVE), 1)
        self.min_aspect_ratio = arguments.number(min_aspect_ratio, "min_aspect_ratio", 0)
        self.max_aspect_ratio = arguments.number(max_aspect_ratio, "max_aspect_ratio", min_aspect_ratio)
        self.options = arguments.floats(_OPTIONS if sampler_options is None else sampler_options, "sampler_options")
        self.trials = arguments.integer(trials, "trials", 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        seed = random.share()  # However many rounds a sample takes, the steps after this one get the same draws.
        if images.targets is None:
            if not images.is_empty:
                raise TypeError(f"RandomIoUCrop needs {BOXES} beside the image")
            return
        for name in images.targets.traits.box_formats.intersection(ROTATED_FORMATS):
            raise TypeError(f"this transform takes no rotated boxes, but these are {name}")
        rule = self.min_scale, self.max_scale, self.min_aspect_ratio, self.max_aspect_ratio, self.trials
        height, width = images.do("iou_crop", images.chosen(), seed, *rule, *self.options, count=2)
        images.resized((height, width), None)
