"""Steps on arrays of any kind, against NumPy."""

import ctypes

import numpy as np
import pytest
import torch
from distributions import assert_alike
from rocal import assert_near, build, samples, through

from torch_rocal.compat import fn, types


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Three int16 arrays of different shapes, and their folder."""
    folder, random = tmp_path_factory.mktemp("arrays"), np.random.default_rng(0)
    arrays = [random.integers(-900, 900, shape, np.int16) for shape in [(4, 3, 5), (6, 2, 5), (5, 3, 4)]]
    for number, array in enumerate(arrays):
        np.save(folder / f"{number}.npy", array)
    return arrays, folder


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)


STEPS = [
    (fn.nop, lambda x: x),
    (fn.copy, lambda x: x),
    (fn.log1p, lambda x: np.log1p(abs(x))),
    (lambda x: fn.transpose(x, perm=[2, 0, 1], output_layout=types.NONE), lambda x: x.transpose(2, 0, 1)),
    (lambda x: fn.tensor_mul_scalar_float(x, scalar=-0.5), lambda x: -0.5 * x),
    (
        lambda x: fn.tensor_mul_scalar_float(x, scalar=0.7, output_datatype=types.UINT8),
        lambda x: (np.float32(0.7) * x.astype(np.float32)).round().clip(0, 255),
    ),
    (lambda x: fn.tensor_add_tensor_float(x, 2 * x), lambda x: 3 * x),
    (lambda x: fn.random.uniform(x, range=[7, 7]) + x, lambda x: x + 7),
    (fn.normalize, lambda x: standardized(x, None)),
    (lambda x: fn.normalize(x, axes=[0, 2], scale=2, shift=1), lambda x: 2 * standardized(x, (0, 2)) + 1),
    (lambda x: fn.normalize(x, axes=[0], mean=[100]), lambda x: (x - 100) / np.sqrt(((x - 100) ** 2).mean(0))),
    (
        lambda x: fn.normalize(x, axes=[0, 2], mean=[1, 2, 3], stddev=[50]),
        lambda x: (x - np.c_[1, 2, 3].T[: x.shape[1]]) / 50,
    ),
    (lambda x: fn.normalize(x * 0, shift=3), lambda x: 0 * x + 3),
    (lambda x: fn.slice(x, anchor=[1, 1], shape=[3, 1]), lambda x: x[1:4, 1:2]),
    (lambda x: fn.slice(x, anchor=[3], shape=[3], out_of_bounds_policy=types.TRIMTOSHAPE), lambda x: x[3:6]),
    (
        lambda x: fn.slice(x, anchor=[-1, 1], shape=[7, 2], out_of_bounds_policy=types.PAD, fill_values=[9.0]),
        lambda x: np.pad(x, [(1, 9), (0, 9), (0, 0)], constant_values=9)[:7, 1:3],
    ),
]


def test_each_step_sees_only_a_samples_own_values_and_leaves_zeros_around_them(stored, device):
    def define():
        arrays = fn.readers.numpy(file_root=stored[1])
        return tuple(step(arrays) for step, _ in STEPS)

    for output, (_, formula) in zip(build(define, 3, device).run(), STEPS, strict=True):
        wanted = [formula(array.astype(float)) for array in stored[0]]
        assert_near(samples(output), wanted, 1e-5)
        whole = np.ones(output.dimensions(), output.dtype())
        output.copy_data(whole)
        assert_near(
            whole, [np.pad(each, [(0, n) for n in np.subtract(whole.shape[1:], each.shape)]) for each in wanted], 1e-5
        )


def test_images_take_these_steps_and_then_their_own_again(root, photos):
    def step(images):
        planar = fn.transpose(fn.normalize(images, axes=[0, 1]), perm=[2, 0, 1], output_layout=types.NCHW)
        return fn.flip(planar, vertical=1, output_dtype=types.FLOAT)

    assert_near(through(root, step), [standardized(photo, (0, 1))[::-1] for photo in photos], 1e-5)


def test_a_window_of_each_sample_can_be_copied(tmp_path):
    np.save(tmp_path / "a.npy", array := np.arange(12, dtype=np.float32).reshape(3, 4))
    [output], window = build(lambda: fn.readers.numpy(file_root=tmp_path), 1).run(), np.ones((2, 4), np.float32)
    output.copy_data(ctypes.c_void_p(window.ctypes.data), 1, 0, 4, 2)
    assert_near([window], [np.pad(array[:2, 1:], [(0, 0), (0, 1)])])


def test_the_random_tensors_have_one_value_for_each_sample(tmp_path):
    def define():
        arrays = fn.readers.numpy(file_root=tmp_path)
        return fn.random.uniform(arrays, range=[2, 5]), fn.random.normal(arrays, mean=3, stddev=0.5)

    np.save(tmp_path / "a.npy", np.zeros(2))
    even, bell = (torch.from_dlpack(output) for output in build(define, 1000).run())
    assert even.shape == bell.shape == (1000, 1)
    assert_alike(even, 2 + 3 * torch.rand(1000))
    assert_alike(bell, 3 + 0.5 * torch.randn(1000))


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (lambda x: fn.slice(x, anchor=[2], shape=[3]), ValueError, r"0\.npy has the shape \[4, 3, 5\], so no window"),
        (lambda x: fn.slice(x, anchor=[2], shape=[3, 3]), ValueError, "equally many values"),
        (
            lambda x: x + fn.slice(x, anchor=[0], shape=[4]),
            ValueError,
            r"1\.npy has the shapes \(6, 2, 5\) and \(4, 2, 5\)",
        ),
        (lambda x: fn.transpose(x, perm=[1, 2, 3]), ValueError, "perm must have each of a sample's 3 axes"),
        (lambda x: fn.normalize(x, axes=[0], mean=[1, 2]), ValueError, "mean has 2 values"),
        (fn.flip, TypeError, "flip takes images or clips"),
        (fn.spectrogram, TypeError, "spectrogram takes waveforms"),
    ],
)
def test_what_does_not_fit_is_refused(step, error, message, stored):
    with pytest.raises(error, match=message):
        build(lambda: step(fn.readers.numpy(file_root=stored[1])), 3).run()
