"""rocAL's Python interface, on torch_rocal's loader: replace `amd.rocal` with `torch_rocal.compat` in a script.

The readers and the decoders share these arguments.

Args:
    shard_id, num_shards: Which share of the samples to take, and of how many.
    random_shuffle: Whether each epoch has a new random order.
    last_batch_policy: What to do with a last batch that is not full. `LAST_BATCH_FILL` fills it, `LAST_BATCH_DROP`
        leaves it out, and with `LAST_BATCH_PARTIAL` the iterators give only its real samples.
    pad_last_batch, pad_last_batch_repeated: Whether the last batch is filled with copies of its last sample, and not
        with other samples. It holds if either the reader or the decoder asks for it.
    stick_to_shard: Whether to keep the same shard in each epoch, and not to go on to the next. It holds if either the
        reader or the decoder asks for it.
    shard_size: The samples in an epoch, if it is positive. By default an epoch is the whole shard.
"""

from torch_rocal.compat import decoders, fn, pipeline, plugin, random, readers, types

__all__ = ["decoders", "fn", "pipeline", "plugin", "random", "readers", "types"]
