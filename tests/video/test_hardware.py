"""A clip's bytes and errors do not depend on whether a core or the GPU's decoder takes it."""

import os
import re
import threading

import av
import pytest
import torch
from videos import remux, write_video
from watching import soon

from torch_rocal import DataLoader, DecodeError, read_video, readers
from torch_rocal import transforms as T
from torch_rocal._loader import iterator
from torch_rocal._video import dealing, nvdec, staging

pytestmark = pytest.mark.filterwarnings("ignore:.*listed in loader.errors")

SIZE = (150, 180)  # NVDEC takes no HEVC under 144 pixels.
X265 = "log-level=none:pools=none:frame-threads=1:keyint=12:min-keyint=12:scenecut=0"
HEVC = {"codec": "libx265", "options": {"x265-params": X265, "preset": "ultrafast"}}
TAKEN = {
    "H.264.mp4": {},
    "H.264.mkv": {},
    "H.264.ts": {},
    "BT.709 in full range, turned.mp4": {"colorspace": 1, "color_range": 2, "turn": 90},
    "HEVC in open GOPs.mp4": HEVC,
    "HEVC.ts": HEVC,
    "HEVC in layers, with scaling lists.mp4": HEVC
    | {"options": {"x265-params": f"{X265}:temporal-layers=3:scaling-list=default:log2-max-poc-lsb=4"}},
    "HEVC with PQ.mp4": HEVC | {"format": "yuv420p10le", "color_trc": 16, "colorspace": 9, "color_primaries": 9},
}
LEFT = {
    "reports damage only in H.264 and HEVC": ("a.webm", {"codec": "libvpx-vp9", "options": {"cpu-used": "8"}}),
    "not progressive 4:2:0": ("a.mp4", {"format": "yuv444p"}),
    "its packets do not tell its frames": ("a.avi", {}),
    "its times have gaps": ("a.mp4", {"times": [*range(12), *range(13, 25)]}),
    "its frames have to be scaled": ("a.mp4", {"aspect": "4/3"}),
}


def load(dataset, device, samples=8, **options):
    sampler = [number % len(dataset) for number in range(samples)]
    return DataLoader(dataset, 4, sampler=sampler, device=device, seed=0, **options)


def clips_of(loader):
    return [clip.cpu() for clips, *_ in loader for clip in clips]


def compare(make, monkeypatch, epochs=2):
    """The first epoch has the comparisons with the CPU. Returns the loader that had the hardware."""
    with monkeypatch.context() as patch:
        patch.setenv(nvdec.SWITCH, "0")
        plain = make()
        expected = [(clips_of(plain), list(map(str, plain.errors))) for _ in range(epochs)]
    loader = make()
    for clips, errors in expected:
        assert clips and all(ours.equal(theirs) for ours, theirs in zip(clips_of(loader), clips, strict=True))
        assert list(map(str, loader.errors)) == errors
    assert plain.stats()["decoded_on_device"] == 0
    return loader


def by_nvdec(loader):
    [line] = [line for line in loader.explain().splitlines() if line.startswith("Clips decoded")]
    found = re.search(r"(\d+) by NVDEC", line)
    assert int(found[1] if found else 0) == loader.stats()["decoded_on_device"]
    return loader.stats()["decoded_on_device"]


def random_clips(paths, device, samples=8, **options):
    return lambda: load(readers.Video(paths, 4, stride=2, random_clip=True), device, samples, **options)


@pytest.mark.parametrize("name", TAKEN)
def test_the_hardware_gives_the_cpus_bytes(tmp_path, hardware, busy_cores, monkeypatch, name):
    path = write_video(tmp_path / name, 40, SIZE, **TAKEN[name])
    loader = compare(random_clips(path, hardware), monkeypatch)
    assert by_nvdec(loader) >= 8, loader.explain()
    assert by_nvdec(loader) + loader.stats()["decoded_on_host"] == 16


@pytest.mark.parametrize("name", ["H.264.mp4", "HEVC in open GOPs.mp4"])
@pytest.mark.parametrize("options", [{"clip_length": 3, "spread": True}, {"clip_length": 64, "random_clip": True}])
def test_frames_far_apart_and_repeated_ones(tmp_path, hardware, busy_cores, monkeypatch, name, options):
    path = write_video(tmp_path / name, 59, SIZE, **TAKEN[name])
    assert by_nvdec(compare(lambda: load(readers.Video(path, **options), hardware, 2), monkeypatch)) >= 2


def test_clips_that_a_dataset_chooses_may_share_a_pass(tmp_path, hardware, busy_cores, monkeypatch):
    video, crop = read_video(write_video(tmp_path / "a.mp4", 40, SIZE)), T.RandomResizedCrop(32)
    dataset = [(crop(video[frames]), 0) for frames in ([9, 2, 30], [3, 4, 5], [39, 39, 0], [13, 14, 15])]
    loader = compare(lambda: load(dataset, hardware), monkeypatch)
    assert by_nvdec(loader) >= 8 and "read_video" in loader.explain() and "read_image" not in loader.explain()


def test_videos_of_many_forms_in_a_race_with_the_cores(tmp_path, hardware, monkeypatch):
    forms = [(SIZE, {}), (SIZE[::-1], {}), ((160, 320), {}), (SIZE, HEVC), (SIZE, {"format": "yuv444p"})]
    paths = [write_video(tmp_path / f"{at}.mp4", 24, size, **more) for at, (size, more) in enumerate(forms)]
    loader = compare(random_clips(paths, hardware, 40), monkeypatch, epochs=3)
    assert by_nvdec(loader) + loader.stats()["decoded_on_host"] == 120  # Who wins depends on the machine.


@pytest.mark.parametrize("shuffle", [False, True])
def test_real_files(data, hardware, busy_cores, monkeypatch, shuffle):
    files = sorted((data / "video").glob("*/*.m*"))
    reader = readers.Video(files, 3, 1000 if hardware.type == "cpu" else 7, transform=T.Resize((64, 64)))
    assert by_nvdec(compare(lambda: DataLoader(reader, 16, shuffle, device=hardware, seed=0), monkeypatch)) >= 4


@pytest.mark.parametrize("reason", LEFT)
def test_what_the_hardware_cannot_take_goes_to_the_cpu_and_says_why(
    tmp_path, hardware, busy_cores, monkeypatch, reason
):
    name, options = LEFT[reason]
    loader = compare(random_clips(write_video(tmp_path / name, 24, SIZE, **options), hardware), monkeypatch)
    assert by_nvdec(loader) == 0 and re.search(f"16 by FFmpeg, since .*{reason}", loader.explain())


def test_an_open_group_of_h264_is_started_by_the_cpu(tmp_path, hardware, busy_cores, monkeypatch):
    path = write_video(tmp_path / "a.mp4", 60, SIZE, options={"x264-params": "open-gop=1"})
    assert "its groups of pictures are open" in compare(random_clips(path, hardware), monkeypatch).explain()


def with_packet(whole, target, spoil):
    """It changes the first P-frame of the second group."""

    def change(packets):
        old = packets[13]
        new = packets[13] = av.Packet(spoil(bytes(old)))
        new.pts, new.dts, new.duration, new.time_base = old.pts, old.dts, old.duration, old.time_base
        return packets

    return remux(whole, target, change)


DAMAGE = {
    "a slice that is cut short": lambda data: (len(data) // 2 - 4).to_bytes(4, "big") + data[4 : len(data) // 2],
    "a length that is too great": lambda data: len(data).to_bytes(4, "big") + data[4:],
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_judged_by_the_cpu(tmp_path, hardware, busy_cores, monkeypatch, kind):
    whole = write_video(tmp_path / "whole.mp4", 40, SIZE)
    compare(random_clips(whole, hardware), monkeypatch, epochs=1)
    path = with_packet(whole, tmp_path / "a.mp4", DAMAGE[kind])
    loader = compare(random_clips(path, hardware, 24, on_error="skip"), monkeypatch, epochs=1)
    assert loader.errors and 0 < by_nvdec(loader) < 24


@pytest.mark.parametrize("name", ["H.264.mkv", "HEVC in open GOPs.mp4"])
@pytest.mark.parametrize("leaves_a_gap", [True, False])
def test_a_lost_frame_gives_what_it_gives_on_the_cpu(tmp_path, hardware, busy_cores, monkeypatch, name, leaves_a_gap):
    """Without a gap in the times, only the references tell. The mock does not follow those of H.264."""

    def lose_one(packets):
        lost, step = packets.pop(17), packets[0].duration
        for number, packet in enumerate([] if leaves_a_gap else packets):
            packet.pts -= step * (packet.pts > lost.pts)
            packet.dts = packets[0].pts + (number - 4) * step
        return packets

    whole = write_video(tmp_path / name, 40, SIZE, **TAKEN[name])
    compare(random_clips(whole, hardware), monkeypatch)
    path = remux(whole, tmp_path / f"lost {name}", lose_one)
    loader = compare(random_clips(path, hardware, 24, on_error="skip"), monkeypatch, epochs=1)
    if leaves_a_gap:
        assert by_nvdec(loader) == 0
    elif "HEVC" in name:
        assert by_nvdec(loader) and (loader.errors or "it refers to a frame that is lost" in loader.explain())


def test_one_unusual_clip_does_not_bar_the_others_of_its_form(tmp_path, hardware, busy_cores, monkeypatch):
    path = write_video(tmp_path / "a.mp4", 60, SIZE)
    path.write_bytes(re.sub(rb"x264 - core \d{3}", b"x264 - core 148", path.read_bytes()))  # In the first packet.
    video = read_video(path)
    dataset = [(video[[frame]], 0) for frame in (0, 13, 25, 37)]
    compare(lambda: load(dataset[:1], hardware, 1), monkeypatch)
    assert by_nvdec(compare(lambda: load(dataset, hardware, 4), monkeypatch, epochs=3)) >= 6


def test_a_file_that_is_swapped_for_its_like_is_noticed(tmp_path, hardware, busy_cores):
    first, second = (write_video(tmp_path / f"{name}.mp4", 24, SIZE) for name in "ab")
    loader = random_clips(first, hardware)()
    list(loader)
    os.utime(second, (0, 0))
    os.replace(second, first)
    with pytest.raises(DecodeError, match="changed, replaced or removed"):
        list(loader)


def test_hardware_that_gives_other_pixels_is_not_trusted(tmp_path, driver, busy_cores, monkeypatch):
    driver.spoil = lambda luma: luma.__setitem__((-1, -1), luma[-1, -1] ^ 1)
    loader = compare(random_clips(write_video(tmp_path / "a.mp4", 24, SIZE), "cpu"), monkeypatch)
    assert by_nvdec(loader) == 0 and "NVDEC has given other pixels" in loader.explain()


@pytest.mark.parametrize(
    "call", ["create", "decode", "map", "status", "reference", "a lost picture", "a further picture"]
)
@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_driver_that_fails_loses_nothing(tmp_path, driver, busy_cores, monkeypatch, call, is_trusted):
    make = random_clips(write_video(tmp_path / "a.mp4", 24, SIZE), "cpu")
    if is_trusted:
        compare(make, monkeypatch)
        assert soon(lambda: driver.calls["create"] == driver.calls["destroy"])
    driver.fails = {call}
    driver.pictures_in = lambda number: {"a lost picture": 0, "a further picture": 2}.get(call, 1) if number == 1 else 1
    loader = compare(make, monkeypatch, epochs=4)
    assert by_nvdec(loader) == 0 and re.search("the driver could not|one frame in each|is lost", loader.explain())
    before = driver.calls["create"]
    loader.close()
    list(loader)
    assert (driver.calls["create"] > before) == is_trusted  # A form that has only ever failed is given up.


def test_an_error_before_the_hardware_begins_is_named(tmp_path, driver, busy_cores, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(nvdec.Driver, "allocate", fail)
    loader = compare(random_clips(write_video(tmp_path / "a.mp4", 24, SIZE), "cpu"), monkeypatch)
    assert "16 by FFmpeg, since NVDEC met OutOfMemoryError" in loader.explain()


def test_decoders_last_for_the_epoch_whatever_sizes_and_codecs_come(tmp_path, driver, busy_cores, monkeypatch):
    forms = [(SIZE, {}), (SIZE[::-1], {}), ((64, 64), {}), (SIZE, HEVC)]
    paths = [write_video(tmp_path / f"{at}.mp4", 12, size, **more) for at, (size, more) in enumerate(forms)]
    compare(random_clips(paths, "cpu"), monkeypatch)
    assert soon(lambda: driver.calls["create"] == driver.calls["destroy"])
    driver.calls.clear()
    monkeypatch.setattr(staging, "_CLIPS_A_THREAD", 0)
    monkeypatch.setattr(iterator, "READ_AHEAD", 1)
    assert by_nvdec(compare(random_clips(paths, "cpu", 80), monkeypatch, epochs=1)) == 80
    # Each of two sessions has one for HEVC, and one for H.264 that grows twice at most.
    assert driver.calls["create"] <= 2 * 4 and driver.calls["reconfigure"] > 10
    assert soon(lambda: driver.calls["create"] == driver.calls["destroy"])


def test_frames_that_nothing_refers_to_are_left_out(tmp_path, driver, busy_cores):
    path = write_video(tmp_path / "a.mp4", 24, SIZE, options={"g": "24", "b-pyramid": "none"})
    list(load([(read_video(path)[[20]], 0)], "cpu", 1))
    assert driver.calls["decode"] == 6


@pytest.mark.parametrize(("limit", "decoders"), [(1 << 20, 0), (6 << 20, 1)])
def test_surfaces_and_frames_count_toward_the_limit(tmp_path, driver, busy_cores, monkeypatch, limit, decoders):
    most, add = {}, nvdec.Memory.add

    def watch(self, size):
        fits = add(self, size)
        if size > 0:  # The epoch before may still be giving memory back.
            most[self] = max(most.get(self, 0), self.held)
        return fits

    make = random_clips(write_video(tmp_path / "a.mp4", 24, SIZE), "cpu", 48, memory_limit=limit)
    compare(make, monkeypatch, epochs=1)
    assert soon(lambda: driver.calls["create"] == driver.calls["destroy"])
    monkeypatch.setattr(nvdec.Memory, "add", watch)
    before = driver.calls["create"]
    loader = compare(make, monkeypatch, epochs=1)
    assert driver.calls["create"] - before == decoders == bool(by_nvdec(loader))
    assert "memory_limit has no room" in loader.explain()
    assert 0 < sum(memory.limit for memory in most) <= limit // 2 and all(most[each] <= each.limit for each in most)
    loader.close()
    assert soon(lambda: not any(memory.held for memory in most))


def test_the_hardware_waits_for_the_room_of_earlier_batches(tmp_path, driver, busy_cores, monkeypatch):
    monkeypatch.setattr(dealing, "_MOST_SECONDS_FOR_ROOM", 60)
    make = random_clips(write_video(tmp_path / "a.mp4", 24, SIZE), "cpu", 48, memory_limit=6 << 20)
    compare(make, monkeypatch, epochs=1)
    monkeypatch.setattr(nvdec.Pool, "take_session", only_one_session)
    assert by_nvdec(compare(make, monkeypatch, epochs=1)) == 48


def only_one_session(pool, take=nvdec.Pool.take_session):
    """A second would find no room for its surfaces, and leave its clip to a core."""
    pool.most_sessions = 1
    return take(pool)


def test_room_that_is_never_given_back_holds_nothing_up(tmp_path, driver, busy_cores, monkeypatch):
    rooms, take = [], nvdec.Rooms.take
    monkeypatch.setattr(dealing, "_MOST_SECONDS_FOR_ROOM", 0.01)
    monkeypatch.setattr(nvdec.Rooms, "take", lambda *given: rooms.append(take(*given)) or rooms[-1])
    make = random_clips(write_video(tmp_path / "a.mp4", 24, SIZE), "cpu", 48, memory_limit=6 << 20)
    loader = compare(make, monkeypatch, epochs=1)
    assert by_nvdec(loader) <= 12 and "memory_limit has no room" in loader.explain()


def test_a_batch_that_is_larger_than_the_room_does_not_wait_for_itself(tmp_path, driver, busy_cores, monkeypatch):
    monkeypatch.setattr(dealing, "_MOST_SECONDS_FOR_ROOM", 1e9)
    reader = readers.Video([write_video(tmp_path / "a.mp4", 24, SIZE)] * 32, 4, random_clip=True)
    loader = compare(lambda: DataLoader(reader, 32, device="cpu", seed=0, memory_limit=6 << 20), monkeypatch)
    assert 0 < by_nvdec(loader) < 64


def test_nor_does_one_column_of_a_batch_wait_for_another(tmp_path, driver, busy_cores, monkeypatch):
    monkeypatch.setattr(dealing, "_MOST_SECONDS_FOR_ROOM", 1e9)
    videos = [read_video(write_video(tmp_path / f"{number}.mp4", 24, SIZE)) for number in range(4)]
    dataset = [(video[[0, 1, 2]], video[list(range(12, 22))]) for video in videos]
    loader = compare(lambda: load(dataset, "cpu", 4, memory_limit=6 << 20), monkeypatch)
    assert "memory_limit has no room" in loader.explain()


def test_the_count_of_sessions_follows_the_room_for_their_surfaces(driver):
    pool = nvdec.Pool(dealing.driver_for(torch.device("cpu"), os.getpid()), 100)

    def after(denied=None):
        sessions = [pool.take_session() for _ in range(pool.most_sessions)]
        sessions[0].denials += [denied] if denied else []
        for session in sessions:
            pool.give_back(session)
        return pool.most_sessions

    pool.surfaces.add(60)
    assert (after(101), after(50), after()) == (2, 1, 1)  # The first could never fit.
    pool.surfaces.add(-10)
    assert (after(), after()) == (2, 2)


def test_hardware_that_declines_all_is_seldom_asked(tmp_path, driver, busy_cores, monkeypatch):
    monkeypatch.setattr(dealing, "_DISCOURAGING", 4)
    name, options = LEFT["reports damage only in H.264 and HEVC"]
    paths = [write_video(tmp_path / name, 12, SIZE, **options), write_video(tmp_path / "b.mp4", 12, SIZE)]
    reader, order = readers.Video(paths, 1, random_clip=True), [0] * 200 + [1] * 200
    monkeypatch.setattr(staging, "_CLIPS_A_THREAD", 0)
    loader = DataLoader(reader, 4, sampler=order, device="cpu")
    list(loader)
    assert int(re.search(r"(\d+) by FFmpeg, since NVDEC reports", loader.explain())[1]) < 100
    assert by_nvdec(loader) > 100


@pytest.mark.parametrize(
    ("costs", "lead", "place"),
    [([9, 9, 1], 0, 0), ([9, 9, 1], 2, 1), ([9, 9, 1], 19, 2), ([9, 9, 1], 20, None), ([], 0, None)],
)
def test_a_core_takes_the_first_clip_that_it_would_finish_before_the_hardware(costs, lead, place):
    assert dealing.first_for_a_core(costs, lead) == place


@pytest.mark.parametrize(("frames", "decoded"), [([0], 1), ([3, 5], 6), ([11, 12, 12], 13), ([2, 26], 6)])
def test_a_clip_costs_the_frames_from_its_keyframes(tmp_path, driver, monkeypatch, frames, decoded):
    works, cost = [], dealing.Work.cost
    monkeypatch.setattr(dealing.Work, "cost", lambda self: works.append(self) or 1)
    list(load([(read_video(write_video(tmp_path / "a.mp4", 40, SIZE))[frames], 0)], "cpu", 1))
    assert cost(works[0]) == decoded * works[0].frame_bytes


def test_a_loader_keeps_its_decoders_until_it_is_closed(tmp_path, driver, busy_cores):
    loader = random_clips(write_video(tmp_path / "a.mp4", 24, SIZE), "cpu")()
    for _ in range(3):
        list(loader)
    assert (driver.calls["create"], driver.calls["destroy"]) == (2, 0)
    loader.close()
    assert soon(lambda: driver.calls["destroy"] == 2)


def test_no_batch_waits_for_a_decoder_to_be_made(tmp_path, driver, monkeypatch):
    make = random_clips(write_video(tmp_path / "a.mp4", 24, SIZE), "cpu", 40)
    assert soon(lambda: by_nvdec(compare(make, monkeypatch)))
    is_over, in_time, read = threading.Event(), [], nvdec.Session.read
    monkeypatch.setattr(nvdec.Session, "read", lambda *given: (in_time.append(is_over.wait(20)), read(*given)))
    monkeypatch.setattr(dealing, "thread_count", lambda: 2)
    assert len(clips_of(make())) == 40
    is_over.set()
    assert soon(lambda: in_time) and all(in_time)


def test_an_abandoned_loader_frees_its_decoders(tmp_path, driver, busy_cores):
    batches = iter(random_clips(write_video(tmp_path / "a.mp4", 24, SIZE), "cpu", 400)())
    next(batches)
    assert driver.calls["create"] > driver.calls["destroy"]
    del batches
    assert soon(lambda: driver.calls["create"] == driver.calls["destroy"])


def test_without_a_driver_the_cpu_decodes_and_explain_says_why(tmp_path, driver, monkeypatch):
    monkeypatch.setattr(nvdec, "LIBRARIES", (str(tmp_path / "absent.so"),) * 2)
    loader = compare(random_clips(write_video(tmp_path / "a.mp4"), "cpu"), monkeypatch)
    assert re.search("16 by FFmpeg, since NVDEC cannot be used: .*absent.so", loader.explain())


def test_a_video_in_order_neither_loads_the_driver_nor_sets_memory_aside(tmp_path, driver):
    loader = DataLoader(readers.Video(write_video(tmp_path / "a.mp4", 24, SIZE), 1), 4, device="cpu")
    assert len(list(loader)) == 6 and not driver.calls and not loader._history.reserved_bytes


def test_the_switch_takes_only_0_or_1(monkeypatch):
    monkeypatch.setenv(nvdec.SWITCH, "yes")
    with pytest.raises(ValueError, match="must be 0 or 1"):
        nvdec.is_wanted_on(torch.device("cpu"))
