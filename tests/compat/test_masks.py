"""The getters of masks, and YOLO's labels."""

import json

import numpy as np
import pytest
from PIL import Image
from rocal import assert_near, build, coordinates
from scipy import ndimage

from torch_rocal.compat import fn, types
from torch_rocal.compat._masks import _regions

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools", "error::UserWarning")

# The top, left, bottom, right and label. The first two touch only at a corner, and the last is a crowd.
RECTANGLES = [(2, 3, 12, 23, 4), (12, 23, 16, 27, 4), (30, 10, 50, 40, 9), (40, 35, 60, 38, 6), (0, 78, 60, 80, 6)]


@pytest.fixture
def run(tmp_path):
    records = [
        {"image_id": 1, "category_id": label, "bbox": [x, y, r - x, b - y], "segmentation": [[x, y, r, y, r, b, x, b]]}
        for y, x, b, r, label in RECTANGLES
    ]
    records[-1] |= {"iscrowd": 1, "segmentation": {"size": [60, 80], "counts": [78 * 60, 120]}}
    image, categories = {"id": 1, "file_name": "places.png"}, [{"id": each} for each in (4, 6, 9)]
    (tmp_path / "a.json").write_text(json.dumps({"images": [image], "annotations": records, "categories": categories}))

    def run(batch_size=1, step=fn.nop, **options):
        def define():
            jpegs, *_ = fn.readers.coco(tmp_path / "a.json", avoid_class_remapping=True, **options)
            return step(fn.decoders.image(jpegs, file_root=coordinates(tmp_path)))

        pipe = build(define, batch_size)
        pipe.run()
        return pipe

    return run


def labelled():
    labels = np.zeros((60, 80), np.int32)
    for top, left, bottom, right, label in sorted(RECTANGLES, key=lambda each: each[4]):
        labels[top:bottom, left:right] = label
    return labels


def test_pixelwise_labels_have_crowds_too_and_the_greater_label_on_top(run):
    pipe = run(step=fn.vignette, pixelwise_masks=True)
    pipe.get_pixelwise_labels()[0][:] = 1
    [labels] = pipe.get_pixelwise_labels()
    assert (labels.dtype, pipe.get_bounding_box_count()) == (np.int32, 5)
    assert_near([labels], [labelled()])


def test_they_warn_if_the_images_have_moved(run):
    with pytest.warns(UserWarning, match="those of the stored images"):
        assert_near(
            run(step=lambda x: fn.flip(x, vertical=1), pixelwise_masks=True).get_pixelwise_labels(), [labelled()]
        )


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        ({}, [0, 4, 6, 9]),
        ({"is_foreground": True}, [4, 6, 9]),
        ({"is_foreground": True, "value": 4}, [6, 9]),
        ({"is_foreground": True, "value": 4, "is_threshold": False}, [4]),
        ({"is_foreground": True, "value": 9}, [0, 4, 6, 9]),
    ],
)
def test_a_random_pixel_is_any_that_meets_the_rule(rule, allowed, run):
    labels, pipe = labelled(), run(400, pixelwise_masks=True, **rule)
    found = labels[tuple(np.transpose(pipe.get_random_mask_pixel()))]
    assert np.unique(found).tolist() == allowed
    shares = [(labels == label).sum() / np.isin(labels, allowed).sum() for label in allowed]
    assert_near([(found == label).mean() for label in allowed], shares, 0.07)


def test_a_random_object_is_a_region_of_a_random_label(run):
    def drawn(*arguments, **options):
        boxes, counts = np.unique(pipe.get_random_object_bbox(*arguments, **options), axis=0, return_counts=True)
        return boxes.tolist(), counts / 400

    pipe = run(400, pixelwise_masks=True)
    boxes, shares = drawn(types.OUT_BOX)
    assert boxes == [[0, 78, 60, 80], [2, 3, 12, 23], [12, 23, 16, 27], [30, 10, 50, 40], [50, 35, 60, 38]]
    assert_near(shares, np.array([1, 1, 1, 2, 1]) / 6, 0.07)
    assert drawn(types.OUT_STARTEND)[0] == boxes
    boxes, shares = drawn(types.OUT_ANCHORSHAPE, k_largest=1, foreground_prob=0.6)
    assert boxes == [[0, 0, 60, 80], [0, 78, 60, 2], [2, 3, 10, 20], [30, 10, 20, 30]]
    assert_near(shares, [0.4, 0.2, 0.2, 0.2], 0.07)


@pytest.mark.parametrize("density", [0.1, 0.5, 0.6, 1])
def test_regions_are_scipys(density):
    mask = np.random.random((37, 41)) < density
    wanted = [[y.start, x.start, y.stop, x.stop] for y, x in ndimage.find_objects(ndimage.label(mask)[0])]
    assert sorted(_regions(mask).tolist()) == sorted(wanted)


def test_select_mask_gives_the_polygons_of_some_objects(run):
    assert run(polygon_masks=True).get_select_mask([2, 0, 4]) == [
        {2: [[10, 30, 40, 30, 40, 50, 10, 50]], 0: [[3, 2, 23, 2, 23, 12, 3, 12]]}
    ]


def test_mistakes_with_masks_are_named(run):
    with pytest.raises(RuntimeError, match="pass pixelwise_masks=True"):
        run(masks=True).get_random_mask_pixel()
    with pytest.raises(ValueError, match="either polygons or pixelwise_masks"):
        run(masks=True, pixelwise_masks=True)
    with pytest.warns(UserWarning, match="value=3 has no effect: it needs is_foreground"):
        run(pixelwise_masks=True, value=3)
    with pytest.warns(UserWarning, match="cache_objects=True has no effect"):
        run(pixelwise_masks=True).get_random_object_bbox(types.OUT_BOX, cache_objects=True)


@pytest.mark.parametrize(("names", "ids"), [(["04", "17", "9"], [4, 17, 9]), (["4", "a", "b"], [0, 1, 2])])
def test_yolo_keeps_images_without_objects_and_counts_the_classes_that_occur(names, ids, tmp_path):
    (exif := Image.Exif())[0x112] = 6
    for name in names:
        Image.new("RGB", (20, 40)).save(tmp_path / f"{name}.jpg", exif=exif)
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts" / f"{names[0]}.txt").write_text("7 0.5 0.25 0.25 0.5\n")
    (tmp_path / "texts" / f"{names[2]}.txt").write_text("0 0 0 0.5 0 0.5 1\n7 0.5 0.5 1 1\n")

    def define(**options):
        jpegs, *_ = fn.readers.coco_yolo(labels_path=tmp_path / "texts", images_path=tmp_path, **options)
        return fn.resize(fn.decoders.image(jpegs, file_root=tmp_path), resize_width=80)

    pipe, numbers = build(lambda: define(masks=True), 3), np.zeros((2, 3), np.int32)
    assert pipe.run()[0].at(0).shape == (40, 80, 3)
    assert [each.tolist() for each in pipe.get_bounding_box_cords()] == [
        [30, 0, 50, 20],
        [],
        [0, 0, 40, 40, 0, 0, 80, 40],
    ]
    assert [each.tolist() for each in pipe.get_bounding_box_labels()] == [[2], [], [1, 2]]
    assert pipe.get_select_mask([0]) == [{0: [[30, 0, 50, 0, 50, 20, 30, 20]]}, {}, {0: [[0, 0, 40, 0, 40, 40]]}]
    pipe.get_image_id(numbers[0])
    assert numbers[0].tolist() == ids
    pipe = build(lambda: define(avoid_class_remapping=True, ratio=True, ltrb=False), 3)
    pipe.run()
    assert (pipe.get_image_labels().tolist(), pipe.get_bounding_box_cords()[0].tolist()) == (
        [7, -1, 0],
        [0.375, 0, 0.25, 0.5],
    )
