"""The noises of later rocAL, against their distributions."""

import numpy as np
import pytest
from PIL import Image
from rocal import assert_near, through
from scipy import stats

from torch_rocal.compat import fn, types

LEVELS = np.array([4, 40, 160])


@pytest.fixture
def flat(tmp_path):
    Image.new("RGB", (200, 200), tuple(LEVELS.tolist())).save(tmp_path / "flat.png")
    return tmp_path


def exactly(function, **options):
    return lambda images: function(fn.flip(images, output_dtype=types.FLOAT), output_dtype=types.FLOAT, **options)


def test_gaussian_noise_grows_with_the_root_of_the_level(flat, device):
    [image] = through(flat, exactly(fn.gaussian_noise, mean=0.05, stddev=0.02), device, 1)
    drawn = ((image - LEVELS) / 255 / np.sqrt(LEVELS / 255)).reshape(-1, 3).T
    assert all(stats.kstest(each, stats.norm(0.05, 0.02).cdf).statistic < 0.01 for each in drawn)
    assert_near([np.corrcoef(drawn)], [np.eye(3)], 0.02)


def test_conditional_execution_spares_some_samples(flat):
    images = through(flat, lambda x: fn.gaussian_noise(x, conditional_execution=fn.random.coin_flip()), batch_size=24)
    assert 4 < sum((image == LEVELS).all() for image in images) < 20


def test_shot_noise_counts_photons_and_takes_many_to_be_normal(flat, device):
    few, _, many = through(flat, exactly(fn.shot_noise, noise_factor=1.25), device, 1)[0].reshape(-1, 3).T / 1.25
    assert_near([few], [few.round()], 1e-5)
    shares = np.bincount(few.round().astype(int), minlength=21) / len(few)
    assert_near([shares], [stats.poisson(3.2).pmf(range(21))], 0.006)
    assert stats.kstest(many, stats.norm(128, np.sqrt(128)).cdf).statistic < 0.01


def test_shot_noise_leaves_black_and_does_nothing_with_no_factor(tmp_path, root, photos):
    Image.new("L", (300, 300)).save(tmp_path / "black.png")
    assert not through(tmp_path, lambda x: fn.shot_noise(x, noise_factor=9), batch_size=1)[0].any()
    assert_near(through(root, lambda x: fn.shot_noise(x, noise_factor=0)), photos)


def test_spatter_blends_blots_of_its_colour(flat, device):
    images, color = through(flat, exactly(fn.spatter, red=204, green=90, blue=10), device, 6), np.array([204, 90, 10])
    covers = (np.array(images) - LEVELS) / (color - LEVELS)
    assert_near([covers], [covers[..., :1].clip(0, 1).repeat(3, 3)], 1e-5)
    assert covers.mean() == pytest.approx(0.07, abs=0.015)
    assert covers[:, 1:][covers[:, :-1] > 0.99].mean() > 0.5  # Lone pixels would give the mean of all.


@pytest.mark.parametrize("step", [fn.gaussian_noise, lambda x: fn.shot_noise(x, noise_factor=3.0), fn.spatter])
def test_noise_depends_on_the_seed_and_the_sample_but_not_on_the_batch(step, root, flat):
    assert_near(through(root, step, batch_size=1), through(root, step)[:1])
    first, second = through(flat, step, batch_size=2)
    assert (first != second).any()
    assert (first != through(flat, step, batch_size=2, seed=2)[0]).any()


@pytest.mark.parametrize("function", [fn.gaussian_noise, fn.shot_noise])
def test_a_steps_own_seed_counts(function, flat):
    first, second = (through(flat, lambda x, s=s: function(x, seed=s), batch_size=1)[0] for s in (1, 2))
    assert (first != second).any()
