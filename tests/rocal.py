"""Short ways to build and run rocAL's pipelines, and the formulas that several of their tests need."""

import numpy as np
import torch

from torch_rocal.compat import fn
from torch_rocal.compat.pipeline import Pipeline

CPU = torch.device("cpu")


def build(define, batch_size=4, device=CPU, **options):
    """`define` returns an output, or a tuple of them."""
    pipe = Pipeline(batch_size, rocal_cpu=device.type == "cpu", device_id=device.index or 0, **options)
    with pipe:
        outputs = define()
        pipe.set_outputs(*outputs if isinstance(outputs, tuple) else [outputs])
    return pipe.build()


def decoded(root, decoder=fn.decoders.image, **options):
    jpegs, _ = fn.readers.file(file_root=root)
    return decoder(jpegs, file_root=root, **options)


def samples(output):
    return [output.at(index) for index in range(output.batch_size())]


def through(root, step, device=CPU, batch_size=4, **options):
    """The first batch of a folder after `step`, without padding."""
    return samples(build(lambda: step(decoded(root)), batch_size, device, **options).run()[0])


def assert_near(results, expected, levels=0.0):
    assert len(results) == len(expected)
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=levels, err_msg=f"sample {number}")


def coordinates(folder, height=60, width=80):
    """Writes a picture whose red is each pixel's column and whose green is its row."""
    from PIL import Image

    rows, columns = np.mgrid[:height, :width]
    Image.fromarray(np.dstack([columns, rows, 0 * rows]).astype(np.uint8)).save(folder / "places.png")
    return folder


def windows(images):
    """The top, left, height and width that crops of `coordinates` show."""
    return np.array([[image[0, 0, 1], image[0, 0, 0], *image.shape[:2]] for image in images], np.int64)
