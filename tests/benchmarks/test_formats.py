import pytest
from pictures import jpeg, write_folder

from benchmarks import formats, indexing, workloads
from benchmarks.stores import FORMATS
from benchmarks.trial import Trial


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_timed_on_all_of_the_folders_photos(name, tmp_path):
    paths = write_folder(tmp_path / "photos", [jpeg(20, 30, seed) for seed in range(9)])
    trial = Trial(workloads.Workload(tmp_path / "photos", len(paths), tuple(paths)), 0)
    result = formats.beside_a_folder(trial, name=name)
    assert result["stats"]["decoded_on_device"] == 9 * result["stats"]["batches"] > 0
    assert len(result["runs"]) == len(result["peers"]["ImageFolder"]["runs"]) == 3


@pytest.mark.parametrize("name", indexing.NAMES)
def test_indexing_finds_every_sample(name, tmp_path):
    assert indexing.measure(name, indexing.write(name, tmp_path, 5)["path"])["count"] == 5
