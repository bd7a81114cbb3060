import math

import pytest
import torch
from boxes import grid_boxes, random_boxes, targets_of
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

from torch_rocal.detection import AnchorMatcher

with_and_without_low_quality = pytest.mark.parametrize("low_quality", [False, True])


def check(device, anchors, boxes, *arguments):
    matches = AnchorMatcher(anchors, *arguments).to(device)(targets_of(boxes, device))
    assert (matches.dtype, matches.device) == (torch.int64, device)
    nothing = torch.full((len(anchors),), -1)
    expected = [Matcher(*arguments)(box_iou(part, anchors)) if len(part) else nothing for part in boxes]
    assert torch.equal(matches.cpu(), torch.stack(expected))


@with_and_without_low_quality
@pytest.mark.parametrize("make", [random_boxes, grid_boxes])
@pytest.mark.parametrize(("high", "low"), [(0.5, 0.4), (0.7, 0.3), (0.2, 0.2), (1.0, 0.0)])
def test_matches_equal_torchvision(device, make, high, low, low_quality):
    check(device, make(300), [make(count) for count in (5, 0, 1, 270, 2, 0)], high, low, low_quality)


@pytest.mark.parametrize("count", [1, 255, 4096, 4097, 9000])
def test_any_count_of_anchors_equals_torchvision(device, count):
    anchors = random_boxes(count)
    check(device, anchors, [torch.cat([random_boxes(6), anchors[[0, -1]] + 1]), random_boxes(3)], 0.99, 0.4, True)


@with_and_without_low_quality
@pytest.mark.parametrize(
    "odd_box",
    [
        [3, 3, 3, 8],
        [90, 90, 95, 95],
        [6, 2, 4, 5],
        [6, 6, 2, 2],
        [0, 0, math.inf, 4],
        [1, -math.inf, 1, 4],
        [1, 1, 4, math.nan],
    ],
    ids=["empty", "far", "mirrored", "turned", "endless", "endless and empty", "nan"],
)
def test_odd_boxes_are_treated_as_in_torchvision(device, odd_box, low_quality):
    boxes = torch.cat([grid_boxes(2), torch.tensor([odd_box, odd_box]), grid_boxes(2)])
    check(device, grid_boxes(200), [boxes, grid_boxes(3)], 0.5, 0.4, low_quality)


def test_the_defaults_are_retinanet_s():
    anchors, boxes = random_boxes(2000), random_boxes(40)
    assert torch.equal(AnchorMatcher(anchors)([boxes])[0], Matcher(0.5, 0.4, True)(box_iou(boxes, anchors)))


def test_a_batch_may_have_no_boxes_or_no_samples(device):
    matcher = AnchorMatcher(grid_boxes(3)).to(device)
    assert matcher([torch.empty(0, 4, device=device), torch.tensor([], device=device)]).tolist() == [[-1] * 3] * 2
    assert matcher([]).shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"high_threshold": 1.5}, "high_threshold must be a number from 0 to 1"),
        ({"low_threshold": math.nan}, "low_threshold must be a number from 0 to 1"),
        ({"low_threshold": 0.6}, "must not exceed high_threshold"),
        ({"allow_low_quality_matches": "no"}, "must be True or False"),
    ],
)
def test_bad_arguments_fail_in_the_constructor(arguments, message):
    with pytest.raises(ValueError, match=message):
        AnchorMatcher(grid_boxes(3), **arguments)
