"""Makes SSD300's training batches from COCO, through an iterator of the kind that rocAL's users write themselves.

python examples/rocal/ssd.py train2017 annotations/instances_train2017.json
"""

import argparse
import ctypes
import itertools
import math

import numpy as np
import torch

import torch_rocal.compat.fn as fn
import torch_rocal.compat.types as types
from torch_rocal.compat.pipeline import Pipeline, pipeline_def

SIDE = 300
# For each map of features: its cells along a side, its boxes' side in pixels, and their further aspect ratios.
MAPS = [(38, 21, [2]), (19, 45, [2, 3]), (10, 99, [2, 3]), (5, 153, [2, 3]), (3, 207, [2]), (1, 261, [2])]
LARGEST = 315


def default_boxes() -> list[float]:
    """SSD's 8,732 anchors: left, top, right and bottom, as shares of the image's sides."""
    corners = []
    for (cells, side, ratios), next_side in zip(MAPS, [*(side for _, side, _ in MAPS[1:]), LARGEST], strict=True):
        shapes = [(side, side), (math.sqrt(side * next_side),) * 2]
        shapes += [(side * ratio**power, side / ratio**power) for ratio in ratios for power in (0.5, -0.5)]
        for (width, height), row, column in itertools.product(shapes, range(cells), range(cells)):
            x, y, across, down = (column + 0.5) / cells, (row + 0.5) / cells, width / SIDE / 2, height / SIDE / 2
            corners += [x - across, y - down, x + across, y + down]
    return corners


@pipeline_def(seed=1)
def ssd_pipeline(folder: str, annotations: str, anchors: list[float]) -> object:
    files, boxes, labels = fn.readers.coco(annotations_file=annotations, is_box_encoder=True)
    start, size, boxes, labels = fn.random_bbox_crop(boxes, labels, all_boxes_above_threshold=False, num_attempts=50)
    images = fn.decoders.image_slice(
        files, start, size, file_root=folder, annotations_file=annotations, random_shuffle=True
    )
    images = fn.resize(images, resize_width=SIDE, resize_height=SIDE)
    images = fn.color_twist(
        images,
        brightness=fn.uniform(range=[0.875, 1.125]),
        contrast=fn.uniform(range=[-16.0, 16.0]),
        hue=fn.uniform(range=[-18.0, 18.0]),
        saturation=fn.uniform(range=[0.5, 1.5]),
    )
    images = fn.crop_mirror_normalize(
        images,
        crop=(SIDE, SIDE),
        mirror=fn.random.coin_flip(probability=0.5),
        mean=[123.7, 116.3, 103.5],
        std=[58.4, 57.1, 57.4],
        output_layout=types.NCHW,
        output_dtype=types.FLOAT,
    )
    fn.box_encoder(boxes, labels, anchors=anchors, offset=True, stds=[0.1, 0.1, 0.2, 0.2], scale=SIDE)
    return images


class CocoIterator:
    """Gives images, and for each anchor its offsets and its label, and the images' ids."""

    def __init__(self, pipe: Pipeline, anchor_count: int, device: torch.device) -> None:
        self.pipe, self.anchor_count, self.device = pipe, anchor_count, device

    def __iter__(self) -> "CocoIterator":
        return self

    def __next__(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, np.ndarray]:
        pipe, count = self.pipe, self.pipe._batch_size
        if pipe.rocal_run() != 0:
            raise StopIteration
        [output] = pipe.get_output_tensors()
        images = torch.empty(output.dimensions(), dtype=getattr(torch, output.dtype()), device=self.device)
        output.copy_data(ctypes.c_void_p(images.data_ptr()), pipe._output_memory_type)
        labels, offsets = pipe.get_encoded_boxes_and_lables(count, self.anchor_count)
        ids = np.zeros(count, np.int32)
        pipe.get_image_id(ids)
        offsets = torch.from_numpy(offsets).view(count, -1, 4).to(self.device)
        return images, offsets, torch.from_numpy(labels).to(self.device), ids

    def reset(self) -> None:
        self.pipe.rocal_reset_loaders()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("annotations")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()

    on_cpu, anchors = not torch.cuda.is_available(), default_boxes()
    pipe = ssd_pipeline(options.folder, options.annotations, anchors, batch_size=options.batch_size, rocal_cpu=on_cpu)
    pipe.build()
    batches = CocoIterator(pipe, len(anchors) // 4, torch.device("cpu" if on_cpu else "cuda"))
    for epoch in range(options.epochs):
        for images, offsets, labels, ids in batches:
            matched = (labels > 0).sum(1).tolist()
            print(
                f"epoch {epoch}: {list(images.shape)} and {list(offsets.shape)}; ids {ids.tolist()}, matches {matched}"
            )
        batches.reset()


if __name__ == "__main__":
    main()
