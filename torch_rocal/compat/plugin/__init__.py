"""rocAL's iterators: for PyTorch, NumPy, TensorFlow and JAX.

Each batch is yours to keep. `reset()` goes on to the next epoch. The iterators share these arguments.

Args:
    pipeline, pipelines: The `Pipeline`, which is built if it is not yet. Only JAX's iterators take several.
    size: If it is positive, an epoch ends after this many samples. It cannot make an epoch longer.
    auto_reset: Whether the end of an epoch starts the next. Only `ROCALAudioIterator` looks at it. The others
        always do so, and warn if it is `False`.
    fill_last_batch: If it is false, the last batch has only its real samples.
    dynamic_shape: Whether a batch is only as large as its largest sample.
    last_batch_padded: It has no effect, since the decoder's `pad_last_batch` decides that.
    tensor_layout, reverse_channels, multiplier, offset, tensor_dtype: As in rocAL, they convert nothing. They give a
        warning if they ask for something that the pipeline does not do.
    device, device_id: Where the batches are delivered: "cpu", or "cuda" or "gpu" with that index. NumPy's arrays are
        always on the host.
    display: Whether to save each batch's images as PNG files, under OUTPUT_IMAGES_PYTHON.
"""

from torch_rocal.compat.plugin import generic, jax, pytorch, tf

__all__ = ["generic", "jax", "pytorch", "tf"]
