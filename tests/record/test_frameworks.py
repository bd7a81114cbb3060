"""Accelerate, Hugging Face's Trainer and timm keep our loader at work, and get the batches that they would have."""

import itertools

import accelerate
import pytest
import timm.data
import torch
import transformers
from accelerate.data_loader import prepare_data_loader, skip_first_batches
from loading import augment, order_of
from recorded import assert_alike, assert_on_device, epoch_of, seed_all
from torch.utils import data

import torch_rocal
from benchmarks.unchanged import Photos, usual
from torch_rocal import readers

pytestmark = pytest.mark.filterwarnings("error:.*stock way")


@pytest.fixture
def accelerator(hardware):
    yield accelerate.Accelerator(cpu=hardware.type == "cpu")
    accelerate.state.AcceleratorState._reset_state(True)
    accelerate.state.GradientState._reset_state()


def on_cpu(batches):
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, batches)


@pytest.mark.parametrize("workers", [0, 2])
def test_prepare_keeps_the_engine_and_its_options(paths, accelerator, hardware, workers):
    dataset, options = Photos(paths, usual(16)), {"shuffle": True, "num_workers": workers}
    stock = accelerator.prepare(data.DataLoader(dataset, 5, **options))
    ours = accelerator.prepare(torch_rocal.DataLoader(dataset, 5, batch_transform=lambda batch: batch[::-1], **options))
    assert_alike(epoch_of(ours), on_cpu([batch[::-1] for batch in epoch_of(stock)]), hardware)
    assert_on_device(ours, 12)
    assert (len(ours), ours.total_batch_size, accelerator.prepare(ours) is ours) == (3, 5, True)
    slow = torch_rocal.DataLoader(Photos(paths, lambda image: image.getpixel((0, 0))), require_fast_path=True)
    with pytest.raises(RuntimeError, match="require_fast_path"):
        next(iter(accelerator.prepare(slow)))


@pytest.mark.parametrize(
    "options", [{}, {"split_batches": True}, {"even_batches": False}, {"use_seedable_sampler": True}]
)
@pytest.mark.parametrize("rank", [0, 1])
def test_accelerate_shards_and_resumes_as_it_does_the_stock_loader(paths, accelerator, hardware, rank, options):
    def run(kind):
        seed_all()
        loader = prepare_data_loader(
            kind(Photos(paths[:11], usual(16)), 2, True), hardware, 2, rank, put_on_device=True, **options
        )
        return [list(loader), list(loader), list(rest := skip_first_batches(loader, 1))], rest

    (batches, rest), (expected, _) = run(torch_rocal.DataLoader), run(data.DataLoader)
    assert_alike(batches, on_cpu(expected), hardware)
    assert rest.stats()["decoded_on_device"] == sum(len(labels) for _, labels in batches[2])


@pytest.mark.parametrize("shuffles_itself", [False, True])
def test_a_reader_is_sharded_once_and_stays_on_the_fast_path(paths, accelerator, hardware, shuffles_itself):
    def prepared(rank):
        reader = readers.ImageFolder(paths[0].parents[1], augment())
        loader = torch_rocal.DataLoader(reader.shuffle(3) if shuffles_itself else reader, 2, True, seed=1)
        return prepare_data_loader(loader, hardware, 2, rank, put_on_device=True)

    ranks = [prepared(0), prepared(1)]
    first, second = ([order_of(loader) for loader in ranks] for _ in range(2))
    assert sorted(first[0] + first[1]) == sorted(second[0] + second[1]) == list(range(12))
    assert first != second
    assert "fast path" in ranks[0].explain()
    resumed = prepared(1)
    resumed.set_epoch(1)
    assert order_of(skip_first_batches(resumed, 1)) == second[1][2:]


@pytest.mark.parametrize("steps", [0, 2, 6])
@pytest.mark.parametrize("is_reader", [False, True])
def test_a_prepared_loader_resumes_in_its_own_epoch(paths, accelerator, hardware, steps, is_reader):
    def prepared():
        dataset = readers.ImageFolder(paths[0].parents[1], augment()) if is_reader else Photos(paths, usual(16))
        return prepare_data_loader(torch_rocal.DataLoader(dataset, 2, True, seed=1), hardware, put_on_device=True)

    first, second = prepared(), prepared()
    list(first)
    batches = iter(first)
    list(itertools.islice(batches, steps))
    second.load_state_dict(first.state_dict())
    expected = order_of(batches) + order_of(first)
    assert (order_of(second) + order_of(second))[: len(expected)] == expected


def test_the_loader_that_was_prepared_has_no_state(paths, accelerator):
    next(iter(accelerator.prepare(loader := torch_rocal.DataLoader(Photos(paths, usual(16))))))
    with pytest.raises(RuntimeError, match="save that one"):
        loader.state_dict()


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_stock_loader_of_a_reader_is_adopted(paths, accelerator, hardware, is_shuffled):
    reader = readers.ImageFolder(paths[0].parents[1], augment())
    stock = data.DataLoader(reader.shuffle(3) if is_shuffled else reader, 4)
    for ours in (torch_rocal.adopt(stock, device=hardware), torch_rocal.adopt(accelerator).prepare(stock)):
        assert len(ours) == 3 and sorted(order := order_of(ours)) == list(range(12))
        assert (order != sorted(order)) == is_shuffled and "fast path" in ours.explain()


class Stream(data.IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        return map(self.dataset.__getitem__, range(len(self.dataset)))


@pytest.mark.parametrize("dispatches", [False, True])
def test_a_stream_is_prepared_and_resumed(paths, accelerator, hardware, dispatches):
    def run(kind):
        loader, ranks = kind(Stream(Photos(paths, usual(16))), 3), 1 if dispatches else 2
        loader = prepare_data_loader(loader, hardware, ranks, 0, put_on_device=True, dispatch_batches=dispatches)
        return [epoch_of(loader), epoch_of(skip_first_batches(loader, 1))], loader

    (batches, loader), (expected, _) = run(torch_rocal.DataLoader), run(data.DataLoader)
    assert_alike(batches, on_cpu(expected), hardware)
    assert_on_device(loader, 12 if dispatches else 6)


def test_skipping_in_a_loader_that_is_not_prepared(paths, accelerator, hardware):
    loader = torch_rocal.DataLoader(readers.ImageFolder(paths[0].parents[1], augment()), 5, device=hardware)
    assert order_of(skip_first_batches(loader, 1)) == list(range(5, 12))


def test_our_own_sharding_is_refused(paths, accelerator):
    loader = torch_rocal.DataLoader(readers.ImageFolder(paths[0].parents[1]), rank=1, world_size=2)
    with pytest.raises(ValueError, match="Accelerate shards"):
        accelerator.prepare(loader)


class Labelled(Photos):
    def __getitem__(self, index):
        return dict(zip(("pixel_values", "labels"), super().__getitem__(index), strict=True))


def test_one_line_for_the_trainer(paths, tmp_path, accelerator, hardware):
    def trained(adopt, resume=None):
        seed_all()
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = transformers.ViTForImageClassification(
            transformers.ViTConfig(image_size=16, patch_size=8, num_labels=12, **sizes)
        )
        options = {"per_device_train_batch_size": 4, "num_train_epochs": 2, "save_steps": 4, "report_to": []}
        arguments = transformers.TrainingArguments(
            tmp_path, use_cpu=hardware.type == "cpu", disable_tqdm=True, **options
        )
        trainer = adopt(transformers.Trainer(model, arguments, train_dataset=Labelled(paths, usual(16))))
        trainer.train(resume)
        return model.state_dict(), trainer.get_train_dataloader()

    for resume in (None, str(tmp_path / "checkpoint-4")):
        (weights, loader), (expected, _) = trained(torch_rocal.adopt, resume), trained(lambda same: same, resume)
        torch.testing.assert_close(weights, expected)
        next(iter(loader))
        assert loader.stats()["decoded_on_device"] >= 4


def test_the_trainer_shuffles_a_reader_for_training_alone(paths, tmp_path, accelerator, hardware):
    reader = readers.ImageFolder(paths[0].parents[1], augment())
    options = {"use_cpu": hardware.type == "cpu", "remove_unused_columns": False, "report_to": []}
    arguments = transformers.TrainingArguments(tmp_path, per_device_train_batch_size=4, **options)
    trainer = transformers.Trainer(torch.nn.Linear(1, 1), arguments, data.default_collate, reader, reader)
    loader = torch_rocal.adopt(trainer).get_train_dataloader()
    first, second, stored = order_of(loader), order_of(loader), order_of(trainer.get_eval_dataloader())
    assert sorted(first) == sorted(second) == stored == list(range(12))
    assert stored != first != second != stored


@pytest.mark.parametrize("mixes", [False, True])
@pytest.mark.parametrize("use_prefetcher", [False, True])
def test_one_line_for_timm(paths, hardware, use_prefetcher, mixes):
    def make():
        options = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.5, "num_workers": 2, "device": hardware}
        if mixes and use_prefetcher:
            options["collate_fn"] = timm.data.FastCollateMixup(0.8, 1.0, mode="elem", num_classes=12)
        dataset = timm.data.ImageDataset(str(paths[0].parents[1]))
        return timm.data.create_loader(dataset, (3, 16, 16), 4, True, use_prefetcher=use_prefetcher, **options)

    ours = torch_rocal.adopt(make(), device=hardware)
    assert_alike(epoch_of(ours), on_cpu(epoch_of(make())), hardware)
    assert_on_device(getattr(ours, "loader", ours), 12)


def test_what_adopt_cannot_keep_is_refused(paths):
    class Own(data.DataLoader):
        pass

    with pytest.raises(TypeError, match="can inherit"):
        torch_rocal.adopt(Own(paths))
    with pytest.raises(TypeError, match="takes no batch_size"):
        torch_rocal.adopt(data.DataLoader(paths), batch_size=2)
