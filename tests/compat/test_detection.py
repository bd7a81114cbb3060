"""Boxes and polygons: how they are read, how they follow the images, and how they meet anchors."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from rocal import assert_near, build, coordinates, samples, windows

from torch_rocal.compat import fn, types

ANCHORS = np.array([[4, 6, 24, 20], [28, 8, 48, 36], [0, 0, 30, 45], [8, 8, 30, 30], [14, 14, 36, 34], [40, 0, 52, 5]])


def read(coco, decoder=fn.decoders.image, **options):
    jpegs, _, _ = fn.readers.coco(annotations_file=coco[1], **options)
    return decoder(jpegs, file_root=coco[0], annotations_file=coco[1])


def ran(define, batch_size=3, **options):
    pipe = build(define, batch_size, **options)
    pipe.run()
    return pipe


def boxes_of(pipe):
    return [each.reshape(-1, 4) for each in pipe.get_bounding_box_cords()]


def labels_of(pipe):
    return [each.tolist() for each in pipe.get_bounding_box_labels()]


def filled(getter, count):
    getter(array := np.zeros(count, np.int32))
    return array.tolist()


def iou(first, second):
    shared = (
        (np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])).clip(0).prod(2)
    )
    areas = [(each[:, 2:] - each[:, :2]).prod(1) for each in (first, second)]
    return shared / (areas[0][:, None] + areas[1] - shared)


def test_coco_gives_the_annotated_images_by_name_with_categories_in_the_files_order(coco, photos, boxes):
    pipe = ran(lambda: fn.resize(read(coco), resize_width=20, resize_height=10))
    assert pipe.is_empty()
    assert labels_of(pipe) == [[3, 2], [1], [2, 3]]
    assert (pipe.get_bounding_box_count(), pipe.get_image_labels().tolist()) == (5, [3, 1, 2])
    assert filled(pipe.get_image_id, 3) == [90, 89, 88]
    assert filled(pipe.get_img_sizes, 6) == [52, 37, 31, 48, 40, 40]
    assert filled(pipe.get_roi_img_sizes, 6) == [20, 10] * 3
    scales = [np.tile([20 / photo.shape[1], 10 / photo.shape[0]], 2) for photo in photos]
    assert_near(boxes_of(pipe), [own * scale for own, scale in zip(boxes, scales, strict=False)], 1e-5)


def test_cocos_options(coco, photos):
    pipe = ran(lambda: read(coco, ltrb=False, ratio=True, avoid_class_remapping=True))
    assert labels_of(pipe) == [[7, 3], [9], [3, 7]]
    assert_near(boxes_of(pipe)[2:], [[[0.25, 0.25, 0.5, 0.5], [0, 0, 0.15, 0.15]]], 1e-6)
    assert_near(samples(pipe.get_output_tensors()[0]), photos[:3])
    assert filled(ran(lambda: read(coco, aspect_ratio_grouping=True), 2).get_image_id, 2) == [90, 88]


def test_boxes_follow_the_first_output_through_a_crop_and_a_flip(coco, device):
    def define():
        images = read(coco)
        return fn.crop_mirror_normalize(images, crop=(20, 24), crop_pos_x=1.0, crop_pos_y=0.5), fn.flip(
            images, vertical=1
        )

    pipe = ran(define, device=device)  # The crops start at (28, 8), (7, 14) and (16, 10).
    assert_near(boxes_of(pipe), [[[4, 2, 22, 20]], [[4, 0, 24, 20]], [[10, 0, 24, 20]]])
    assert labels_of(pipe) == [[2], [1], [2]]


@pytest.mark.parametrize(
    "step",
    [
        lambda x: fn.rotate(x, angle=fn.uniform(range=[-40, 40])),
        lambda x: fn.warp_affine(x, matrix=[0.9, 5, 0.2, -0.1, 1.1, -3]),
        fn.fish_eye,
        lambda x: fn.warp_perspective(
            x, perspective=[0.9, 0.1, 2, 0, 1, -3, 0.002, 0, 1], dest_width=70, dest_height=50
        ),
        lambda x: fn.rotate(x, angle=20, interpolation_type=types.NEAREST_NEIGHBOR_INTERPOLATION),
        lambda x: fn.flip(fn.median_filter(fn.gaussian_filter(fn.vignette(x), stddev=1.0)), horizontal=1),
        lambda x: fn.random_resized_crop(x, resize_width=64, resize_height=48, crop_area_factor=[0.7, 1]),
        lambda x: fn.flip(fn.python_function(x, function=np.copy, layout=types.NHWC), horizontal=1),
        lambda x: fn.flip(fn.random_crop(x, crop_area_factor=0.8), vertical=fn.random.coin_flip()),
        lambda x: fn.normalize(fn.resize_mirror_normalize(x, resize_shorter=90), mean=[0], stddev=[1]),
    ],
)
def test_a_box_stays_around_its_pixels(step, tmp_path):
    pixels = np.zeros((60, 80, 3), np.uint8)
    pixels[20:36, 25:50] = 255
    Image.fromarray(pixels).save(tmp_path / "places.png")
    pipe = ran(lambda: step(read(annotated(tmp_path, [[25, 20, 25, 16]]))), 8)
    found = [Image.fromarray(image[..., 0] > 127).getbbox() for image in samples(pipe.get_output_tensors()[0])]
    assert_near(np.concatenate(boxes_of(pipe)), found, 1.5)


@pytest.mark.parametrize("function", [fn.remap, fn.ricap])
def test_boxes_cannot_follow_a_table_or_a_mosaic(function, coco):
    with pytest.raises(ValueError, match=f"boxes cannot follow {function.__name__}"):
        build(lambda: function(read(coco)))


def annotated(folder, boxes, height=60):
    image = {"id": 1, "file_name": "places.png", "height": height, "width": 80}
    records = [{"image_id": 1, "category_id": 5, "bbox": box} for box in boxes]
    (folder / "a.json").write_text(json.dumps({"categories": [{"id": 5}], "images": [image], "annotations": records}))
    return folder, folder / "a.json"


def test_polygons_follow_too_and_crowds_go(coco):
    pipe = ran(lambda: fn.resize_mirror_normalize(read(coco, masks=True), resize_width=80, resize_height=80))
    assert_near(boxes_of(pipe)[2:], [[[22, 20, 60, 58]]])
    counts, lengths = np.zeros(pipe.get_bounding_box_count(), np.int32), np.zeros(4, np.int32)
    assert (pipe.get_mask_count(counts), counts.tolist()) == (4, [1] * 4)
    polygons = pipe.get_mask_coordinates(lengths, counts)
    assert (lengths.tolist(), list(map(len, polygons)), polygons[2]) == (
        [6] * 4,
        [2, 1, 1],
        [[[60, 20, 20, 20, 60, 60]]],
    )
    pipe = ran(lambda: fn.crop(read(coco, masks=True), crop=(30, 20), crop_pos_x=28))
    assert pipe.get_mask_coordinates(lengths, counts)[0] == [[[2, 10, 20, 10, 2, 34]]]


def by_bbox_crop(coco, **options):
    jpegs, boxes, labels = fn.readers.coco(annotations_file=coco[1])
    start, size, _, _ = fn.random_bbox_crop(boxes, labels, **options)
    return fn.decoders.image_slice(jpegs, start, size, file_root=coco[0])


TWO_BOXES = np.array([[10, 10, 50, 40], [40, 20, 78, 58]])


def cropped(tmp_path, define):
    """The corners of 200 crops, and the pipeline."""
    coco = annotated(coordinates(tmp_path), np.hstack([TWO_BOXES[:, :2], TWO_BOXES[:, 2:] - TWO_BOXES[:, :2]]).tolist())
    pipe = ran(lambda: define(coco), 200)
    top, left, height, width = windows(samples(pipe.get_output_tensors()[0])).T
    return np.stack([left, top, left + width, top + height], 1), pipe


@pytest.mark.parametrize(
    ("define", "judge", "least"),
    [
        (lambda coco: by_bbox_crop(coco, thresholds=[0.25], allow_no_crop=False), np.min, 0.25),
        (
            lambda coco: by_bbox_crop(coco, thresholds=[0.6], allow_no_crop=False, all_boxes_above_threshold=False),
            np.max,
            0.6,
        ),
        (lambda coco: fn.ssd_random_crop(read(coco), p_threshold=0.5, all_boxes_above_threshold=False), np.max, 0.5),
    ],
)
def test_an_ssd_crop_meets_its_threshold_and_keeps_the_boxes_whose_centres_it_holds(define, judge, least, tmp_path):
    crops, pipe = cropped(tmp_path, define)
    assert least <= judge(iou(crops, TWO_BOXES), axis=1).min() < least + 0.02
    sides = crops[:, 2:] - crops[:, :2]
    assert (sides >= [24, 18]).all() and (np.abs(np.log2(sides[:, 0] / sides[:, 1])) <= 1).all()
    centres = (TWO_BOXES[:, :2] + TWO_BOXES[:, 2:]) / 2
    kept = [TWO_BOXES[((crop[:2] < centres) & (centres < crop[2:])).all(1)] for crop in crops]
    wanted = [
        own.clip(np.tile(crop[:2], 2), np.tile(crop[2:], 2)) - np.tile(crop[:2], 2)
        for own, crop in zip(kept, crops, strict=True)
    ]
    assert_near(boxes_of(pipe), wanted)


def test_the_ssd_crops_other_options(tmp_path):
    def sides(define):
        crops = cropped(tmp_path, define)[0]
        return crops[:, 2:] - crops[:, :2]

    whole = (sides(lambda coco: by_bbox_crop(coco, thresholds=[0.0], num_attempts=50)) == [80, 60]).all(1)
    assert whole.mean() == pytest.approx(0.5, abs=0.1)
    assert (
        sides(lambda coco: by_bbox_crop(coco, thresholds=[0.99], allow_no_crop=False, total_num_attempts=9)) == [80, 60]
    ).all()
    assert (sides(lambda coco: by_bbox_crop(coco, crop_shape=[30, 20], allow_no_crop=False)) == [30, 20]).all()
    options = {
        "threshold_type": "overlap",
        "thresholds": [1],
        "allow_no_crop": False,
        "all_boxes_above_threshold": False,
    }
    crops = cropped(tmp_path, lambda coco: by_bbox_crop(coco, **options))[0][:, None]
    assert ((crops[..., :2] <= TWO_BOXES[:, :2]) & (crops[..., 2:] >= TWO_BOXES[:, 2:])).all(2).any(1).all()
    fixed = {"p_threshold": 0, "crop_area_factor": 0.25, "crop_aspect_ratio": 3, "crop_pos_x": 0.5, "crop_pos_y": 0.5}
    assert (cropped(tmp_path, lambda coco: fn.ssd_random_crop(read(coco), **fixed))[0] == [10, 20, 70, 40]).all()


def test_box_iou_matcher(coco, boxes, device):
    def define():
        fn.box_iou_matcher(anchors=ANCHORS.ravel().tolist(), low_threshold=0.25, allow_low_quality_matches=False)
        return read(coco)

    overlaps = [iou(ANCHORS, own) for own in boxes]
    wanted = [np.select([each.max(1) < 0.25, each.max(1) < 0.5], [-1, -2], each.argmax(1)) for each in overlaps]
    assert set(np.ravel(wanted)) == {-2, -1, 0, 1}
    assert ran(define, device=device).get_matched_indices().tolist() == np.ravel(wanted).tolist()


@pytest.mark.parametrize("unit", [[1, 1], [52, 37]])
def test_box_encoder_takes_anchors_in_pixels_or_in_shares(unit, coco, boxes, device):
    def centred(corners):
        return (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]

    def define():
        images = read(coco, is_box_encoder=True)
        fn.box_encoder(
            [], [], anchors=(ANCHORS / np.tile(unit, 2)).ravel().tolist(), offset=True, stds=[0.1, 0.1, 0.2, 0.2]
        )
        return images

    pipe = ran(define, 1, device=device)
    labels, offsets = pipe.get_encoded_boxes_and_lables(1, 6)
    (middles, sides), (anchor_middles, anchor_sides) = centred(boxes[0]), centred(ANCHORS[:2])
    wanted = np.hstack([(middles - anchor_middles) / anchor_sides / 0.1, np.log(sides / anchor_sides) / 0.2])
    assert labels.tolist() == [[3, 2, 0, 0, 0, 0]]
    assert_near([offsets], [np.pad(wanted.ravel(), (0, 16))], 1e-5)
    copies = torch.empty(1, 6, 4, device=device), np.empty(6, np.int32)
    pipe.copy_encoded_boxes_and_lables(*copies)
    assert (copies[0].ravel().tolist(), copies[1].tolist()) == (offsets.tolist(), labels[0].tolist())


def test_mistakes_are_named(coco, root, tmp_path):
    with pytest.raises(ValueError, match=r"places.png has a width and height of \[80, 60\], but .* \[80, 61\]"):
        ran(lambda: read(annotated(coordinates(tmp_path), [[0, 0, 5, 5]], height=61)))
    with pytest.raises(ValueError, match="ssd_random_crop needs a reader that gives boxes"):
        build(lambda: fn.ssd_random_crop(fn.decoders.image(file_root=root)))
    with pytest.raises(RuntimeError, match="gives no boxes"):
        ran(lambda: fn.decoders.image(file_root=root)).get_bounding_box_cords()
    with pytest.raises(RuntimeError, match=r"no fn\.box_encoder"):
        ran(lambda: read(coco)).get_encoded_boxes_and_lables(3, 1)
    with pytest.warns(UserWarning, match=r"random_bbox_crop has no effect without decoders"):
        build(lambda: (fn.random_bbox_crop()[0], read(coco)))
    with pytest.warns(UserWarning) as caught:
        build(lambda: (fn.random_bbox_crop(labels=[1, 2])[0], read(coco)))
    assert "labels=[1, 2] has no effect" in str(caught[0].message)
