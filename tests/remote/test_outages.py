"""An outage is never a bad sample, and loses nothing."""

import builtins
import contextlib
import errno
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import pytest
from archives import write_webdataset
from loading import Files, assert_equal, augment, start_python
from pictures import encode, jpeg, picture, write_folder
from tables import write_parquet

from torch_rocal import DataLoader, StorageError, readers
from torch_rocal._io import client
from torch_rocal._io.cache import LIMIT
from torch_rocal._io.outages import DEADLINE
from torch_rocal._loader import iterator
from torch_rocal.readers import _row_groups, _shard_blocks

COUNT = 60
FILES, LABELS = [jpeg(18, 20, n) for n in range(COUNT)], list(range(COUNT))
CROP = augment()
EXITING = 4  # PF_EXITING, among a process's flags.

pytestmark = pytest.mark.filterwarnings("ignore:.*(is tried again|runs the stock way)")


def sized(image, number):
    return CROP(image), number + 0 * image.width  # Which fetches it in the dataset's own code.


@pytest.fixture
def make(request, tmp_path, upload, monkeypatch):
    """Gives loaders that fetch little ahead, and keep nothing."""
    monkeypatch.setenv(LIMIT, "0")
    monkeypatch.setenv(DEADLINE, "14")
    monkeypatch.setattr(iterator, "FETCHED_AHEAD", 1)
    monkeypatch.setattr(_shard_blocks, "SCANNED_BYTES", 0)
    kind, small = request.param, {"window_bytes": 25_000}
    if kind in ("tars", "uncounted"):
        url, counts = upload(write_webdataset(tmp_path, FILES, LABELS, 15)), [4] * 15 if kind == "tars" else None
        dataset = readers.WebDataset(url, CROP, counts=counts, **small)
    elif kind == "parquet":
        dataset = readers.Parquet(upload(write_parquet(tmp_path, FILES, LABELS, 2)), CROP, window_bytes=6000)
    else:
        write_folder(tmp_path, FILES)
        url = upload(tmp_path)
        urls = [f"{url}/{n:04}/image.jpg" for n in LABELS]
        dataset = readers.ImageFolder(url, CROP) if kind == "folder" else Files(urls, make=sized)
    options = {"shuffle": True, "seed": 4, "device": "cpu", "num_workers": 2 * (kind == "workers")}
    return lambda **more: DataLoader(dataset, 3, **options | more)


@pytest.mark.parametrize("make", ["folder", "tars", "parquet"], indirect=True)
def test_requests_that_fail_stall_or_are_cut_change_no_batch(make, proxy):
    quiet = list(make())
    proxy.fault_share = 0.05
    loader = make(on_error="skip")
    while len(proxy.faults) < 4:
        loader.set_epoch(0)
        assert_equal(list(loader), quiet)
    assert loader.stats()["retries"] > 0 and loader.errors == []


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("make", ["folder", "tars", "uncounted", "parquet", "workers"], indirect=True)
def test_after_the_deadline_it_raises_and_the_iterator_and_the_state_go_on(make, proxy, monkeypatch, on_error):
    quiet = list(make())
    monkeypatch.setenv(DEADLINE, "0.2")
    batches = iter(loader := make(on_error=on_error))
    found, proxy.is_down = [next(batches)], True
    for _ in range(2):
        with pytest.raises(StorageError, match=r"^s3://data/set\d+/.*cannot be reached"):
            for batch in batches:
                found.append(batch)
    state, count, proxy.is_down = loader.state_dict(), len(found), False
    assert_equal(found + list(batches), quiet)
    (resumed := make()).load_state_dict(state)
    assert_equal(list(resumed), quiet[count:])
    assert loader.errors == []


KINDS = ["folder", "tars", "uncounted", "parquet"]


@pytest.mark.parametrize("make", KINDS, indirect=True)
def test_a_fetch_that_fails_after_the_store_is_back_is_made_again(make, proxy, monkeypatch):
    """Of the calls that are made during the outage, some fail only once the caller has gone on."""
    quiet, call, made = list(make()), client.call, []

    def failing(*arguments, **options):
        made.append(client._Call(Future(), None, None, time.monotonic()))
        return made[-1].future

    def fail_the_due():
        while len(made) < 2:
            time.sleep(0.01)
        for each in made:  # One after the other, until the loader has met one.
            if not is_raised.wait(0.2):
                each.fail(StorageError("down"))

    monkeypatch.setattr(client, "call", failing)
    batches, is_raised = iter(make()), threading.Event()
    (thread := threading.Thread(target=fail_the_due, daemon=True)).start()
    with pytest.raises(StorageError, match="down"):
        next(batches)
    is_raised.set()
    thread.join()
    monkeypatch.setattr(client, "call", call)
    late = [each for each in made if not each.future.done()]
    threading.Timer(0.3, lambda: [each.fail(StorageError("down")) for each in late]).start()
    assert_equal(list(batches), quiet)


@pytest.mark.parametrize("make", [*KINDS, "own"], indirect=True)
def test_the_timeout_ends_a_wait_for_the_store_and_nothing_is_lost(make, proxy, monkeypatch):
    quiet = list(make())
    monkeypatch.setenv(DEADLINE, "1000")
    batches, found, timeouts = iter(loader := make(timeout=0.2, on_error="skip")), [], 0
    while len(found) < len(quiet):
        proxy.is_down = len(found) >= 1 and timeouts < 3
        try:
            found.append(next(batches))
        except RuntimeError as error:
            assert str(error).startswith("DataLoader timed out after 0.2 seconds")
            timeouts += proxy.is_down and "storage" in str(error)
    assert_equal(found + list(batches), quiet)
    assert timeouts == 3 and loader.errors == []


@pytest.mark.parametrize("make", ["folder"], indirect=True)
def test_it_goes_on_after_the_fetcher_is_killed(make):
    quiet, batches, found = list(make()), iter(make()), []
    found.append(next(batches))
    client._fetchers[-1].process.kill()
    while len(found) < len(quiet):
        try:
            found.append(next(batches))
        except StorageError as error:
            assert "has ended" in str(error)
    assert_equal(found, quiet)


RANKS = """
import json, sys, torch, torch_rocal, warnings
from loading import augment
from torch_rocal.readers import _shard_blocks
_shard_blocks.SCANNED_BYTES = 0
torch.distributed.init_process_group("gloo")
rank, results = torch.distributed.get_rank(), []

def epoch(loader, saves_at=None):
    for step, (images, labels) in enumerate(loader):
        torch.distributed.barrier()  # It would wait for ever if the ranks took unequal steps.
        if step == saves_at:
            states[0] = loader.state_dict()
            torch.distributed.broadcast_object_list(states)
        yield labels.tolist(), images.sum().item()

for counts in (None, "scan"):
    reader = torch_rocal.readers.WebDataset(sys.argv[1], augment(), counts=counts, window_bytes=25_000)
    make, states = lambda: torch_rocal.DataLoader(reader, 3, True, seed=1, device="cpu", on_error="skip"), [None]
    results.append(list(epoch(make(), saves_at=6)))
    (resumed := make()).load_state_dict(states[0])
    assert list(epoch(resumed)) == results[-1][7:]
    assert resumed.stats()["requests"] - resumed.stats()["retries"] <= 4
reader = torch_rocal.readers.WebDataset(sys.argv[1], augment(), window_bytes=25_000)
try:
    list(torch_rocal.DataLoader(reader, 3, device="cpu"))
    sys.exit("an evaluation must not repeat samples unasked")
except ValueError as error:
    assert "give each sample once" in str(error)
json.dump(results, open(f"{sys.argv[2]}/{rank}.json", "w"))
"""


def test_under_torchrun_a_troubled_run_equals_a_quiet_one(tmp_path, upload, proxy, monkeypatch):
    monkeypatch.setenv(LIMIT, "0")
    url = upload(write_webdataset(tmp_path / "data", FILES, LABELS, 13))
    (tmp_path / "ranks.py").write_text(RANKS)

    def run(name):
        (tmp_path / name).mkdir()
        launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
        process = start_python(*launch, tmp_path / "ranks.py", url, tmp_path / name, stderr=subprocess.PIPE)
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0, errors
        return [json.loads((tmp_path / f"{name}/{rank}.json").read_text()) for rank in range(2)]

    def outage():
        while sum(line.endswith(".tar") for line in proxy.requests) < 9:
            time.sleep(0.005)
        proxy.is_down = True
        time.sleep(10)
        proxy.is_down = False

    quiet = run("quiet")
    for first, second in zip(*quiet, strict=True):
        assert len(first) == len(second) and {label for labels, _ in first + second for label in labels} == set(LABELS)
    proxy.requests.clear()
    proxy.fault_share = 0.05
    (thread := threading.Thread(target=outage, daemon=True)).start()
    assert run("troubled") == quiet and not thread.is_alive()


LEAVING = """
import signal, sys, torch_rocal
from torch_rocal._io import client
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
reader = torch_rocal.readers.WebDataset(sys.argv[1], counts=[4] * 15)
print(client._fetchers[-1].process.pid, flush=True)
input()
list(torch_rocal.DataLoader(reader, device="cpu"))
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_program_can_be_ended_during_an_outage_and_leaves_no_process(tmp_path, upload, proxy, monkeypatch, ending):
    monkeypatch.setenv(DEADLINE, "1000")
    url = upload(write_webdataset(tmp_path, FILES, LABELS, 15))
    process = start_python("-c", LEAVING, url, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    fetcher, proxy.is_down = int(process.stdout.readline()), True
    print(file=process.stdin, flush=True)
    while not any(line.endswith(".tar") for line in proxy.requests):
        time.sleep(0.01)
    process.send_signal(ending)
    process.communicate(timeout=300)  # The fetcher holds the pipes too.
    assert process.returncode == -ending
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        flags = int(Path(f"/proc/{fetcher}/stat").read_text().rpartition(")")[2].split()[6])
        assert flags & EXITING


STARTING = """
import sys, threading, time
from torch_rocal._io import files, processes
from torch_rocal._threads import fetching_threads
start, is_starting = processes.start, threading.Event()
processes.start = lambda module: (is_starting.set(), time.sleep(1), start(module))[-1]
fetching_threads().submit(files.read, sys.argv[1])
is_starting.wait()
"""


def test_a_program_ends_while_a_fetcher_is_starting(site, monkeypatch):
    monkeypatch.setenv(DEADLINE, "1000")
    site.status = 503
    with start_python("-c", STARTING, f"{site.url}/object") as process:
        try:
            assert process.wait(300) == 0
        finally:
            process.kill()


@pytest.fixture
def flaky(monkeypatch):
    """Has reading a file whose path holds "0007" or "00001" fail, while the list that it gives has errors left."""
    errors, opener, table_opener = [], builtins.open, _row_groups.open_file

    def failing(original):
        def call(path, *arguments, **options):
            if errors and any(part in os.path.relpath(str(path), "/tmp")[-25:] for part in ("0007/", "00001")):
                raise OSError(code := errors.pop(), os.strerror(code), str(path))
            return original(path, *arguments, **options)

        return call

    monkeypatch.setattr(builtins, "open", failing(opener))
    monkeypatch.setattr(_row_groups, "open_file", failing(table_opener))
    monkeypatch.setattr("torch_rocal._codecs.images.ImageCodec._help", lambda *_: None)  # They would not be patched.
    return errors


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE])
@pytest.mark.parametrize("kind", ["folder", "parquet", "own"])
def test_a_network_file_systems_errors_are_outages(tmp_path, flaky, monkeypatch, kind, code):
    files = [encode(picture(18, 20, n), "BMP") for n in range(12)]
    if kind == "parquet":
        dataset = readers.Parquet(write_parquet(tmp_path, files, LABELS, 2), CROP)
    else:
        paths = write_folder(tmp_path, files)
        dataset = readers.ImageFolder(tmp_path, CROP) if kind == "folder" else Files(paths, make=sized)
    quiet, patient, impatient = (DataLoader(dataset, 3, seed=4, device="cpu", on_error="skip") for _ in range(3))
    wanted = list(quiet)
    flaky += [code] * 3
    assert_equal(list(patient), wanted)
    assert not flaky and patient.errors == [] and patient.stats()["retries"] > 0

    monkeypatch.setenv(DEADLINE, "0.1")
    flaky += [code] * 1000
    batches, found = iter(impatient), []
    with pytest.raises(StorageError, match=os.strerror(code)):
        for batch in batches:
            found.append(batch)
    flaky.clear()
    assert_equal(found + list(batches), wanted)


def test_the_timeout_ends_the_tries_on_a_network_file_system(tmp_path, flaky, monkeypatch):
    monkeypatch.setenv(DEADLINE, "1000")
    dataset = readers.Parquet(write_parquet(tmp_path, FILES[:12], LABELS, 2), CROP)
    flaky += [errno.EIO] * 10_000
    with pytest.raises(StorageError, match=r"timed out after 2 seconds, while it waited for storage"):
        list(DataLoader(dataset, 3, device="cpu", timeout=2))
