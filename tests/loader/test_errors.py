"""A bad sample is never dropped or swapped in silence, and no error spoils the loader."""

import multiprocessing
import os
import pickle
import signal

import pytest
import torch
import torchvision
from loading import (
    STOCK_WAY,
    Files,
    Stream,
    assert_equal,
    folder_loader,
    images_of,
    labels_of,
    numbered_folder,
    order_of,
)
from mutations import with_size
from pictures import encode, jpeg, picture, pillow_pixels, to_tensor, write_folder
from PIL import Image, ImageFile

import torch_rocal
from torch_rocal import DecodeError, readers
from torch_rocal import transforms as T
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random

pytestmark = pytest.mark.filterwarnings("ignore:.*listed in loader.errors", f"ignore:.*{STOCK_WAY}")
CROP = T.CenterCrop(12)


def open_now(path):
    return to_tensor(Image.open(path).convert("RGB"))


DATASETS = {
    "reader": lambda paths: readers.ImageFolder(paths[0].parents[1], CROP),
    "torchvision": lambda paths: torchvision.datasets.ImageFolder(paths[0].parents[1], CROP),
    "deferred": lambda paths: Files(paths, CROP),
    "stream": lambda paths: Stream(paths, CROP),
    "decodes itself": lambda paths: Files(paths, make=lambda image, n: (CROP(open_now(image.name)), n)),
}


def assert_own_targets(batches, paths):
    assert_equal(images_of(batches), torch.stack([CROP(pillow_pixels(paths[n])) for n in order_of(batches)]))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (jpeg(64, 64)[:-300], "truncated"),
        (with_size(jpeg(8, 8), 65500, 65500), "limit"),
        (None, "No such file"),
    ],
    ids=["empty", "text", "cut short", "huge", "vanished"],
)
def test_an_error_names_the_file_and_comes_when_its_batch_is_due(tmp_path, device, contents, cause):
    paths = numbered_folder(tmp_path, 10)
    loader = folder_loader(tmp_path, device=device)
    paths[5].unlink() if contents is None else paths[5].write_bytes(contents)
    epoch = iter(loader)
    assert next(epoch)[1].tolist() == [0, 1, 2, 3]
    with pytest.raises(DecodeError, match=f'{paths[5]}: .*{cause}.*on_error="skip"') as caught:
        next(epoch)
    assert pickle.loads(pickle.dumps(caught.value)).sample == str(paths[5])
    assert labels_of(epoch) == [[8, 9]]
    paths[5].write_bytes(jpeg(9, 9))
    assert order_of(loader) == list(range(10))


@pytest.mark.parametrize("policy", ["skip", "replace"])
@pytest.mark.parametrize("kind", DATASETS)
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"collate_fn": lambda s: torch.utils.data.default_collate(s)}]
)
def test_skipping_and_replacing_keep_each_images_target(tmp_path, hardware, policy, kind, options):
    bad = {1, 4, 5, 6, 7, 10, 12}
    paths = numbered_folder(tmp_path, 13, bad)

    def make():
        return torch_rocal.DataLoader(DATASETS[kind](paths), 4, on_error=policy, seed=0, device=hardware, **options)

    loader = make()
    with pytest.warns(UserWarning, match="loader.errors") as caught:
        batches, _ = list(loader), list(loader)
    assert len([each for each in caught if "loader.errors" in str(each.message)]) == 1
    labels = labels_of(batches)
    if policy == "skip":
        assert labels == [[0, 2, 3], [8, 9, 11]]
    else:
        assert [set(batch) for batch in labels[:3]] == [{0, 2, 3}, {8, 9, 11}, {8, 9, 11}]
        is_borrowed_whole = kind == "decodes itself" and "collate_fn" in options  # Its samples cannot be told apart.
        assert list(map(len, labels)) == [4, 4, 4, 4 if is_borrowed_whole else 1]
    assert_own_targets(batches, paths)
    assert_equal(list(make()), batches)
    assert len(loader.errors) == len(bad)


@pytest.mark.parametrize("policy", ["skip", "replace"])
def test_all_of_a_nested_sample_goes_with_its_bad_image(tmp_path, policy):
    paths = numbered_folder(tmp_path, 5, {2})

    def make(image, n):
        return {"pair": [CROP(image), CROP(torch_rocal.read_image(paths[n + 1]))], "name": f"n{n}", "n": (n, "text")}

    [batch] = torch_rocal.DataLoader(Files(paths[:4], make=make), 4, on_error=policy, device="cpu")
    numbers = batch["n"][0].tolist()
    assert (set(numbers), len(numbers)) == ({0, 3}, 2 if policy == "skip" else 4)
    assert list(batch["name"]) == [f"n{n}" for n in numbers]
    for shift, images in enumerate(batch["pair"]):
        assert_own_targets([(images, torch.tensor(numbers) + shift)], paths)


def test_skipping_repeats_a_sample_only_to_keep_in_step_with_other_ranks(tmp_path):
    numbered_folder(tmp_path, 6, {0, 2, 5})
    assert labels_of(folder_loader(tmp_path, 1, on_error="skip")) == [[1], [3], [4]]
    options = {"on_error": "skip", "rank": 0, "world_size": 2}
    assert labels_of(folder_loader(tmp_path, 1, **options)) == [[4], [4], [4]]
    assert labels_of(folder_loader(tmp_path, 1, even_shards=False, **options)) == [[4]]


def test_after_ctrl_c_an_iterator_says_how_to_go_on(root, hardware, request):
    # A shell's background jobs inherit that it is ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupt(batch):
        calls.append(batch)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return batch

    calls, loader = [], folder_loader(root, device=hardware, batch_transform=interrupt)
    epoch = iter(loader)
    first = next(epoch)
    with pytest.raises(KeyboardInterrupt):
        next(epoch)
    with pytest.raises(RuntimeError, match="interrupted"):
        next(epoch)
    loader.load_state_dict(loader.state_dict())
    assert order_of([first, *loader]) == list(range(23))


def test_an_iterator_refuses_to_run_in_a_forked_child(root):
    loader = folder_loader(root)
    epoch = iter(loader)
    first = next(epoch)

    def child():
        with pytest.raises(RuntimeError, match="forked"):
            next(epoch)
        epoch.close()
        assert order_of(loader) == list(range(23))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert (process.exitcode, order_of([first, *epoch])) == (0, list(range(23)))


def scrambled():
    """Sound headers and an end marker, so that only decoding finds the damage."""
    file = jpeg(40, 40)
    return file[:-200] + file[-2:]


def test_a_borrowed_batch_has_the_size_of_the_one_it_stands_for(tmp_path, device):
    write_folder(tmp_path, [b"", b"", jpeg(20, 20), scrambled(), b""])
    loader = folder_loader(tmp_path, 1, device, batch_sampler=[[0, 1], [2, 3, 4]], on_error="replace")
    assert [len(labels) for labels in labels_of(loader)] == [2, 3]


def test_a_borrowed_sample_keeps_its_target_if_the_last_batch_was_changed_in_place(tmp_path, hardware):
    numbered_folder(tmp_path, 3, {2})
    loader = folder_loader(tmp_path, 2, hardware, on_error="replace", batch_transform=lambda batch: batch[1].add_(10))
    assert [labels.tolist() for labels in loader] == [[10, 11], [10]]


def test_a_file_cut_short_never_shows_an_earlier_image(tmp_path, device, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    files = [jpeg(48, 48, n) for n in range(8)] + [jpeg(48, 48, 9)[:800], scrambled()]
    write_folder(tmp_path, files)
    loader = torch_rocal.DataLoader(readers.ImageFolder(tmp_path), device=device)
    assert_equal([images[0] for images, _ in loader], [pillow_pixels(file) for file in files])


@pytest.mark.parametrize("policy", ["skip", "replace"])
def test_a_hundred_failures_in_a_row_are_an_outage(tmp_path, policy):
    numbered_folder(tmp_path, 2, {1})
    steps = len(list(folder_loader(tmp_path, 16, sampler=([0] + [1] * 99) * 2, on_error=policy)))
    assert steps == (2 if policy == "skip" else 13)
    with pytest.raises(DecodeError, match="outage"):
        list(folder_loader(tmp_path, 16, sampler=[0] + [1] * 100 + [0], on_error=policy))
    with pytest.raises(DecodeError, match="no good sample"):
        list(folder_loader(tmp_path, sampler=[1] * 9, on_error=policy))


def test_the_log_is_capped(tmp_path):
    [good] = numbered_folder(tmp_path, 1)
    paths = [good if n % 50 == 0 else tmp_path / f"{n}.jpg" for n in range(1100)]
    loader = torch_rocal.DataLoader(Files(paths, CROP), 100, on_error="skip", device="cpu")
    assert len(order_of(loader)) == 22
    assert len(loader.errors) == 1000


@pytest.mark.parametrize("workers", [0, 1])
def test_a_fault_in_the_datasets_code_is_raised_under_any_policy(paths, workers):
    dataset = Files(paths[:8], CROP, lambda image, n: (image, n + 0 // (n - 3)))
    epoch = iter(torch_rocal.DataLoader(dataset, 2, num_workers=workers, on_error="skip", device="cpu"))
    assert next(epoch)[1].tolist() == [0, 1]
    with pytest.raises(ZeroDivisionError):
        next(epoch)
    assert labels_of(epoch) == [[4, 5], [6, 7]]


def test_the_next_epoch_works_after_a_persistent_worker_died(paths):
    dataset = Files(paths, CROP, lambda image, n: (image, os.getpid()))
    loader = torch_rocal.DataLoader(dataset, num_workers=1, persistent_workers=True, device="cpu")
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        for _, pid in loader:
            os.kill(int(pid), signal.SIGKILL)
            os.waitid(os.P_PID, int(pid), os.WEXITED | os.WNOWAIT)
    assert len(list(loader)) == 23


def test_the_next_epoch_works_after_running_out_of_memory(root, device, monkeypatch):
    loader = folder_loader(root, 8, device, seed=0)
    expected = list(loader)
    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(loader._history.reusable[device].block_bytes, "value", 1 << 60)  # What a lane allocates first.
        list(loader)
    loader.set_epoch(0)
    assert_equal(list(loader), expected)


def test_an_output_over_the_pixel_limit_is_refused(root, device):
    with pytest.raises(ValueError, match="178"):
        next(iter(torch_rocal.DataLoader(readers.ImageFolder(root, T.Resize(20_000)), device=device)))


def test_explain_and_stats_tell_what_pillow_decoded(tmp_path, device):
    write_folder(tmp_path, [jpeg(20, 20), encode(picture(9, 9), "BMP"), jpeg(9, 9), b"", scrambled()])
    loader = folder_loader(tmp_path, device=device, on_error="skip")
    list(loader)
    stats = loader.stats()
    assert (stats["batches"], stats["decoded_on_device"], stats["decoded_on_host"]) == (2, 2, 2)
    assert all(value > 0 for name, value in stats.items() if name.endswith("_seconds"))
    for text in ("fast path", "RandomResizedCrop", "Decoded by Pillow on the host so far: 1 (", "1 logged"):
        assert text in loader.explain()


@pytest.mark.parametrize("policy", ["skip", "replace"])
def test_an_epoch_knows_the_samples_and_draws_of_its_latest_batch(policy, tmp_path):
    paths = numbered_folder(tmp_path, 12, bad={1, 4, 5, 6, 7})
    transform = T.RandomResizedCrop(8)
    epoch = iter(torch_rocal.DataLoader(readers.ImageFolder(tmp_path, transform), 4, device="cpu", on_error=policy))
    for images, labels in epoch:
        indices, keys = epoch._latest
        assert indices.tolist() == labels.tolist()
        decoded = torch_rocal.decode([paths[index] for index in indices], device="cpu")
        again = Pending(decoded, keys=torch.from_numpy(keys)[:, None])
        transform._apply_to(again, Random())
        assert_equal(images, again.finish())
