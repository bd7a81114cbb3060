"""The way from an image through NumPy to a tensor is recorded where the source shows that nothing else sees it."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from recorded import Samples, compare

pytestmark = pytest.mark.filterwarnings("ignore:.*stock way", "ignore:.*not writable")
MEAN, STD = np.array([0.4, 0.5, 0.6], np.float32), np.array([0.2, 0.3, 0.25], np.float32)


def in_one_line(image):
    return torch.from_numpy(np.asarray(image)).permute(2, 0, 1).float() / 255


def under_one_name(image):
    image = np.array(image).astype(np.float32) / 127.5 - 1
    height = image.shape[0]
    image = np.transpose(image, (2, 0, 1))
    image = torch.from_numpy(image)
    return image, height


def in_place(image):
    pixels = np.array(image, dtype=np.float32)
    pixels /= 255
    pixels -= MEAN
    planes = np.ascontiguousarray((1 / STD * pixels).transpose(2, 0, 1))
    return torch.from_numpy(planes)


def in_doubles(image):
    array = (np.asarray(image) / 255.0 - [0.4, 0.5, 0.6]) / 0.3
    return torch.from_numpy(array).permute(2, 0, 1).float()


def gray(image):
    return torch.from_numpy(255 - np.array(image.convert("L"))).unsqueeze(0)


def drawn_on_meanwhile(image):
    array = np.array(image)
    image.paste(0, (0, 0, 5, 5))
    return torch.from_numpy(array)


def as_classes(image):
    return torch.as_tensor(np.array(image.convert("L")), dtype=torch.int64)


def as_wide_classes(image):
    return torch.tensor((np.array(image.convert("L")) - 1).astype(np.int64))


def below_zero(image):
    return torch.from_numpy(np.array(image, np.int64) - 1)


def cut_to_whole_numbers(image):
    return torch.as_tensor(np.array(image) * 0.99999999, dtype=torch.int64).float()


def through_opencv(image):
    array = np.array(image)
    return torch.from_numpy(cv2.flip(array, 1))


def kept_too(image):
    array = np.array(image)
    tensor = torch.from_numpy(array)
    array[0] = 0
    return tensor


def asked_for_its_type(image):
    array = np.array(image)
    if isinstance(array, np.ndarray):
        array = array / np.float32(2)
    return torch.from_numpy(array)


def left_by_an_error(image):
    try:
        array = np.array(image)
        int("no number")
        array = torch.from_numpy(array)
    except ValueError:
        pass
    return torch.as_tensor(array)


def left_in_doubles(image):
    return torch.from_numpy(np.array(image) / 255)


def with_noise(image):
    return torch.from_numpy(np.array(image) + np.random.rand(7, 9, 3)).float()


def broadcast(image):
    return torch.from_numpy(np.array(image, np.float32) * np.ones((8, 1, 1, 1), np.float32))


SAFE = [in_one_line, under_one_name, in_place, in_doubles, gray, drawn_on_meanwhile, as_classes, as_wide_classes]
OTHERS = [through_opencv, kept_too, asked_for_its_type, left_by_an_error, left_in_doubles, with_noise, broadcast]
OTHERS += [below_zero, cut_to_whole_numbers]


@pytest.mark.parametrize("convert", SAFE + OTHERS)
def test_the_batches_are_the_stock_ones(paths, device, convert):
    array = np.array
    loader = compare(Samples(12, lambda n: convert(Image.open(paths[n]).convert("RGB").resize((9, 7)))), device)
    assert loader.stats()["decoded_on_device"] in ((11, 12) if convert in SAFE else (0,)), loader.explain()
    assert np.array is array


def test_a_warning_of_a_wrapped_function_names_its_caller(paths):
    def make(n):
        return in_one_line(Image.open(paths[n]).convert("RGB").resize((9, 7))), np.array([1e99], np.float32)

    with pytest.warns(RuntimeWarning, match="overflow") as caught:
        compare(Samples(12, make), torch.device("cpu"))
    places = {(each.filename, each.lineno) for each in caught if each.category is RuntimeWarning}
    assert places == {(__file__, make.__code__.co_firstlineno + 1)}
