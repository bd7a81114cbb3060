import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pngs
import pytest
from mutations import mutations, originals
from pictures import jpeg, pillow_image

from torch_rocal._ops import build

SANITIZE = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
HOST_FOLDERS = ("augment", "compress", "jpeg", "plan", "png", "resample", "yuv")
PROGRAMS = ("decoding", "pngs", "programs", "plans", "frames")

DECODE_ON_GPU = """
import sys, torch, torch_rocal
from PIL import Image, ImageFilter, ImageOps
from torchvision.transforms import functional as F
from torch_rocal import transforms as T
from torch_rocal._cli.doctor import probes
loader = torch_rocal.DataLoader(torch_rocal.readers.ImageFolder(sys.argv[1], T.RandomResizedCrop(40)), 16)
batches = iter(loader)
for _ in range(len(loader)):
    next(batches)
steps = [T.RandAugment(3, interpolation="bilinear"), T.GaussianBlur(31, 9.0), T.JPEG((1, 100)), T.ElasticTransform()]
T.Compose([*steps, T.ToTensor(), T.RandomErasing()])(torch.randint(256, (32, 3, 37, 44), device="cuda").byte()).cpu()

class Recorded(list):
    def __getitem__(self, number):
        image = Image.fromarray(torch.randint(256, (37, 44, 3)).byte().numpy()).reduce(2)
        image = image.rotate(9, (0, 2, 3)[number % 3])
        image = ImageOps.invert(image.filter(ImageFilter.GaussianBlur(2)).filter(ImageFilter.BLUR))
        tensor = F.to_tensor(F.adjust_hue(F.adjust_contrast(ImageOps.autocontrast(image), 1.2), 0.1))
        return F.erase(tensor, 9, 10, 10, 12, torch.rand(3, 10, 12))

next(iter(torch_rocal.DataLoader(Recorded(range(6)), 6, require_fast_path=True)))
for name in probes.PROBES:  # All the other kernels.
    assert probes.run_probe(name, "cuda:0")["status"] == "ok", name
print(loader.stats()["decoded_on_device"])
"""


def write_corpus(folder, files):
    folder.mkdir()
    for number, file in enumerate(files):
        (folder / f"{number:04}.jpg").write_bytes(file)
    return sorted(folder.iterdir())


def corpus(count):
    large = [jpeg(500, 600, quality=98, subsampling=0), jpeg(400, 500, quality=98, progressive=True)]
    return originals() * 10 + large * 2 + mutations(count, seed=99)


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    """Runs one of PROGRAMS, built with the host code and the emulated kernels under ASan and UBSan."""
    folder = tmp_path_factory.mktemp("sanitized")
    vector_flags = [flag for flag in build.host_recipe().flags if flag.startswith("-m")]
    flags = ["-std=c++20", "-O1", "-g1", "-ffp-contract=off", "-fno-strict-aliasing", "-DTORCH_ROCAL_EMULATOR"]
    flags += ["-Wall", "-Wextra", "-Werror", "-Wno-psabi", f"-I{build.SOURCES}", *vector_flags, *SANITIZE]
    host_code = (file for name in HOST_FOLDERS for file in build.SOURCES.glob(f"host/{name}/*.cpp"))
    units = [[Path(__file__).with_name(f"{name}.cpp")] for name in (*PROGRAMS, "no_signal_stack")]
    units += [*build.one_from_each_folder(host_code), *build.emulator_recipe().units()]

    def compile_unit(number, unit):
        included = [f"-include{file}" for file in unit[:-1]]
        subprocess.check_call(["g++", *flags, *included, "-x", "c++", "-c", unit[-1], "-o", folder / f"{number}.o"])
        return folder / f"{number}.o"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_unit, range(len(units)), units))

    def counts(name, *arguments):
        linked = [objects[PROGRAMS.index(name)], *objects[len(PROGRAMS) :]]
        subprocess.check_call(["g++", *SANITIZE, *linked, "-o", folder / name])
        # The emulator keeps its fibres until the process ends.
        environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0:use_sigaltstack=0"}
        command = [folder / name, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=400)
        assert result.returncode == 0, result.stderr
        return map(int, result.stdout.split())

    return counts


def test_decoding_and_resampling_are_clean_under_asan_and_ubsan(counts, tmp_path):
    decoded, damaged, declined = counts("decoding", *write_corpus(tmp_path / "corpus", corpus(800)))
    assert min(decoded, damaged, declined) > 150


def png_corpus(count):
    large = [pngs.png(270, 130), pngs.png(150, 150, level=0), pngs.png(300, 500, pngs.PALETTE, 1)]
    return pngs.originals() * 2 + large + pngs.mutations(count, seed=99)


def test_decoding_pngs_is_clean_under_asan_and_ubsan(counts, tmp_path):
    decoded, damaged, declined = counts("pngs", *write_corpus(tmp_path / "corpus", png_corpus(400)))
    assert min(decoded, damaged, declined) > 50


def test_programs_and_compression_are_clean_under_asan_and_ubsan(counts):
    ran, refused = counts("programs")
    assert ran > 600 and refused > 100


def test_the_planner_and_the_drawing_of_masks_are_clean_under_asan_and_ubsan(counts):
    planned, refused, drawn = counts("plans")
    assert planned > 5000 and refused > 1000 and drawn > 1000


def test_the_conversion_of_frames_is_clean_under_asan_and_ubsan(counts):
    converted, refused = counts("frames")
    assert converted > 400 and refused > 50


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_kernels_are_clean_under_compute_sanitizer(gpu, tmp_path, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs NVIDIA's compute-sanitizer")
    build.build_all()
    step = 12 if tool == "racecheck" else 1  # It takes some seconds for each batch, and over 200 for all files.
    kinds = [[file for file in files if pillow_image(file) is not None] for files in (corpus(500), png_corpus(100))]
    write_corpus(tmp_path / "corpus", [file for files in kinds for file in files[::step]])
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode=9", sys.executable, "-c", DECODE_ON_GPU]
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # Or all buffers would lie in one allocation.
    result = subprocess.run(
        [*command, tmp_path / "corpus"], capture_output=True, text=True, env=environment, timeout=400
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    assert int(next(line for line in result.stdout.splitlines() if line.isdecimal())) > 100 // step
