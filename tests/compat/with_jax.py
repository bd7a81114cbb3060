"""The checks that `test_plugins.py` runs in a process of their own, since JAX's threads make a later fork unsafe."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
from rocal import build, decoded

from torch_rocal.compat import fn, types
from torch_rocal.compat.plugin import generic
from torch_rocal.compat.plugin.jax import ROCALJaxIterator, ROCALPeekableIterator

assert {"jax", "tensorflow"}.isdisjoint(sys.modules)
jax = importlib.import_module("jax")
root, devices = Path(sys.argv[1]), jax.devices()[::-1]


def pipeline(batch_size=2, **options):
    return build(lambda: fn.crop(decoded(root, **options), crop=(5, 6), output_dtype=types.FLOAT16), batch_size)


def halves():
    return [pipeline(num_shards=2, shard_id=each) for each in (0, 1)]


def dealt(*axes):
    return jax.NamedSharding(jax.sharding.Mesh(devices, "batch"), jax.sharding.PartitionSpec(*axes))


[[wanted], _] = next(generic.ROCALClassificationIterator(pipeline(4)))

iterator = ROCALJaxIterator(pipeline())
for _ in range(2):
    batches = list(iterator)
    assert all(isinstance(array, jax.Array) for batch in batches for array in batch)
    np.testing.assert_array_equal(np.concatenate([images for images, _ in batches]), wanted, strict=True)
    assert (len(iterator), [labels.tolist() for _, labels in batches]) == (2, [[0, 1], [2, 3]])
    iterator.reset()

[[images, labels]] = ROCALJaxIterator(halves())
np.testing.assert_array_equal(images, wanted.reshape(2, 2, 5, 6, 3))
assert labels.tolist() == [[0, 1], [2, 3]]

[[images, labels]] = ROCALJaxIterator(halves(), sharding=dealt("batch"))
np.testing.assert_array_equal(images, wanted)
assert images.sharding == dealt("batch")
assert {each.device: each.data.tolist() for each in labels.addressable_shards} == {
    devices[0]: [0, 1],
    devices[1]: [2, 3],
}

iterator = ROCALPeekableIterator(pipeline())
assert [(each.shape, each.dtype) for each in iterator.element_spec] == [((2, 5, 6, 3), np.float16), ((2,), np.int32)]
assert iterator.peek() is iterator.peek_async().result() is next(iterator)
assert iterator.peek()[1].tolist() == [2, 3]
iterator.reset()
assert [labels.tolist() for _, labels in iterator] == [[0, 1], [2, 3]]

for make, message in [
    (lambda: ROCALJaxIterator(pipeline(last_batch_policy=types.LAST_BATCH_PARTIAL)), "batches of one size"),
    (lambda: ROCALJaxIterator([pipeline(), pipeline(4)]), "must agree on their steps"),
    (lambda: ROCALJaxIterator(pipeline(), dealt("batch")), "has 2 devices here, but there are 1 pipelines"),
    (lambda: next(ROCALJaxIterator(halves(), dealt())), "must deal the first axis"),
]:
    with pytest.raises(ValueError, match=message):
        make()
