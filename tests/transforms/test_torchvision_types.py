"""What torchvision does depends on its version, and on the type that an image has at each step."""

import pytest
import torch
import torchvision.transforms as v1
from pictures import assert_same, picture, to_tensor
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from torch_rocal.transforms import from_torchvision

FILL = {tv_tensors.Image: 127, torch.Tensor: 50, Image.Image: 9}
DTYPE = {tv_tensors.Image: torch.float32, "others": None}


@pytest.mark.parametrize(
    "steps",
    [
        [v2.Pad(2, FILL), v2.PILToTensor(), v2.Pad(1, FILL), v2.ToImage(), v2.Pad(1, FILL)],
        [v2.Pad(2, {tv_tensors.Image: 127, "others": 3}), v2.PILToTensor(), v2.ToDtype(DTYPE, scale=True)],
        [v2.ToImage(), v2.ToDtype(DTYPE, scale=True), v2.ToPureTensor(), v2.Pad(1, FILL)],
    ],
)
def test_arguments_by_type_follow_the_images_type(steps):
    image, theirs = picture(12, 15), v2.Compose(steps)
    assert_same([from_torchvision(theirs)(to_tensor(image))], [theirs(image)])


def test_version_1_resizes_uint8_tensors_in_floating_point():
    image = picture(97, 131)
    theirs = v1.Compose([v1.PILToTensor(), v1.Resize((150, 200), v1.InterpolationMode.BICUBIC)])
    result = from_torchvision(theirs)(to_tensor(image))
    assert result.dtype == torch.uint8 and (result.int() - theirs(image).int()).abs().max() <= 1


def test_version_1_pads_twice_for_a_random_crop():
    image, theirs = picture(6, 6), v1.RandomCrop(12, padding=2, pad_if_needed=True, padding_mode="reflect")
    ours = from_torchvision(theirs)(to_tensor(image).expand(200, 3, 6, 6))
    assert {crop.numpy().tobytes() for crop in ours} == {to_tensor(theirs(image)).numpy().tobytes() for _ in range(200)}
