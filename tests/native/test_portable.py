"""The CPU back end has code of its own for AVX2, so the other tests reach only one of its two paths."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mutations import mutations, originals
from pictures import jpeg, write_folder

from torch_rocal._ops import build


def test_the_portable_build_gives_the_same_bytes_and_finds_the_same_damage(tmp_path):
    sound = [jpeg(90, 150, seed, quality=10 + 3 * seed, subsampling=seed % 3) for seed in range(30)]
    paths = write_folder(tmp_path / "corpus", (originals() + sound) * 10 + mutations(1500, seed=7))
    sources = [file for name in ("jpeg", "resample") for file in build.SOURCES.glob(f"host/{name}/*.cpp")]
    sources.append(Path(__file__).with_name("checksums.cpp"))

    def checksums(name, flags):
        subprocess.check_call(["g++", "-std=c++17", *flags, f"-I{build.SOURCES}", *sources, "-o", tmp_path / name])
        return subprocess.check_output([tmp_path / name, *paths], text=True).splitlines()

    flags = build.host_recipe().flags
    with ThreadPoolExecutor() as pool:
        portable = pool.submit(checksums, "portable", [flag for flag in flags if not flag.startswith("-m")])
        native = checksums("native", flags)
    assert portable.result() == native
    assert native.count("damaged") > 150 and len(set(native)) > 500
