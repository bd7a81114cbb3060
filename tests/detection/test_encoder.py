import math

import pytest
import torch
from boxes import grid_boxes, random_boxes, targets_of
from torchvision.models.detection._utils import BoxCoder, SSDMatcher
from torchvision.ops import box_convert, box_iou

from torch_rocal.detection import BoxEncoder


def plain_matches(anchors, boxes, criteria):
    if len(boxes) == 0:
        return torch.full((len(anchors),), -1)
    overlaps = box_iou(boxes, anchors)
    matches = torch.where(overlaps.amax(0) > criteria, overlaps.argmax(0), -1)
    for index, row in enumerate(overlaps):
        if row.max() > 0:
            matches[row.argmax()] = index
    return matches


def plain_encoding(anchors, target, criteria=0.5, offset=False, scale=1.0, means=(0,) * 4, stds=(1,) * 4):
    matches = plain_matches(anchors, target["boxes"], criteria)
    matched = matches >= 0
    labels, boxes = torch.zeros_like(matches), anchors.clone()
    labels[matched], boxes[matched] = target["labels"][matches[matched]], target["boxes"][matches[matched]]
    if not offset:
        return box_convert(boxes * scale, "xyxy", "cxcywh"), labels
    offsets = BoxCoder((1, 1, 1, 1)).encode_single(boxes, anchors)
    return (offsets - torch.tensor(means)) / torch.tensor(stds) * matched[:, None], labels


@pytest.mark.parametrize("make", [random_boxes, grid_boxes])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"criteria": 0.0, "scale": 3.0},
        {"criteria": 1.0, "offset": True},
        {"criteria": 0.4, "offset": True, "scale": 300, "means": (0.1, -0.2, 0.3, 0.4), "stds": (0.1, 0.2, 0.3, 0.4)},
    ],
    ids=str,
)
def test_encodings_equal_a_plain_reference(device, make, arguments):
    anchors, targets = make(4500), targets_of([make(count) for count in (0, 5, 1, 0, 70, 2)], device)
    boxes, labels = BoxEncoder(anchors, **arguments).to(device)(targets)
    assert (boxes.device, labels.device, len(boxes), len(labels)) == (device, device, 6, 6)
    for sample, target in enumerate(targets):
        expected = plain_encoding(anchors, {key: value.cpu() for key, value in target.items()}, **arguments)
        torch.testing.assert_close(labels[sample].cpu(), expected[1])
        torch.testing.assert_close(boxes[sample].cpu(), expected[0], atol=5e-4, rtol=1e-5)


def test_matches_equal_those_of_torchvision_s_ssd(device):
    anchors, boxes = random_boxes(3000), random_boxes(30)
    _, labels = BoxEncoder(anchors).to(device)([boxes.to(device)], [torch.arange(1, 31, device=device)])
    assert torch.equal(labels[0].cpu() - 1, SSDMatcher(0.5)(box_iou(boxes, anchors)))


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        pytest.param([[0, 0, 8, 4]], [1, 0, 0], id="a box claims the first of equal anchors, and a half is too little"),
        pytest.param([[0, 0, 4, 4], [1, 1, 2, 2]], [2, 0, 0], id="the later claim holds"),
        pytest.param([[50, 50, 60, 60], [1, 1, 1, 1]], [0, 0, 0], id="a box that meets no anchor claims none"),
    ],
)
def test_claims(device, boxes, expected):
    encoder = BoxEncoder([[0, 0, 4, 4], [4, 0, 8, 4], [20, 20, 24, 24]], offset=True).to(device)
    offsets, labels = encoder([torch.tensor(boxes, device=device)], [torch.arange(len(boxes), device=device) + 1])
    assert labels.tolist() == [expected] and offsets.isfinite().all()


def test_a_batch_may_have_no_boxes_or_no_samples(device):
    encoder, nothing = BoxEncoder([0, 2, 4, 8]).to(device), torch.tensor([], device=device)
    boxes, labels = encoder([{"boxes": nothing, "labels": nothing}])
    assert (boxes.tolist(), labels.tolist(), labels.dtype) == ([[[2, 5, 4, 6]]], [[0]], torch.int64)
    assert [result.shape for result in encoder([])] == [(0, 1, 4), (0, 1)]


def test_gradients_reach_the_boxes():
    boxes = torch.tensor([[0.0, 0, 4, 5]], requires_grad=True)
    BoxEncoder([0, 0, 4, 4, 9, 9, 12, 12])([boxes], [torch.tensor([1])])[0].sum().backward()
    assert boxes.grad.tolist() == [[-0.5, -0.5, 1.5, 1.5]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"criteria": -0.1}, "criteria must be a number from 0 to 1"),
        ({"offset": 0.5}, "offset must be True or False"),
        ({"scale": 0}, "scale must be positive"),
        ({"offset": True, "means": (0, 0, 0)}, "means must be four finite numbers"),
        ({"offset": True, "means": (0, 0, 0, math.nan)}, "means must be four finite numbers"),
        ({"offset": True, "stds": 0.1}, "stds must be four finite numbers"),
        ({"offset": True, "stds": (1, 1, 0, 1)}, "each of stds must be positive"),
        ({"stds": (0.1, 0.1, 0.2, 0.2)}, "need offset=True"),
    ],
)
def test_bad_arguments_fail_in_the_constructor(arguments, message):
    with pytest.raises(ValueError, match=message):
        BoxEncoder(grid_boxes(3), **arguments)


@pytest.mark.parametrize(
    ("labels", "error", "message"),
    [
        (None, ValueError, "sample 0 has no labels"),
        ([], ValueError, "labels for 0 samples, but boxes for 1"),
        ([torch.tensor([1, 2, 3])], ValueError, r"labels of sample 0 must have the shape \(2,\)"),
        ([torch.tensor([1.0, 2.0])], TypeError, "must be integers"),
    ],
)
def test_bad_labels_are_refused(labels, error, message):
    with pytest.raises(error, match=message):
        BoxEncoder(grid_boxes(3))([grid_boxes(2)], labels)
