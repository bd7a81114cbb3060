"""The iterators for PyTorch, NumPy, TensorFlow and JAX."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from rocal import assert_near, build, decoded

from torch_rocal.compat import fn, types
from torch_rocal.compat.plugin import generic, pytorch, tf

pytestmark = pytest.mark.filterwarnings("error:.*no effect")


def corners(root, batch_size=3, classes=None, *more, **options):
    def define():
        if classes:
            fn.one_hot([], num_classes=classes)
        return fn.crop(decoded(root), crop=(5, 6))

    return build(define, batch_size, *more, **options)


def test_batches_are_on_the_iterators_device_and_never_overwritten(root, photos, device):
    for place in {"cpu", device.type}:
        pipe = corners(root, 2, None, device)
        batches = list(pytorch.ROCALClassificationIterator(pipe, device=place, device_id=device.index or 0))
        images, labels = torch.cat([images for [images], _ in batches]), torch.cat([labels for _, labels in batches])
        assert (images.device.type, labels.device.type, labels.dtype) == (place, place, torch.int64)
        assert all(images.is_contiguous() for [images], _ in batches)
        assert labels.tolist() == [0, 1, 2, 3]
        assert_near(images.cpu(), [photo[:5, :6] for photo in photos])


@pytest.mark.parametrize(
    ("kind", "label_type"),
    [
        (pytorch.ROCALGenericIterator, torch.int64),
        (pytorch.ROCALNumpyIterator, None),
        (generic.ROCALGenericIterator, np.int64),
        (generic.ROCALClassificationIterator, np.int64),
        (generic.ROCALNumpyIterator, None),
        (tf.ROCALGenericImageIterator, None),
        (tf.ROCAL_iterator, None),
        (tf.ROCALGenericIteratorDetection, np.int32),
        (tf.ROCALIterator, np.int32),
    ],
)
def test_each_iterator_gives_its_kind_of_batch_epoch_after_epoch(kind, label_type, root, photos, tensorflow):
    iterator = kind(corners(root))
    is_tensorflows = issubclass(kind, tf.ROCALGenericIteratorDetection)
    assert [len(list(iterator)), len(list(iterator)), len(iterator)] == [2, 2, 6 if is_tensorflows else 2]
    batch = iterator.next()
    [images] = batch if label_type is None else batch[0]
    usual = torch.Tensor if kind.__module__.endswith("pytorch") else np.ndarray
    assert type(images) is (tensorflow if is_tensorflows else usual)
    assert_near(images, [photo[:5, :6] for photo in photos[:3]])
    assert label_type is None or (batch[1].dtype, batch[1].tolist()) == (label_type, [0, 1, 2])


def test_jax_gets_its_arrays_on_one_device_or_dealt_to_several(root):
    here, flags = (
        Path(__file__).parent,
        {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"},
    )
    environment = os.environ | flags | {"PYTHONPATH": os.pathsep.join(map(str, here.parents[:2]))}
    done = subprocess.run([sys.executable, here / "with_jax.py", root], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"fill_last_batch": False}, [[0, 1, 2], [3]]),
        ({"size": 2}, [[0, 1, 2]]),
        ({"size": 2, "fill_last_batch": False}, [[0, 1]]),
    ],
)
def test_the_epochs_end(options, wanted, root):
    iterator = pytorch.ROCALClassificationIterator(corners(root), **options)
    assert [[(len(images), labels.tolist()) for [images], labels in iterator] for _ in range(2)] == [
        [(len(each), each) for each in wanted]
    ] * 2


def test_a_device_in_the_place_of_size_only_warns(root):
    with pytest.warns(UserWarning, match="size='cpu' has no effect"):
        assert len(list(pytorch.ROCALClassificationIterator(corners(root), "cpu"))) == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_the_iterator_follows_a_pipeline_that_found_no_gpu(root):
    with pytest.warns(UserWarning, match="runs on the CPU"):
        pipe = corners(root, 3, None, torch.device("cuda"))
    with pytest.warns(UserWarning, match="device='cuda' has no effect: torch sees no GPU"):
        [images], labels = next(pytorch.ROCALClassificationIterator(pipe, device="cuda"))
    assert (images.is_cpu, labels.tolist()) == (True, [0, 1, 2])
    with pytest.raises(ValueError, match="no device cuda:1"):
        pytorch.ROCALClassificationIterator(corners(root), device="gpu:1")


def test_dynamic_shape_leaves_out_the_padding_that_no_sample_needs(root):
    iterator = pytorch.ROCALClassificationIterator(build(lambda: decoded(root), 2), dynamic_shape=True)
    assert [images.shape for [images], _ in iterator] == [(2, 48, 52, 3), (2, 40, 61, 3)]


def test_one_hot_counts_from_1_and_puts_0_last(root, tensorflow):
    for kind in (pytorch.ROCALClassificationIterator, generic.ROCALClassificationIterator, tf.ROCALIterator):
        assert next(kind(corners(root, classes=5)))[1].tolist() == [np.eye(5)[[4, 0, 1]].tolist()]
    pipe, array = corners(root, classes=2), np.zeros((3, 2), np.int32)
    pipe.run()
    pipe.get_one_hot_encoded_labels(array.ctypes.data, pipe._output_memory_type)
    assert (array.tolist(), pipe._one_hot_encoding, pipe._num_classes) == ([[0, 1], [1, 0], [0, 1]], True, 2)
    with pytest.raises(ValueError, match=r"0003/image.jpg has the label 3, but fn.one_hot takes only 0 to 2"):
        next(generic.ROCALClassificationIterator(pipe))


def test_display_saves_the_images(root, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    next(pytorch.ROCALClassificationIterator(corners(root), display=True))
    assert_near([Image.open("OUTPUT_IMAGES_PYTHON/PYTORCH/2_train.png")], [photos[2][:5, :6]])
    pytorch.draw_patches(torch.zeros(3, 20, 20), 7, [[2, 2, 15, 15]])
    picture = Image.open("OUTPUT_IMAGES_PYTHON/PYTORCH/7_train.png")
    assert (picture.getpixel((2, 8)), picture.getpixel((8, 8))) == ((255, 0, 0), (0, 0, 0))


def test_a_conversion_that_nothing_does_warns(root):
    statistics = {"mean": [1, 2, 3], "std": [4, 5, 6]}
    pipe = build(lambda: fn.crop_mirror_normalize(decoded(root), **statistics), **statistics)
    pytorch.ROCALGenericIterator(pipe, types.NHWC, multiplier=pipe._multiplier, offset=pipe._offset)
    with pytest.warns(UserWarning, match="the Pipeline's mean and std have no effect"):
        pytorch.ROCALClassificationIterator(corners(root, **statistics))
    with pytest.warns(UserWarning, match="multiplier and offset have no effect"):
        generic.ROCALGenericIterator(pipe, multiplier=[2, 2, 2])
    with pytest.warns(UserWarning, match=r"tensor_dtype=types.FLOAT16 has no effect"):
        pytorch.ROCALGenericIterator(pipe, tensor_dtype=types.FLOAT16)
    with pytest.warns(UserWarning, match="arrays are on the host"):
        generic.ROCALGenericIterator(pipe, device="gpu")


def test_tensorflow_without_a_gpu_gets_its_batches_on_the_host(root, device, tensorflow):
    with pytest.warns(UserWarning, match="sees no GPU, so the batches are on the host"):
        [images], _ = next(tf.ROCALIterator(corners(root, 2, None, device), device="gpu"))
    assert (type(images), images.device.type) == (tensorflow, "cpu")
