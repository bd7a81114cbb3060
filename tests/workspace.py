"""The files that the code blocks of the docs name. A page that names another needs it added here."""

import json

from archives import write_webdataset
from pictures import encode, jpeg, picture, write_folder
from sounds import wave, with_soundfile, write_sounds
from videos import write_video

TRAIN_PY = """
import torch_rocal
from torch_rocal import readers, transforms as T

transform = T.Compose([T.RandomResizedCrop(32), T.ToTensor()])

def make_dataset():
    return readers.ImageFolder("train", transform)

def make_loader():
    return torch_rocal.DataLoader(make_dataset(), 2, batch_transform=T.MixUp(num_classes=3))
"""
LOG = "MIOpenDriver conv -n 8 -c 3 -H 32 -W 32 -k 16 -y 3 -x 3 -F 1\n"


def write_workspace(root):
    photos = [jpeg(40 + number, 56, number) for number in range(3)]
    paths = write_folder(root / "train", photos)
    write_folder(root / "train2017", photos)
    write_folder(root / "scans", photos)
    write_webdataset(root / "shards", photos, [0, 1, 2], 2)
    write_sounds(root / "speech", [with_soundfile(wave(4000 + 900 * number, seed=number)) for number in range(2)])
    write_video(root / "videos" / "walk" / "0.mp4", 33, (16, 16))
    images = [{"id": n, "file_name": f"{n:04}/image.jpg", "height": 40 + n, "width": 56} for n in range(3)]
    shape = {"category_id": 1, "bbox": [8, 6, 30, 28], "segmentation": [[8, 6, 38, 6, 38, 34]]}
    objects = [{"id": n, "image_id": n, **shape} for n in range(3)]
    coco = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "cat"}]}
    files = {
        "a.jpg": photos[0],
        "b.png": encode(picture(20, 30), "PNG"),
        "instances_train2017.json": json.dumps(coco),
        "train.txt": "".join(f"{path.relative_to(root / 'train')} 0\n" for path in paths),
        "pets/data.yaml": "train: images\nnames: [cat]\n",
        "pets/images/a.jpg": photos[0],
        "pets/images/a.txt": "0 0.5 0.5 0.5 0.5\n",
        "voc/JPEGImages/a.jpg": photos[0],
        "voc/SegmentationClass/a.png": encode(picture(40, 56).quantize(5), "PNG"),
        "train.py": TRAIN_PY,
        "train.log": LOG,
        "logs/rank0.log": LOG,
    }
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
