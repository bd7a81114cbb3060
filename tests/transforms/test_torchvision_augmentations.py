"""Translations of the augmentations and containers, and what is refused rather than got wrong."""

import inspect
import pickle

import pytest
import torch
from distributions import assert_frequencies
from pictures import assert_same
from PIL import Image
from references import assert_within_a_level, sample
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

from torch_rocal import transforms as T
from torch_rocal.transforms._torchvision import Translation

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated", "ignore:Anti-alias")
BILINEAR, BICUBIC = InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
IMAGE = sample(24, 30)
PIL_IMAGE = v2.functional.to_pil_image(IMAGE)


def second(sample):
    return sample[1]


# Arguments for each class, none of them its default.
ARGUMENTS = {
    "AugMix": (5, 2, 2, 0.7, False, BICUBIC, 9),
    "AutoAugment": (AutoAugmentPolicy.SVHN, BILINEAR, 9),
    "CenterCrop": ((5, 7),),
    "ClampBoundingBoxes": ("hard",),
    "ClampKeyPoints": (),
    "ColorJitter": (0.1, (0.5, 0.7), 1.5, 0.2),
    "ConvertBoundingBoxFormat": (tv_tensors.BoundingBoxFormat.CXCYWH,),
    "CutMix": {"alpha": 0.4, "num_classes": 7, "labels_getter": second},
    "ElasticTransform": ([20.0, 30.0], [1.0, 2.0], InterpolationMode.NEAREST, 9),
    "FiveCrop": ((5, 7),),
    "GaussianBlur": ((3, 5), (0.5, 0.9)),
    "GaussianNoise": (0.1, 0.2, False),
    "Grayscale": (3,),
    "JPEG": ((20, 60),),
    "Lambda": (torch.neg,),
    "LinearTransformation": (torch.eye(3), torch.ones(3)),
    "MixUp": {"alpha": 0.4, "num_classes": 7},
    "Normalize": ([1, 2, 3], [4, 5, 6], True),
    "Pad": ([1, 2, 3, 4], (9, 8, 7), "edge"),
    "RGB": (),
    "RandAugment": (3, 4, 11, BILINEAR, 9),
    "RandomAdjustSharpness": (1.7, 0.3),
    "RandomAffine": ((5, 20), (0.1, 0.2), (0.8, 1.1), (1, 2, 3, 4), BILINEAR, (9, 8, 7), (3, 4)),
    "RandomAutocontrast": (0.3,),
    "RandomChannelPermutation": (),
    "RandomCrop": ((5, 7), [1, 2, 3, 4], False, 9, "edge"),
    "RandomEqualize": (0.3,),
    "RandomErasing": (0.3, (0.1, 0.2), (0.5, 2), "random", True),
    "RandomGrayscale": (0.3,),
    "RandomHorizontalFlip": (0.3,),
    "RandomInvert": (0.3,),
    "RandomIoUCrop": (0.4, 0.9, 0.6, 1.5, [0.2, 1.0], 7),
    "RandomPerspective": (0.2, 0.3, BICUBIC, 9),
    "RandomPhotometricDistort": ((0.1, 0.2), (0.3, 0.4), (0.5, 0.6), (-0.2, 0.1), 0.3),
    "RandomPosterize": (3, 0.3),
    "RandomResize": (5, 9, BICUBIC, False),
    "RandomResizedCrop": ((5, 7), (0.3, 0.6), (0.5, 3), BICUBIC, False),
    "RandomRotation": ((5, 20), BILINEAR, True, (3, 4), 9),
    "RandomShortestSize": ([5, 9], 20, BICUBIC, False),
    "RandomSolarize": (100, 0.3),
    "RandomVerticalFlip": (0.3,),
    "RandomZoomOut": (9, (1.5, 2), 0.3),
    "Resize": (5, BICUBIC, 9, False),
    "SanitizeBoundingBoxes": (2, 9, None),
    "SanitizeKeyPoints": (second,),
    "ScaleJitter": ((20, 30), (0.5, 0.9), BICUBIC, False),
    "SetClampingMode": ("hard",),
    "TenCrop": ((5, 7), True),
    "ToDtype": (torch.float16, True),
    "ToPureTensor": (),
    "TrivialAugmentWide": (11, BILINEAR, 9),
    "UniformTemporalSubsample": (3,),
}
CONTAINERS = ["Compose", "RandomApply", "RandomChoice", "RandomOrder"]
# test_torchvision.py compares their results.
CONVERSIONS = ["ConvertImageDtype", "Identity", "PILToTensor", "ToImage", "ToTensor"]
EXCLUDED = {
    "ToPILImage": "images are never PIL images here",
    "Transform": "a base class",
    "AutoAugmentPolicy": "an argument",
    "InterpolationMode": "an argument",
}


def made(module, name):
    arguments = ARGUMENTS[name]
    return getattr(module, name)(**arguments) if isinstance(arguments, dict) else getattr(module, name)(*arguments)


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
def test_each_of_torchvisions_classes_is_covered_or_excluded(version):
    classes = {name for name, value in vars(version).items() if inspect.isclass(value) and not name.startswith("_")}
    assert classes - {*ARGUMENTS, *CONTAINERS, *CONVERSIONS, *EXCLUDED} == set()


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
def test_each_argument_carries_over(version):
    def settings(step):
        return type(step), repr(step), step._find_labels, {name: each.tolist() for name, each in step.named_buffers()}

    for name in filter(vars(version).__contains__, ARGUMENTS):
        ours = T.from_torchvision(v2.Compose([v2.PILToTensor(), made(version, name)]))
        assert [settings(step) for step in ours.transforms[1:]] == [settings(made(T, name))]
        pickle.dumps(ours)


EXACT = [
    lambda m: m.RandomInvert(1),
    lambda m: m.RandomEqualize(1),
    lambda m: m.RandomPosterize(3, 1),
    lambda m: m.RandomSolarize(100, 1),
    lambda m: m.RandomApply([m.Pad(2, 7), m.RandomVerticalFlip(1)], 1),
    lambda m: m.RandomApply(torch.nn.ModuleList([m.RandomInvert(1)]), 0),
    lambda m: m.RandomChoice([m.RandomInvert(1), m.Compose([m.CenterCrop(9), m.Pad(1)])], [0, 3]),
    lambda m: m.RandomOrder([m.RandomInvert(1), m.RandomHorizontalFlip(1), torch.nn.Identity()]),
    lambda m: v2.JPEG(40),
    lambda m: v2.RGB(),
    lambda m: v2.RandomZoomOut(9, (1.04, 1.04), 1),
    lambda m: v2.RandomErasing(1, (0.5, 0.5), (9, 9)),
]
RESIZES = [
    lambda m: v2.RandomResize(9, 10, antialias=False),
    lambda m: v2.RandomShortestSize(40, 45),
    lambda m: v2.ScaleJitter((20, 20), (0.7, 0.7)),
]
EXACT_ON_PIL = [
    *RESIZES,
    lambda m: m.ColorJitter(brightness=(1.3, 1.3)),
    lambda m: m.ColorJitter(contrast=(0.6, 0.6)),
    lambda m: m.ColorJitter(saturation=(1.4, 1.4)),
    lambda m: m.ColorJitter(hue=(0.1, 0.1)),
    lambda m: m.ColorJitter(hue=(-0.37, -0.37)),
    lambda m: m.Grayscale(),
    lambda m: m.RandomGrayscale(1),
    lambda m: m.RandomAutocontrast(1),
    lambda m: m.RandomAdjustSharpness(2, 1),
    lambda m: m.RandomRotation((20, 20), BILINEAR, True, (3, 4), 9),
    lambda m: m.RandomRotation((20, 20), BILINEAR, fill=None),
    lambda m: m.RandomRotation((90, 90), BILINEAR),
    lambda m: m.RandomRotation((-90, -90), BILINEAR, True),
    lambda m: m.RandomAffine((20, 20), None, (1.2, 1.2), (5, 5, 9, 9), BILINEAR, (9, 8, 7), (3, 4)),
    lambda m: m.RandomPerspective(0, 1, InterpolationMode.NEAREST),
    lambda m: m.RandAugment(0),
]
NEAR = [lambda m: m.GaussianBlur((3, 5), 1.0), lambda m: m.ElasticTransform(0.0, 1.0)]


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
def test_a_step_is_exact_or_listed(device, version):
    for make in EXACT + EXACT_ON_PIL + NEAR:
        for on_pil in (True, False):
            steps = [make(version), v2.PILToTensor()]
            theirs = v2.Compose(steps if on_pil else steps[::-1])
            ours = Translation(theirs).transform
            result, expected = ours(IMAGE.to(device)), theirs(PIL_IMAGE)
            if make in EXACT or (make in EXACT_ON_PIL and on_pil):
                assert ours._inexact_steps() == []
                assert_same([result], [expected], [theirs])
                continue
            [line] = ours._inexact_steps()
            assert line.startswith(f"{type(steps[0]).__name__}, which")
            assert_within_a_level(result, expected, theirs)


@pytest.mark.parametrize("interpolation", [InterpolationMode.NEAREST, BILINEAR, BICUBIC])
@pytest.mark.parametrize("make", [lambda **own: v1.RandAugment(1, **own), v1.TrivialAugmentWide])
def test_a_policy_on_pil_images_gives_only_pillows_results(device, make, interpolation):
    theirs = make(num_magnitude_bins=10, interpolation=interpolation, fill=[9, 8, 7])
    space = theirs._augmentation_space(10, *[(24, 30)] * isinstance(theirs, v1.RandAugment))
    possible = {
        v1.autoaugment._apply_op(PIL_IMAGE, name, sign * magnitude, interpolation, [9, 8, 7]).tobytes()
        for name, (magnitudes, is_signed) in space.items()
        for magnitude in magnitudes.reshape(-1).tolist()
        for sign in (1, -1)[: 1 + is_signed]
    }
    results = Translation(theirs).transform(IMAGE.expand(150, -1, -1, -1).to(device)).cpu()
    assert {image.permute(1, 2, 0).numpy().tobytes() for image in results} <= possible


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
def test_nested_containers_keep_their_chances(version):
    def add(columns):
        return version.Pad([0, 0, columns, 0])

    choice = version.RandomChoice([add(1), version.Compose([add(1), add(1)]), torch.nn.Identity()], [1, 2, 5])
    theirs = version.RandomOrder([version.RandomApply([choice, add(4)], 0.8), version.CenterCrop((1, 1))])
    widths = T.from_torchvision(theirs)(torch.zeros(3000, 1, 1, 1)).sizes[:, 1]
    assert_frequencies(widths.tolist(), {1: 0.6, 5: 0.25, 6: 0.05, 7: 0.1})


def test_steps_in_a_container_know_whether_they_are_given_tensors():
    inner = v2.RandomChoice([v2.RandomApply([v2.Resize((9, 13), antialias=False), v2.Grayscale(3)], 1)])
    on_pil, on_tensors = (Translation(v2.Compose(steps)) for steps in ([inner], [v2.ToImage(), inner, inner]))
    assert on_pil.transform._inexact_steps() == []
    assert on_tensors.transform._inexact_steps() == [
        "Resize, which comes after the conversion to a tensor",
        "Grayscale, which may be a level off",
    ]
    assert_within_a_level(on_tensors.transform(IMAGE), inner(inner(IMAGE)))
    assert_same([on_pil.transform(IMAGE)], [v2.functional.pil_to_tensor(inner(PIL_IMAGE))])


def test_fills_are_kept_for_masks():
    fill = {Image.Image: 1, tv_tensors.Image: (2, 3, 4), tv_tensors.Mask: 255, "others": 5}
    steps = [v2.RandomZoomOut(fill), v2.ToImage(), v2.RandomRotation(9, fill=fill), v2.Pad(1, {tv_tensors.Mask: 7})]
    fills = [step.fill for step in T.from_torchvision(v2.Compose(steps)).transforms if hasattr(step, "fill")]
    assert fills == [((1,), (255,)), ((2, 3, 4), (255,)), (None, (7,))]


@pytest.mark.parametrize("pure", [False, True])
def test_a_detection_pipeline_gives_torchvisions_targets(device, pure):
    def target():
        return {
            "boxes": tv_tensors.BoundingBoxes([[9, 8, 20, 15], [0, 0, 3, 2]], format="XYXY", canvas_size=(24, 30)),
            "masks": tv_tensors.Mask(IMAGE[:2] // 100),
            "labels": torch.tensor([4, 7]),
        }

    steps = [
        v2.ToDtype({tv_tensors.Mask: torch.int32, tv_tensors.Image: torch.float16, "others": None}),
        v2.CenterCrop(16),
        v2.SanitizeBoundingBoxes(),
        v2.Pad(2, {tv_tensors.Mask: 255, "others": 9}),
        v2.ToImage(),
        v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.BoundingBoxes: torch.float32, "others": None}, True),
        v2.ConvertBoundingBoxFormat("CXCYWH"),
    ]
    theirs = v2.Compose(steps + [v2.ToPureTensor()] * pure)
    image, result = T.from_torchvision(theirs)(IMAGE.to(device), target())
    expected_image, expected = theirs(PIL_IMAGE, target())
    assert_same([image, *result.values()], [expected_image, *expected.values()])
    assert list(map(type, result.values())) == list(map(type, expected.values()))


def test_a_pipeline_that_cannot_take_pil_images_is_translated_for_tensors():
    theirs = v2.Compose([v2.Resize(9, antialias=False), v2.ToDtype(torch.float32, True), v2.Normalize([0.5], [2])])
    assert_within_a_level(T.from_torchvision(theirs)(IMAGE), theirs(IMAGE))
    mix = T.from_torchvision(v2.RandomChoice([v2.CutMix(num_classes=4), v2.MixUp(num_classes=4)]))
    _, labels = mix(torch.rand(4, 3, 8, 8), torch.arange(4))
    assert torch.allclose(labels.diagonal() + labels.roll(1, 1).diagonal(), torch.ones(4))


def test_a_lambda_is_translated_where_it_is_given_tensors():
    for steps in (
        [v1.ToTensor(), v1.Lambda(lambda image: image[:1] * 2)],
        [v2.ToImage(), v2.RandomApply([v2.Lambda(torch.bitwise_not, tv_tensors.Image)], 1)],
        [v2.Lambda(torch.bitwise_not, torch.Tensor), v2.PILToTensor(), v2.Lambda(torch.bitwise_not, tv_tensors.Image)],
    ):
        assert_same([T.from_torchvision(v2.Compose(steps))(IMAGE)], [v2.Compose(steps)(PIL_IMAGE)])


@pytest.mark.parametrize(
    "steps",
    [
        [v1.ToTensor(), v1.FiveCrop(9)],
        [v2.TenCrop(9), v2.RandomInvert(1), v2.PILToTensor()],
        [v2.FiveCrop(9), v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Pad(1), v2.ToPureTensor()],
    ],
)
def test_crops_come_in_torchvisions_structure(steps):
    result, expected = Translation(v2.Compose(steps)).transform(IMAGE), v2.Compose(steps)(PIL_IMAGE)
    assert type(result) is type(expected)
    assert_same(result, expected)


def changed(step, **attributes):
    for name, value in attributes.items():
        setattr(step, name, value)
    return step


BY_TYPE = {tv_tensors.Image: 1, "others": 2}
ALWAYS_REFUSED = {
    "Lambda is translated only where": [v1.Lambda(abs), v1.ToTensor()],
    "not only with": [v2.ToImage(), v2.Lambda(abs, tv_tensors.Mask)],
    "plain tensor, which is not known": [v2.PILToTensor(), v2.RandomApply([v2.ToImage()]), v2.Pad(1, BY_TYPE)],
    "no entry for the image": [v2.PILToTensor(), v2.ToDtype({tv_tensors.Image: torch.float32})],
    "before or after a RandomChoice": [v1.RandomChoice([v1.ToTensor(), v1.PILToTensor()])],
    "RandomApply: a batch has one dtype": [v2.ToImage(), v2.RandomApply([v2.ToDtype(torch.float32)])],
    "RandomOrder: a batch has one dtype": [v1.RandomOrder([v1.Pad(1), v1.Compose([v1.Grayscale()])])],
    "RandomApply: a pipeline can split": [v2.RandomApply([v2.FiveCrop(3)])],
    "only once": [v2.FiveCrop(9), v2.FiveCrop(3)],
    "ToTensor would not treat all crops": [v1.FiveCrop(3), v1.ToTensor()],
    "Pad would not treat all crops": [v2.PILToTensor(), v2.FiveCrop(3), v2.Pad(1)],
    "GaussianNoise would not treat all crops": [v2.ToImage(), v2.TenCrop(3), v2.GaussianNoise()],
    "policies of its own": [changed(v1.AutoAugment(), policies=[(("Invert", 1.0, None), ("Color", 0.5, 3))])],
    "_AUGMENTATION_SPACE of its own": [changed(v2.RandAugment(), _AUGMENTATION_SPACE={})],
    "make_params of its own": [v2.RandomApply([changed(v2.ColorJitter(), make_params=dict)])],
    "RandomRotation: a warp's interpolation": [v1.RandomRotation(9, InterpolationMode.LANCZOS)],
}
REFUSED_IN_A_DATASET = {
    "Lambda's code may expect": [v1.ToTensor(), v1.RandomApply([v1.Lambda(abs)])],
    "MixUp needs a batch": [v2.ToImage(), v2.MixUp()],
    "CutMix needs a batch": [v2.ToImage(), v2.RandomChoice([v2.CutMix()])],
    "RandomIoUCrop needs boxes": [v2.RandomIoUCrop()],
    "Normalize takes no PIL": [v2.ToDtype(torch.float32), v2.Normalize([0], [1])],
    "RandomErasing takes no PIL": [v1.RandomErasing()],
    "from 1 to 3 channels": [v2.Grayscale(), v2.RandomApply([v2.RGB()])],
    "not torch.float64": [v2.ToImage(), v2.ToDtype(torch.float64), v2.ColorJitter(0.1)],
    "threshold": [v1.RandomSolarize(256)],
    "fill must lie": [v1.RandomRotation(9, fill=300)],
    "mean has 3 values": [v2.Grayscale(), v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([0] * 3, [1] * 3)],
    "several sizes": [v1.ToTensor(), v1.LinearTransformation(torch.eye(12), torch.zeros(12))],
    "takes clips": [v2.ToImage(), v2.UniformTemporalSubsample(2)],
}


@pytest.mark.parametrize("message", ALWAYS_REFUSED)
def test_what_would_give_another_result_is_refused(message):
    with pytest.raises(TypeError, match=message):
        T.from_torchvision(v2.Compose(ALWAYS_REFUSED[message]))
    with pytest.raises(TypeError):
        Translation(v2.Compose(ALWAYS_REFUSED[message]))


@pytest.mark.parametrize("message", REFUSED_IN_A_DATASET)
def test_what_might_fail_in_a_dataset_is_translated_only_on_request(message):
    with pytest.raises(TypeError, match=message):
        Translation(v2.Compose(REFUSED_IN_A_DATASET[message]))
    assert isinstance(T.from_torchvision(v2.Compose(REFUSED_IN_A_DATASET[message])), T.Compose)


def test_each_step_for_one_image_is_translated_in_a_dataset_without_drawing():
    refused, state = set(), torch.get_rng_state()
    for name in ARGUMENTS:
        start = [v2.CenterCrop(1), v2.ToImage(), *[v2.ToDtype(torch.float32)] * (name == "Normalize")]
        try:
            Translation(v2.Compose([*start, made(v2, name)]))
        except TypeError:
            refused.add(name)
    for_targets = {"RandomIoUCrop", "SanitizeBoundingBoxes", "SanitizeKeyPoints"}
    assert refused == {"CutMix", "Lambda", "MixUp", "UniformTemporalSubsample", *for_targets}
    assert torch.equal(torch.get_rng_state(), state)
