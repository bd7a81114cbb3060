"""What only a real GPU can show: streams, and its allocator."""

import gc

import pytest
import torch
from loading import augment, folder_loader, images_of
from pictures import jpeg, write_folder

import torch_rocal
from torch_rocal import readers

MIB = 1 << 20


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """64 files of 0.3 to 2 megapixels."""
    root = tmp_path_factory.mktemp("large")
    write_folder(root, [jpeg(500 + 110 * n, 600 + 130 * n, n, progressive=n == 3) for n in range(8)] * 8)
    return root


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_busy_consumer_sees_no_changed_batch(gpu, root, own_stream):
    reference, loader = (folder_loader(root, 2, device, shuffle=True, seed=0) for device in ("cpu", gpu))
    load, copies = torch.ones(4096, 4096, device=gpu), []
    torch.cuda.synchronize(gpu)
    with torch.cuda.stream(torch.cuda.Stream(gpu) if own_stream else torch.cuda.current_stream(gpu)):
        for _ in range(5):
            for images, labels in loader:
                for _ in range(4):
                    load @ load  # The batch is freed long before the stream gets to read it.
                copies.append((images.clone(), labels.clone()))
    torch.cuda.synchronize(gpu)
    expected = [batch for _ in range(5) for batch in reference]
    assert torch.equal(images_of(copies), images_of(expected))
    assert [labels.tolist() for _, labels in copies] == [labels.tolist() for _, labels in expected]


def test_peak_memory_stays_under_the_limit(gpu, large):
    limit = 48 * MIB
    loader = torch_rocal.DataLoader(readers.ImageFolder(large, augment(64)), 32, True, device=gpu, memory_limit=limit)
    gc.collect()
    torch.cuda.reset_peak_memory_stats(gpu)
    before = torch.cuda.memory_allocated(gpu)
    assert sum(len(images) for _ in range(10) for images, _ in loader) == 640
    assert torch.cuda.max_memory_allocated(gpu) - before <= limit + 8 * MIB  # The allocator rounds up.


def test_memory_stays_flat_over_epochs_and_abandoned_iterators(gpu, large):
    train, validation = (
        folder_loader(large, 8, gpu, shuffle=shuffle, memory_limit=96 * MIB) for shuffle in (True, False)
    )

    def usage(rounds):
        for _ in range(rounds):
            for _ in zip(train, validation, strict=True):
                pass
            next(iter(train))
        torch.cuda.synchronize(gpu)
        return torch.cuda.memory_allocated(gpu), torch.cuda.memory_reserved(gpu)

    gc.collect()
    torch.cuda.empty_cache()
    before, after = usage(30), usage(60)
    assert after[0] <= before[0]
    assert after[1] <= before[1] + 96 * MIB  # Each loader may open another lane.


def test_the_next_epoch_works_after_the_gpu_ran_out_of_memory(gpu, large):
    loader = folder_loader(large, 16, gpu, seed=0)
    expected = images_of(loader)
    gc.collect()
    torch.cuda.synchronize(gpu)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated(gpu)
    allowed = torch.cuda.memory_reserved(gpu) + 8 * MIB
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(gpu).total_memory, gpu)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            list(loader)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, gpu)
    assert torch.cuda.memory_allocated(gpu) <= before
    loader.set_epoch(0)
    assert torch.equal(images_of(loader), expected)
