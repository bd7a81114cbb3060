"""Tests of whether draws have the right distribution. With the right one, each fails for one seed in about 100,000."""

import collections
import math

import torch


def assert_alike(ours, theirs, label=None):
    """Kolmogorov and Smirnov's test, on each column of two tables that have a row for each draw."""
    first, second = (each.reshape(len(each), -1).double().t().sort().values.contiguous() for each in (ours, theirs))
    assert len(first) == len(second), label
    points = torch.cat([first, second], dim=1)
    shares = [torch.searchsorted(each, points, right=True) / each.shape[1] for each in (first, second)]
    gaps = (shares[0] - shares[1]).abs().amax(1)
    limit = math.sqrt(math.log(2e5 * len(gaps)) / 2 * (1 / len(ours) + 1 / len(theirs)))
    assert gaps.max() < limit, f"{label}: column {gaps.argmax()} is off by {gaps.max():.3f}, not under {limit:.3f}"


def assert_same_ends(ours, theirs, label=None):
    """For draws that are dense up to their least and greatest. It sees an error of a fiftieth of their range."""
    ends = [torch.stack([each.amin(0), each.amax(0)]).double() for each in (ours, theirs)]
    assert ((ends[0] - ends[1]).abs() <= (ends[1][1] - ends[1][0]) / 50).all(), f"{label}: {ends}"


def assert_frequencies(outcomes, chances, label=None):
    """Pearson's test, in Wilson and Hilferty's normal form. `chances` maps each possible outcome to its weight."""
    counts, scale = collections.Counter(outcomes), len(outcomes) / sum(chances.values())
    expected = {outcome: chance * scale for outcome, chance in chances.items() if chance}
    assert set(counts) <= set(expected), label
    assert not [outcome for outcome, count in expected.items() if count > 16 and not counts[outcome]], label
    square = sum((counts[outcome] - count) ** 2 / count for outcome, count in expected.items())
    freedom = max(len(expected) - 1, 1)
    score = ((square / freedom) ** (1 / 3) - 1 + 2 / (9 * freedom)) / math.sqrt(2 / (9 * freedom))
    assert score < 4.3, f"{label}: the counts are {score:.1f} deviations off"
