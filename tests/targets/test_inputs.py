"""The ways in which images and their targets can be passed, and those that are refused."""

import subprocess
import sys

import pytest
import torch
from annotations import annotate, annotated_batch, assert_targets, plain
from torchvision import tv_tensors
from torchvision.transforms import v2

from torch_rocal import ImageBatch
from torch_rocal import transforms as T

SIZE = (20, 30)


def turn(M):
    return M.Compose([M.RandomHorizontalFlip(1), M.CenterCrop((12, 16))])


def pixels(*leading):
    return torch.randint(256, (*leading, 3, *SIZE), dtype=torch.uint8)


@pytest.mark.parametrize(
    "nest",
    [
        lambda image, target: (image, target),
        lambda image, target: (image, target["boxes"], target["masks"], "name"),
        lambda image, target: ({"image": image, **target},),
        lambda image, target: ([{"deep": [target]}, tv_tensors.Image(image), tv_tensors.Image(255 - image)],),
    ],
)
def test_one_image_in_any_nesting(nest):
    inputs = nest(pixels(), annotate(SIZE, 3))
    assert_targets(turn(T)(*inputs), turn(v2)(*inputs), 1e-4)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_dense_batch_with_lists_of_targets(device, count):
    images, targets = pixels(count), [annotate(SIZE, 3, seed) for seed in range(count)]
    transform = T.Compose([turn(T), T.SanitizeBoundingBoxes(6)])
    theirs = [v2.Compose([turn(v2), v2.SanitizeBoundingBoxes(6)])(*each) for each in zip(images, targets, strict=True)]
    stacked, expected = torch.stack([image for image, _ in theirs]), [target for _, target in theirs]
    assert_targets(transform(images.to(device), tuple(targets)), (stacked, tuple(expected)), 1e-4)

    def by_key(images, targets):
        return {key: [target[key] for target in targets] for key in targets[0]} | {"image": images}

    assert_targets(transform(by_key(images.to(device), targets)), by_key(stacked, expected), 1e-4)


@pytest.mark.parametrize("leading", [(6,), (6, 1)])
def test_a_batched_mask_takes_each_images_own_draws(device, leading):
    images = pixels(6).to(device)
    masks = tv_tensors.Mask(images[:, 0].long().view(*leading, *SIZE))
    results, moved = T.Compose([T.RandomCrop(9, 2), T.RandomHorizontalFlip()])(images, masks)
    assert_targets(moved, tv_tensors.Mask(results[:, 0].long().view(*leading, 9, 9)))
    results, moved = T.RandomZoomOut()(images, masks)
    assert isinstance(results, ImageBatch)
    assert_targets(moved, [tv_tensors.Mask(each[0].long().view(*leading[1:], *each.shape[1:])) for each in results])


def test_an_empty_batch():
    images, masks = T.Resize((4, 5))(pixels(0), tv_tensors.Mask(torch.zeros(0, *SIZE)))
    assert (images.shape, masks.shape, type(masks)) == ((0, 3, 4, 5), (0, 4, 5), tv_tensors.Mask)


def test_images_that_are_passed_together_get_one_iou_crop():
    image = tv_tensors.Image(pixels())
    first, second, _ = T.RandomIoUCrop(sampler_options=[0])(image, image.clone(), annotate(SIZE, 2))
    assert first.shape != image.shape and torch.equal(first, second)


def test_images_and_videos_come_back_as_such():
    for value in (tv_tensors.Image(pixels()), tv_tensors.Image(pixels(2)), tv_tensors.Video(pixels(2, 4))):
        assert_targets(turn(T)(value), turn(v2)(value))
        assert_targets(T.Compose([turn(T), T.ToPureTensor()])(value), plain(turn(v2)(value)))
    assert {type(view) for view in T.FiveCrop(4)(tv_tensors.Image(pixels()))} == {tv_tensors.Image}


def test_a_video_is_one_clip_with_one_draw(device):
    frame = pixels().to(device)
    video, masks = tv_tensors.Video(frame.repeat(7, 1, 1, 1)), tv_tensors.Mask(frame[0].repeat(7, 1, 1))
    steps = [T.RandomZoomOut(p=1), T.RandomApply([T.Lambda(torch.clone)]), T.RandomHorizontalFlip()]
    clip, moved = T.Compose([*steps, T.UniformTemporalSubsample(3), T.RandomZoomOut(p=1)])(video, masks)
    assert type(clip) is tv_tensors.Video and len(clip) == 3 and clip.shape[2:] != SIZE
    assert (clip == clip[0]).all() and (moved == clip[0, 0]).all()
    video = tv_tensors.Video(pixels(7))
    assert_targets(T.UniformTemporalSubsample(3)(video), v2.UniformTemporalSubsample(3)(video))


def test_a_users_step_that_keeps_the_size_is_allowed():
    images, targets = annotated_batch()
    assert_targets(T.Compose([turn(T), torch.neg])(images, targets)[1], turn(T)(images, targets)[1])


def test_a_compiled_transform_takes_targets_too():
    images, targets = pixels(2), [annotate(SIZE, 2), annotate(SIZE, 1)]
    torch.compiler.reset()
    assert_targets(torch.compile(turn(T), backend="eager")(images, targets), turn(T)(images, targets))


def hooked():
    step = T.RandomHorizontalFlip()
    step.register_forward_hook(lambda *_: None)
    return T.Compose([step])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        *[(each, "no boxes, masks or keypoints") for each in (T.FiveCrop(4), T.TenCrop(4), T.Views([T.Identity()]))],
        *[(each(), "no boxes, masks or keypoints") for each in (T.AutoAugment, T.RandAugment, T.TrivialAugmentWide)],
        *[(each(), "no boxes, masks or keypoints") for each in (T.AugMix, T.MixUp, T.CutMix)],
        (T.Compose([lambda images: images[..., 1:]]), r"image 0 .* from \(20, 30\) to \(20, 29\)"),
        (T.Lambda(lambda image: image[:, 1:], tv_tensors.Image), "cannot follow"),
        (T.Lambda(lambda mask: mask[:, 1:], tv_tensors.Mask), r"but a Mask of \(19, 30\)"),
        (hooked(), "leave their boxes, masks and keypoints behind"),
        (T.Pad(1, (1, 2, 3)), "masks take one fill value"),
        (T.Pad(1, {tv_tensors.Mask: -1, "others": 0}), "uint8 cannot be filled with -1"),
        (T.ToDtype({tv_tensors.Image: torch.float32}), "no entry for tv_tensors.BoundingBoxes"),
        (T.ConvertBoundingBoxFormat("XYWHR"), "only one of the formats is rotated"),
        (T.SanitizeBoundingBoxes(labels_getter=lambda sample: sample[1]["labels"] + 1), "of the sample's own"),
    ],
)
def test_what_targets_cannot_follow_is_refused(transform, message):
    with pytest.raises((TypeError, ValueError), match=message):
        transform(pixels(2), [annotate(SIZE, 2), annotate(SIZE, 1)])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (annotate(SIZE[::-1], 1), r"image 1 of the batch .* \(20, 30\), but BoundingBoxes .* \(30, 20\).* EXIF"),
        ({"masks": tv_tensors.Mask(torch.ones(9, 9)), "labels": torch.ones(1)}, r"image 1 .* a Mask of \(9, 9\)$"),
        ({"labels": torch.ones(1)}, "image 1 of the batch comes with 0 BoundingBoxes"),
        (annotate(SIZE, 2) | {"labels": torch.ones(3)}, "image 1 .* 2 rows in its BoundingBoxes, but 3 in its labels"),
        (annotate(SIZE, 1) | {"masks": tv_tensors.Mask(torch.ones(SIZE), requires_grad=True)}, "requires grad"),
    ],
)
def test_a_bad_target_is_refused(second, message):
    with pytest.raises(ValueError, match=message):
        T.SanitizeBoundingBoxes()(pixels(2), [annotate(SIZE, 2), second])


@pytest.mark.parametrize("targets", [annotate(SIZE, 2), [annotate(SIZE, 2)] * 3, tv_tensors.Mask(torch.ones(SIZE))])
def test_targets_that_are_not_one_for_each_image_are_refused(targets):
    with pytest.raises(ValueError, match="to which of the 2 images"):
        T.Resize(5)(pixels(2), targets)


@pytest.mark.parametrize("transform", [T.RandomIoUCrop(), T.SanitizeBoundingBoxes(), T.SanitizeKeyPoints()])
def test_steps_that_need_targets_say_so(transform):
    with pytest.raises(TypeError, match="beside the image"):
        transform(pixels())


def test_torchvision_is_not_imported_without_need():
    script = (
        "import sys, torch, torch_rocal; T = torch_rocal.transforms;"
        "T.Compose([T.Resize(4), T.ConvertBoundingBoxFormat('XYWH'), T.ToPureTensor()])(torch.ones(3, 8, 8), 1);"
        "torch_rocal.collate([(torch.ones(1), {'a': 1})]);"
        "sys.exit('torchvision' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
