"""`readers.Audio`: what it indexes, and the loader's promises for sounds."""

import os
import pickle
import shutil

import pytest
import torch
from pictures import jpeg, write_folder
from sounds import assert_sounds, wave, with_soundfile, write_sounds

import torch_rocal
from torch_rocal import DataLoader, DecodeError, audio, readers
from torch_rocal.readers import _cache

COUNT = 13
WAVES = [wave(900 + 97 * number, 1 + number % 2, number) for number in range(COUNT)]
RATES = [(8000, 16000, 22050)[number % 3] for number in range(COUNT)]
FILES = [with_soundfile(sound, rate, subtype="FLOAT") for sound, rate in zip(WAVES, RATES, strict=True)]


def augment():
    waves = [audio.Downmix(), audio.Resample(8000), audio.RandomSpeed(), audio.GaussianNoise(snr=(5, 20))]
    bands = [
        audio.Spectrogram(64),
        audio.MelFilterBank(8),
        audio.ToDecibels(),
        audio.SpecAugment(freq_width=2, time_width=3),
    ]
    return audio.Compose([torch.nn.Sequential(*waves), audio.Compose(bands), audio.RandomSlice(20)])


@pytest.fixture
def folder(tmp_path):
    write_sounds(tmp_path / "data", FILES)
    return tmp_path / "data"


def load(reader, batch_size=4, **options):
    return DataLoader(reader, batch_size, **{"device": "cpu", "seed": 5} | options)


def samples_of(batches):
    return [
        (int(label), sound.cpu()) for sounds, labels in batches for sound, label in zip(sounds, labels, strict=True)
    ]


def assert_same(samples, expected):
    torch.testing.assert_close(samples, expected, atol=0.02, rtol=0)  # In decibels.


def test_a_folder_gives_padded_batches_on_the_fast_path(folder, device):
    reader = readers.Audio(folder)
    loader = load(reader, COUNT, device=device, require_fast_path=True)
    [(sounds, labels)] = loader
    assert_sounds(sounds, WAVES)
    assert sounds.sample_rates.tolist() == RATES and labels.tolist() == list(range(COUNT)) and labels.device == device
    assert reader.classes[2] == "0002" and reader.class_to_idx["0002"] == 2 and f"{COUNT} sounds" in repr(reader)
    assert "threads decode the sounds" in loader.explain() and loader.stats()["decoded_on_host"] == COUNT


def test_draws_depend_on_the_seed_and_not_on_batches_ranks_or_device(folder, device):
    reader = readers.Audio(folder, augment())
    loader = load(reader, shuffle=True)
    whole = samples_of(loader)
    assert [label for label, _ in whole] != sorted(label for label, _ in whole) == list(range(COUNT))
    assert_same(samples_of(load(reader, 9, shuffle=True, device=device)), whole)
    share = load(reader, 2, shuffle=True, rank=1, world_size=3, even_shards=False, device=device)
    assert_same(samples_of(share), whole[1::3])
    assert not dict(samples_of(loader))[12].equal(dict(whole)[12])


def test_a_state_resumes_on_a_copy_of_the_data_and_on_no_other(folder, tmp_path):
    loader = load(readers.Audio(folder, augment()), shuffle=True)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), samples_of(batches)
    resumed = load(readers.Audio(folder.rename(tmp_path / "moved"), augment()), 3, shuffle=True, seed=9)
    resumed.load_state_dict(state)
    assert_same(samples_of(resumed), rest)
    shutil.rmtree(tmp_path / "moved/0003")
    with pytest.raises(ValueError, match="different dataset"):
        load(readers.Audio(tmp_path / "moved"), shuffle=True).load_state_dict(state)


@pytest.mark.parametrize(("policy", "count"), [("skip", COUNT - 1), ("replace", COUNT)])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_bad_file_follows_the_policy(folder, policy, count, batch_size):
    (folder / "0005/sound.wav").write_bytes(FILES[5][:500])
    with pytest.raises(DecodeError, match=r"0005/sound\.wav: the file is cut short"):
        list(load(readers.Audio(folder)))
    loader = load(readers.Audio(folder), batch_size, on_error=policy)
    with pytest.warns(UserWarning, match="0005"):
        samples = samples_of(loader)
    assert len(samples) == count and len(loader.errors) == 1
    assert all(label != 5 and sound.equal(WAVES[label]) for label, sound in samples)


def test_a_transforms_error_names_the_file(tmp_path):
    write_sounds(tmp_path, [FILES[0], with_soundfile(wave(20_000), 1)])
    with pytest.raises(ValueError, match=r"0001/sound\.wav would have 320,000,000 values"):
        list(load(readers.Audio(tmp_path, audio.Resample(16000))))


def test_joined_readers_keep_their_transforms(folder, device):
    joined = readers.Audio(folder) + readers.Audio(folder, audio.Downmix())
    [(sounds, labels)] = load(joined, 3, sampler=[COUNT + 1, 3, COUNT + 12], device=device)
    assert_sounds(sounds, [WAVES[1].mean(0, keepdim=True), WAVES[3], WAVES[12]], 1e-6)
    assert labels.tolist() == [1, 3, 12] and sounds.sample_rates.tolist() == [RATES[1], RATES[3], RATES[12]]
    with pytest.raises(ValueError, match="spectrograms of 8 bands and"):
        list(load(readers.Audio(folder) + readers.Audio(folder, augment()), 2 * COUNT))


def test_sounds_and_images_cannot_be_joined(folder, tmp_path):
    write_folder(tmp_path / "images", [jpeg(8, 8)])
    with pytest.raises(ValueError, match="images and sounds"):
        list(load(readers.Audio(folder) + readers.ImageFolder(tmp_path / "images")))


@pytest.mark.parametrize("collate", [None, torch_rocal.collate])
def test_the_stock_loader_gives_the_same_batches(folder, collate):
    reader = pickle.loads(pickle.dumps(readers.Audio(folder, audio.Resample(8000))))
    stock = torch.utils.data.DataLoader(reader.shuffle(1), 5, num_workers=1, collate_fn=collate)
    assert_same(dict(samples_of(stock)), dict(samples_of(load(reader))))


def test_a_collate_fn_gets_a_batch_of_one_for_each_sample(folder, device):
    samples = next(iter(load(readers.Audio(folder), collate_fn=list, device=device)))
    assert [sound.data.shape for sound, _ in samples] == [sound[None].shape for sound in WAVES[:4]]
    sounds, labels = torch.utils.data.default_collate(samples)
    assert_sounds(sounds, WAVES[:4])
    assert sounds.device == device and labels.tolist() == [0, 1, 2, 3] and sounds.sample_rates.tolist() == RATES[:4]


def test_a_dataset_of_ones_own_may_return_sounds(device):
    own = [audio.AudioBatch(sound[None], sample_rates=rate) for sound, rate in zip(WAVES, RATES, strict=True)]
    with pytest.warns(UserWarning, match="the stock way"):
        [sounds] = load(own, COUNT, device=device, batch_transform=audio.Resample(8000))
    assert_sounds(sounds, list(map(audio.Resample(8000), WAVES, RATES)), 2e-6)


@pytest.mark.parametrize(
    "option", [{"mode": "GRAY"}, {"apply_exif_orientation": True}, {"memory_format": torch.channels_last}]
)
@pytest.mark.parametrize("collate", [None, list])
def test_the_loaders_options_for_images_are_refused(folder, option, collate):
    with pytest.raises(ValueError, match=f"{next(iter(option))}.* for images"):
        next(iter(load(readers.Audio(folder), collate_fn=collate, **option)))


def test_a_small_memory_limit_holds_back_the_next_batches(tmp_path):
    def started_after_one(limit):
        batches = iter(load(readers.Audio(tmp_path), 1, memory_limit=limit))
        next(batches)
        return len(batches._batches())

    write_sounds(tmp_path, [with_soundfile(wave(400_000))] * 4)
    assert started_after_one(1 << 20) == 1 < started_after_one(1 << 30)


@pytest.mark.parametrize(
    ("text", "options", "targets"),
    [
        ("data/0001/sound.wav 7\ndata/0000/sound.wav 3\n", {}, [7, 3]),
        ("label,audio\ndog,0001/sound.wav\ncat,0000/sound.wav\n", {"root": "data"}, [1, 0]),
        ("data/0001/sound.wav\ndata/0000/sound.wav\n", {}, [-1, -1]),
        ("data/0001/sound.wav IT'S LATE\ndata/0000/sound.wav É\n", {"transcripts": True}, ["IT'S LATE", "É"]),
        (
            "data/0001/sound.wav \"Go to #5\ndata/0000/sound.wav 3 o'clock\n",
            {"transcripts": True},
            ['"Go to #5', "3 o'clock"],
        ),
        (
            'id\tpath\tsentence\na\tdata/0001/sound.wav\t"No," I said\nb\tdata/0000/sound.wav\t"A ""B"""\n',
            {"transcripts": True, "columns": ("path", "sentence")},
            ['"No," I said', 'A "B"'],
        ),
        ("path text\ndata/0001/sound.wav a b\ndata/0000/sound.wav 1 c\n", {"transcripts": True}, ["a b", "1 c"]),
        (
            'id,path,text\na,data/0001/sound.wav,"Yes, 2."\nb,data/0000/sound.wav,\n',
            {"transcripts": True, "columns": ("path", "text")},
            ["Yes, 2.", ""],
        ),
    ],
)
def test_lists_give_labels_or_transcripts(folder, monkeypatch, keeps_indices, text, options, targets):
    monkeypatch.chdir(folder.parent)
    (folder.parent / "list.txt").write_text(text, "utf-8")
    for reader in [readers.Audio("list.txt", **options) for _ in range(2)]:  # The second is from the cache.
        [(sounds, found)] = load(reader)
        assert_sounds(sounds, [WAVES[1], WAVES[0]])
        assert list(found) == list(reader.targets) == targets and reader[1][1] == targets[1]
    assert len(list(keeps_indices.glob("*.npz"))) == 1


def test_the_cached_index_is_that_of_earlier_releases(tmp_path, keeps_indices):
    (tmp_path / "list.csv").write_text("a.wav,Yes\nb/c.mp3,No\n")
    readers.Audio(tmp_path / "list.csv", transcripts=True)
    [index] = (_cache.read(file)[0] for file in keeps_indices.glob("*.npz"))
    assert index.pop("ends").tolist() == [2]
    found = {name: array.tobytes().rstrip(b" ") for name, array in index.items()}
    assert found == {"paths": b"a.wav\0b/c.mp3\0", "targets": b"Yes\0No\0", "classes": b""}


def test_a_pattern_stands_for_the_files_that_it_matches(folder):
    def names(path):
        reader = readers.Audio(path)
        assert set(reader.targets) == {-1}
        return [os.path.relpath(each, folder) for each in reader._paths]

    (folder / "0001/take [1].wav").write_bytes((folder / "0001/sound.wav").read_bytes())
    (folder / "0001/notes.txt").write_text("")
    both = ["0001/sound.wav", "0001/take [1].wav"]
    assert names(folder / "0001/*.wav") == names(folder / "000[1]") == names(folder / "0001/**") == both
    assert names(folder / "{0001,0001}/sound.wav") == both[:1] * 2
    assert names(folder / "0001/take [1].wav") == both[1:]
    with pytest.raises(FileNotFoundError, match="matches no file"):
        readers.Audio(folder / "*/*.xyz")


def test_arguments_that_do_not_fit_the_path_are_refused(folder):
    listed = folder / "list.txt"
    listed.write_text("0001/sound.wav\n")
    for path, options, message in [
        (folder, {"transcripts": True}, "transcripts is for lists, but path names folders"),
        (folder / "0001/sound.wav", {"root": folder}, "root is for lists, but path names sound files"),
        (listed, {"extensions": [".wav"]}, "extensions is for folders"),
        (listed, {"transcripts": True}, "line 1: the transcript or caption is missing"),
        (listed, {"transcripts": True, "classes": ["a"]}, "no classes"),
        ([folder, listed], {}, "both folders and lists"),
        (folder / "gone", {}, "no folder and no file"),
        (folder, {"transform": torch_rocal.transforms.Resize(8)}, "cannot take an AudioBatch"),
    ]:
        with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
            readers.Audio(path, **options)


def test_sounds_beside_class_folders_are_reported(folder):
    (folder / "loose.WAV").write_bytes(FILES[0])
    with pytest.warns(UserWarning, match="the 1 sounds beside"):
        assert len(readers.Audio(folder)) == COUNT
