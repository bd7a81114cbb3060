"""What holds for both modules."""

import copy
import functools
import math
import pickle

import pytest
import torch
from boxes import grid_boxes, random_boxes, targets_of
from torch._dynamo.decorators import mark_unbacked
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torchvision.tv_tensors import BoundingBoxes

from torch_rocal.detection import AnchorMatcher, BoxEncoder

without_emulator = pytest.mark.parametrize("device", ["cpu", *["gpu"] * torch.cuda.is_available()], indirect=True)


@pytest.fixture(params=[AnchorMatcher, functools.partial(BoxEncoder, offset=True)], ids=["matcher", "encoder"])
def make(request):
    return request.param


def wrapped(boxes, format="XYXY"):
    return BoundingBoxes(boxes, format=format, canvas_size=(20, 20))


@pytest.mark.parametrize(
    "change", [wrapped, torch.Tensor.long, torch.Tensor.half, torch.Tensor.double, lambda boxes: boxes.T.contiguous().T]
)
def test_boxes_of_any_kind_give_the_same_plain_result_and_stay_unchanged(device, make, change):
    module, targets = make(grid_boxes(50)).to(device), targets_of([grid_boxes(4), grid_boxes(0), grid_boxes(2)], device)
    changed = [target | {"boxes": change(target["boxes"])} for target in targets]
    before = copy.deepcopy(changed)
    result = module(changed)
    assert_close(result, module(targets), rtol=0, atol=0)
    assert type(result[0]) is torch.Tensor
    assert_close(changed, before, rtol=0, atol=0)


def test_anchors_are_copied_from_any_form(make):
    anchors = grid_boxes(5)
    forms = anchors, anchors.tolist(), anchors.flatten().tolist(), anchors.double().numpy(), wrapped(anchors)
    modules, expected = [make(form) for form in forms], anchors.clone()
    anchors.zero_()
    for module in modules:
        assert type(module.anchors) is torch.Tensor and torch.equal(module.anchors, expected)


def test_anchors_follow_a_model_to_its_device_but_not_to_its_dtype_or_state(make):
    anchors = random_boxes(5)
    model = torch.nn.Sequential(make(anchors))
    assert torch.equal(model.half()[0].anchors, anchors) and not model.state_dict()
    moved = model.to("meta", torch.bfloat16)[0].anchors
    assert (moved.device.type, moved.dtype) == ("meta", torch.float32)


def test_modules_can_be_pickled(make):
    module, targets = make(grid_boxes(50)), targets_of([grid_boxes(4)], "cpu")
    assert_close(pickle.loads(pickle.dumps(module))(targets), module(targets))


@pytest.mark.parametrize(
    ("anchors", "message"),
    [
        ([], r"must be \(A, 4\)"),
        ([0, 0, 1, 1, 2], r"must be \(A, 4\)"),
        (torch.ones(4, 3), r"must be \(A, 4\)"),
        ([[0, 0, 1, 1], [2, 0, 2, 1]], "anchor 1 is .* with an area"),
        ([0, 0, 1, math.inf], "anchor 0 is .* finite"),
        (wrapped([0, 0, 1, 1], "XYWH"), "anchors are in the format XYWH"),
        (torch.tensor([0.0, 0, 1, 1], requires_grad=True), "must not require grad"),
    ],
)
def test_bad_anchors_fail_in_the_constructor(make, anchors, message):
    with pytest.raises(ValueError, match=message):
        make(anchors)


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        ({"boxes": wrapped([0, 0, 1, 1], "CXCYWH")}, ValueError, "boxes of sample 1 are in the format CXCYWH"),
        ({"boxes": torch.ones(4)}, ValueError, r"boxes of sample 1 must have the shape \(n, 4\)"),
        ({"boxes": torch.ones(2, 5)}, ValueError, r"boxes of sample 1 must have the shape \(n, 4\)"),
        ({"boxes": [[0, 0, 1, 1]]}, TypeError, "boxes of sample 1 must be a tensor"),
        ({"boxes": torch.ones(1, 4, device="meta")}, ValueError, "are on meta, but the anchors are on cpu"),
        ({}, ValueError, "sample 1 has no boxes"),
    ],
)
def test_a_bad_sample_is_named(make, target, error, message):
    with pytest.raises(error, match=message):
        make(grid_boxes(3))([*targets_of([grid_boxes(2)], "cpu"), target])


def test_one_sample_is_not_taken_for_a_batch(make):
    with pytest.raises(TypeError, match="a tensor or a dict for each sample"):
        make(grid_boxes(3))(targets_of([grid_boxes(2)], "cpu")[0])


@without_emulator
def test_one_graph_serves_all_counts_of_boxes(device, make):
    torch.compiler.reset()
    module, counter = make(random_boxes(200)).to(device), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(module, backend=counter, fullgraph=True)
    for counts in [(3, 5, 2), (0, 1, 7), (1, 0, 0), (0, 0, 0)]:
        targets = targets_of([random_boxes(count) for count in counts], device)
        for target in targets:
            for tensor in target.values():
                mark_unbacked(tensor, 0)
        assert_close(compiled(targets), module(targets))
    assert counter.frame_count == 1


@without_emulator
def test_unmarked_boxes_compile(device, make):
    torch.compiler.reset()
    module = make(random_boxes(200)).to(device)
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    for counts in [(3, 0), (4, 2)]:
        targets = targets_of([random_boxes(count) for count in counts], device)
        assert_close(compiled(targets), module(targets))


def test_the_host_does_not_wait_for_the_gpu(gpu, make):
    module, targets = make(random_boxes(200)).to(gpu), targets_of([random_boxes(3), random_boxes(0)], gpu)
    expected = module(targets)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = module(targets)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(result, expected)
