"""Logins and secrets, and the stores other than S3."""

import contextlib
import json
import pickle
import sys
import threading
import time
import traceback
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from archives import write_webdataset
from buckets import KEY, SECRET
from loading import augment, order_of
from pictures import assert_same, jpeg, pillow_pixels, write_folder
from sites import Files, Hub, Site
from tables import write_parquet, write_table

from torch_rocal import DataLoader, DecodeError, StorageError, read_image, readers
from torch_rocal._io import client, fetcher, files, listing, stores
from torch_rocal._io.cache import Cache
from torch_rocal._io.outages import DEADLINE
from torch_rocal._io.urls import Info, Url, identity, resolve

FILES, LABELS = [jpeg(18, 20, n) for n in range(9)], list(range(9))


def labels(reader, **options):
    reader.transform = augment()
    return order_of(DataLoader(reader, 4, device="cpu", **options))


def test_a_profile_gives_the_login_and_the_endpoint(tmp_path, upload, proxy, monkeypatch):
    url = upload(write_webdataset(tmp_path, FILES, LABELS, 2))
    (tmp_path / "config").write_text(f"[profile own]\nendpoint_url = http://127.0.0.1:{proxy.port}\n")
    (tmp_path / "credentials").write_text(f"[own]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n")
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "own")
    assert labels(readers.WebDataset(url)) == LABELS
    monkeypatch.setenv("AWS_PROFILE", "mistyped")
    with pytest.raises(StorageError, match="mistyped"):
        readers.WebDataset(url)


def test_without_a_login_only_a_public_bucket_is_read(tmp_path, upload, monkeypatch):
    write_webdataset(tmp_path, FILES, LABELS, 2)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert labels(readers.WebDataset(upload(tmp_path, "public"))) == LABELS
    with pytest.raises(StorageError, match="access is refused"):
        readers.WebDataset(upload(tmp_path))


def test_a_refused_login_is_not_tried_again_and_is_no_bad_sample(tmp_path, upload, monkeypatch):
    write_folder(tmp_path, FILES)
    reader = readers.ImageFolder(upload(tmp_path))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    loader = DataLoader(reader, 4, device="cpu", on_error="skip")
    with pytest.raises(StorageError, match="access is refused, since the server answers 403") as raised:
        list(loader)
    assert loader.stats()["retries"] == 0 and "wrong-secret" not in str(raised.value)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_web_server(tmp_path, site, has_ranges):
    write_webdataset(tmp_path / "my set", FILES, LABELS, 3)
    write_parquet(tmp_path, [FILES[0] + bytes(range(256)) * 400] * 9, LABELS, 1, compression="none")
    (tmp_path / "a #1?.jpg").write_bytes(FILES[0])
    (tmp_path / "list.csv").write_text("a #1?.jpg,7\n")
    site.has_ranges = has_ranges
    assert labels(readers.WebDataset(f"{site.url}/my%20set/shard-{{0000..0002}}.tar")) == LABELS
    assert labels(readers.FileList(f"{site.url}/list.csv")) == [7]
    with pytest.raises(StorageError, match="no parts of files") if not has_ranges else contextlib.nullcontext():
        assert labels(readers.Parquet(f"{site.url}/train-00000.parquet")) == LABELS
    with pytest.raises(FileNotFoundError, match="no folders or wildcards"):
        readers.WebDataset(f"{site.url}/my%20set/*.tar")
    with pytest.raises(ValueError, match="lists no folders"):
        readers.ImageFolder(site.url)


def test_no_signature_reaches_an_error_a_state_or_the_cache(tmp_path, site, cache, monkeypatch, capfd):
    write_webdataset(tmp_path, [*FILES, b"no image"], [*LABELS, 9], 2)
    (tmp_path / "bad.jpg").write_bytes(b"no image")
    monkeypatch.setenv(DEADLINE, "0.1")
    site.query, texts = "X-Amz-Signature=", []
    signed = lambda name, number=1: f"{site.url}/{name}?X-Amz-Signature=hidden{number}"  # noqa: E731

    def fails(kind, action):
        with pytest.raises(kind) as raised:
            action()
        texts.extend(line for line in traceback.format_exception(raised.value) if "test_stores" not in line)

    reader = readers.WebDataset(signed("shard-{0000..0001}.tar"))
    loader = DataLoader(reader, 4, device="cpu")
    fails(DecodeError, lambda: list(loader))
    fails(DecodeError, read_image(signed("bad.jpg")).decode)
    fails(DecodeError, lambda: read_image(signed("missing.jpg")).size)
    fails(FileNotFoundError, lambda: readers.Parquet(signed("missing.parquet")))
    fails(ValueError, lambda: readers.Parquet(signed("bad.jpg")))
    fails(ValueError, lambda: readers.TFRecord(signed("bad.jpg")))
    texts += [repr(reader), repr(read_image(signed("bad.jpg"))), json.dumps(loader.state_dict()), loader.explain()]
    again = DataLoader(
        pickle.loads(pickle.dumps(readers.WebDataset(signed("shard-{0000..0001}.tar", 2)))), 4, device="cpu"
    )
    again.load_state_dict(loader.state_dict())
    for site.status in (403, 400, 503):
        fails(StorageError, lambda: readers.WebDataset(signed("shard-0000.tar")))
    stored = [f"{path} {path.read_bytes() if path.is_file() else ''}" for path in cache.rglob("*")]
    assert stored and "hidden" not in "".join([*texts, *stored, *capfd.readouterr()])


SAS = "sv=2024&sr=c&sig=hidden"


def test_a_signature_for_many_objects_reaches_those_that_its_file_names(tmp_path, site, cache):
    names = [str(path.relative_to(tmp_path / "box")) for path in write_folder(tmp_path / "box", FILES)]
    (tmp_path / "box/list.txt").write_text("".join(f"{name} {n}\n" for n, name in enumerate([*names, "none.jpg"])))
    write_table(tmp_path / "box/table.parquet", image=[*names, "none.jpg"], label=[*LABELS, 9])
    images = [{"id": n, "file_name": name} for n, name in enumerate([*names, "none.jpg"])]
    objects = [{"image_id": each["id"], "bbox": [2, 3, 9, 9], "category_id": 1} for each in images]
    coco = {"images": images, "annotations": objects, "categories": [{"id": 1}]}
    (tmp_path / "box/coco.json").write_text(json.dumps(coco))
    site.query, box, texts = SAS, f"{site.url}/box", []
    for reader in (
        readers.FileList(f"{box}/list.txt?{SAS}"),
        readers.FileList(tmp_path / "box/list.txt", f"{box}?{SAS}"),
        readers.Parquet(f"{box}/table.parquet?{SAS}", image="image"),
        readers.Coco(f"{box}?{SAS}", f"{box}/coco.json?{SAS}"),
    ):
        loader = DataLoader(pickle.loads(pickle.dumps(reader)), 10, device="cpu", on_error="skip")
        with pytest.warns(UserWarning, match="none.jpg: No such object"):
            [(found, _)] = loader
        assert_same(found, list(map(pillow_pixels, FILES)))
        texts += [repr(reader), json.dumps(loader.state_dict()), loader.explain(), *map(str, loader.errors)]
    stored = [f"{path} {path.read_bytes() if path.is_file() else ''}" for path in cache.rglob("*")]
    assert stored and "hidden" not in "".join([*texts, *stored])


def test_a_signature_for_many_objects_reaches_the_counts_beside_shards(tmp_path, site, monkeypatch):
    monkeypatch.setattr("torch_rocal.readers._shard_blocks.SCANNED_BYTES", 0)
    write_webdataset(tmp_path, FILES, LABELS, 1)
    (tmp_path / "sizes.json").write_text(json.dumps({"shard-0000.tar": 9}))
    site.query = SAS
    assert len(readers.WebDataset(f"{site.url}/shard-0000.tar?{SAS}")) == 9


@pytest.mark.parametrize("query", ["X-Amz-Signature=hidden", "sr=b&sig=hidden", "versionId=3"])
def test_a_query_for_one_object_stays_with_it(tmp_path, query):
    class Strict(Files):
        def do_GET(self):
            return super().do_GET() if ("?" in self.path) == ("list.txt" in self.path) else self.answer(403)

    write_folder(tmp_path, FILES[:1])
    (tmp_path / "list.txt").write_text("0000/image.jpg 7\n")
    with contextlib.closing(Site(tmp_path, Strict)) as site:
        assert labels(readers.FileList(f"{site.url}/list.txt?{query}")) == [7]


def test_a_signature_is_not_sent_to_another_top_folder():
    paths = [
        "a.jpg",
        "../b/a.jpg",
        "https://host/box/a.jpg",
        "../../other/a.jpg",
        "https://host/box/%2e%2e/other/a.jpg",
    ]
    queries = [Url(resolve(Url(f"https://host/box/lists?{SAS}"), path)).query for path in paths]
    assert queries == [SAS, SAS, SAS, "", ""]


def test_a_presigned_url_of_s3(tmp_path, server):
    server.put("signed/image.jpg", FILES[0])
    server.upload(write_webdataset(tmp_path, FILES, LABELS, 1), "signed")
    sign = lambda key: server.client.generate_presigned_url("get_object", {"Bucket": "data", "Key": key})  # noqa: E731
    assert_same([read_image(sign("signed/image.jpg")).decode()], [pillow_pixels(FILES[0])])
    assert labels(readers.WebDataset(sign("signed/shard-0000.tar"))) == LABELS


def test_queries_that_are_no_signatures_tell_objects_apart():
    from torch_rocal._io.urls import identity

    urls = [
        f"https://host/get?{query}" for query in ("id=1&sig=a&se=1", "id=1&sig=b&se=2", "id=2&sig=a", "se=1", "se=2")
    ]
    assert [identity(urls[0]) == identity(url) for url in urls] == [True, True, False, False, False]
    assert identity(urls[3]) != identity(urls[4])


def test_a_mock_of_hugging_faces_hub(tmp_path, monkeypatch, cache):
    write_parquet(tmp_path / "data", FILES, LABELS, 2)
    write_folder(tmp_path / "loose", FILES)
    with contextlib.closing(Site(tmp_path, Hub)) as hub:
        hub.token = "hf_dummy"
        own = {"HF_ENDPOINT": hub.url, "HF_TOKEN": hub.token, "HF_HOME": str(cache), "HF_HUB_DISABLE_TELEMETRY": "1"}
        for name, value in own.items():
            monkeypatch.setenv(name, value)
        for path in ("photos/data", "photos@main/data/train-*.parquet", "photos/data/train-0000{0,1}.parquet"):
            assert labels(readers.Parquet(f"hf://datasets/owner/{path}")) == LABELS
        assert labels(readers.ImageFolder("hf://datasets/owner/photos/loose")) == LABELS
        with pytest.raises(FileNotFoundError):
            readers.Parquet("hf://datasets/owner/photos/test")
        monkeypatch.setenv("HF_TOKEN", "hf_wrong")
        with pytest.raises(StorageError, match="access is refused"):
            readers.Parquet("hf://datasets/owner/photos/data")


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_googles_and_azures_objects_are_asked_for_at_their_endpoints(tmp_path, site, monkeypatch, scheme):
    write_webdataset(tmp_path / "bucket", FILES, LABELS, 2)
    own = {"GOOGLE_BASE_URL": site.url, "GOOGLE_SKIP_SIGNATURE": "true", "AZURE_STORAGE_ENDPOINT": site.url}
    for name, value in (own | {"AZURE_STORAGE_ACCOUNT_NAME": "dummy", "AZURE_SKIP_SIGNATURE": "true"}).items():
        monkeypatch.setenv(name, value)
    assert labels(readers.WebDataset(f"{scheme}://bucket/shard-{{0000..0001}}.tar")) == LABELS


def test_urls_that_cannot_be_read_say_why(monkeypatch):
    for url, message in [
        ("ftp://host/a.jpg", "no store that can be read"),
        ("https://user:hidden@host/a.jpg", "^a https:// URL cannot hold a login"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_image(url)
    with pytest.raises(ValueError, match="run no commands"):
        readers.WebDataset("pipe:aws s3 cp s3://data/a.tar -")
    monkeypatch.setattr(client, "_found", set())
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[stores\] extra: pip install 'obstore"):
        readers.WebDataset("s3://data/a.tar")


def test_a_long_listing_shows_its_progress(tmp_path, upload, monkeypatch, capsys):
    write_folder(tmp_path, FILES)
    monkeypatch.setattr(files, "QUIET_SECONDS", 0)
    readers.ImageFolder(url := upload(tmp_path))
    assert f"Listing {url}" in capsys.readouterr().err


class ByQuery(Files):
    def do_GET(self):
        self.send_file(urllib.parse.parse_qs(self.path.partition("?")[2])["src"][0])


def test_signed_urls_that_differ_only_in_their_query_are_not_confused(tmp_path):
    paths = [path.relative_to(tmp_path) for path in write_folder(tmp_path, FILES)]
    with contextlib.closing(Site(tmp_path, ByQuery)) as site:
        urls = [f"{site.url}/image?src={path}&signature=abc" for path in paths]
        batches = DataLoader(readers.External(urls), 3, device="cpu")
        assert_same([image for images, _ in batches for image in images], list(map(pillow_pixels, FILES)))
    assert len(set(map(identity, urls))) == len(urls)


def test_a_server_without_versions_leaves_nothing_stale(tmp_path, site):
    site.has_versions = False
    for wanted in (LABELS, LABELS[::-1]):
        write_webdataset(tmp_path, FILES, wanted, 1)
        assert labels(readers.WebDataset(f"{site.url}/shard-0000.tar")) == wanted


@pytest.mark.parametrize(
    "url",
    ["az://b/a.tar?sv=1&sig=hidden", "s3://b/a.tar?X-Amz-Signature=hidden", Path("http://127.0.0.1/a?sig=hidden")],
)
def test_a_signature_in_the_wrong_kind_of_name_is_refused_and_not_shown(url):
    with pytest.raises(ValueError, match=r"signed query|as a string") as raised:
        readers.WebDataset(url)
    assert "hidden" not in str(raised.value)


class StallsOnce(Hub):
    def do_GET(self):
        if self.path.startswith("/api/") and not vars(self.server).setdefault("has_stalled", False):
            self.server.has_stalled = self.close_connection = True
            return self.connection.recv(1)  # Until the client gives up.
        return super().do_GET()


def test_a_stalled_request_to_the_hub_is_made_again(tmp_path, monkeypatch):
    write_webdataset(tmp_path, FILES, LABELS, 1)
    with contextlib.closing(Site(tmp_path, StallsOnce)) as site:
        site.token = "hf_dummy"
        for name, value in {"HF_ENDPOINT": site.url, "HF_TOKEN": site.token, DEADLINE: "30"}.items():
            monkeypatch.setenv(name, value)
        assert labels(readers.WebDataset("hf://datasets/owner/photos/*.tar")) == LABELS and site.has_stalled


class BucketStallsOnce(Files):
    def do_HEAD(self):
        if self.path.rstrip("/") == "/bucket" and not vars(self.server).setdefault("has_stalled", False):
            self.server.has_stalled = self.close_connection = True
            return self.connection.recv(1)  # Until the client gives up.
        return super().do_HEAD()


def test_a_stall_on_opening_a_bucket_is_tried_again_by_our_own_rules(tmp_path, monkeypatch):
    """Boto3 would wait a minute, and would then try again by itself, past the deadline and uncounted."""
    write_folder(tmp_path / "bucket", FILES[:1])
    with contextlib.closing(Site(tmp_path, BucketStallsOnce)) as site:
        monkeypatch.setenv("AWS_ENDPOINT_URL", site.url)
        monkeypatch.setenv(DEADLINE, "50")
        [(images, _)] = loader = DataLoader(readers.External(["s3://bucket/0000/image.jpg"]), device="cpu")
    assert_same(images, [pillow_pixels(FILES[0])])
    assert site.has_stalled and loader.stats()["retries"] >= 1


def test_those_that_wait_for_a_bucket_to_open_share_its_failure(monkeypatch):
    tries, lock, arrivals = [], threading.Lock(), threading.Semaphore(0)

    class Opening:
        def __enter__(self):
            arrivals.release()
            lock.acquire()

        def __exit__(self, *_):
            lock.release()

    def stall(name, query):
        tries.append(name)
        for _ in range(8 if len(tries) == 1 else 0):
            arrivals.acquire()
        time.sleep(0.01)
        raise ConnectionError

    monkeypatch.setattr(stores, "_opening", Opening())
    monkeypatch.setattr(stores, "_open", stall)
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(stores.open_store, "s3://stalled/key") for _ in range(8)]
    assert all(isinstance(future.exception(), ConnectionError) for future in futures) and len(tries) == 1
    with pytest.raises(ConnectionError):
        stores.open_store("s3://stalled/key")
    assert len(tries) == 2


def test_a_dropped_connection_is_tried_again_whatever_the_key(proxy, monkeypatch):
    monkeypatch.setenv(DEADLINE, "0.3")
    proxy.is_down = True
    with pytest.raises(StorageError, match="it stayed so"):
        readers.WebDataset(f"http://127.0.0.1:{proxy.port}/public/certificates/0.tar")


@pytest.mark.parametrize("folders", [[], ["000"], ["015"], ["000", "015", "299"], [f"0{n:02}" for n in range(40)]])
def test_a_long_listing_goes_on_where_it_failed(monkeypatch, folders):
    """Every third page fails, and so does each listing of one depth."""
    own = [f"set/{n:03}.jpg" for n in range(300)]
    keys = sorted([*own, *(f"set/{folder}/{n:03}.jpg" for folder in folders for n in range(900))])
    given, whole_listings, requests = [], [], iter(range(10_000))

    def pages(self, key, after):
        left = [name for name in keys if name > (after or "")]
        for start in range(0, len(left), 20):
            if next(requests) % 3 == 2:
                raise ConnectionError
            given.extend(left[start : start + 20])
            yield [(name, Info(1, "a")) for name in left[start : start + 20]]

    def children(self, key):
        whole_listings.append(key)
        raise ConnectionError

    monkeypatch.setattr(listing, "PAGE", 20)
    monkeypatch.setattr(listing, "_WORTH_A_PAGE", 2)
    monkeypatch.setattr(stores.Bucket, "pages", pages)
    monkeypatch.setattr(stores.Bucket, "children", children)
    monkeypatch.setattr(fetcher, "open_store", lambda url: (stores.Bucket("s3://b", None), "set"))
    found = dict(fetcher.Call(Cache(), lambda *_: None, None).children("s3://b/set"))
    assert found == dict.fromkeys(own, Info(1, "a")) | {f"set/{folder}": None for folder in folders}
    assert len(given) == len(set(given)) <= len(own) + 40 * len(folders) and len(whole_listings) <= 3


@pytest.mark.parametrize("count", [1, 3])
def test_a_real_server_lists_past_large_subfolders(server, proxy, monkeypatch, count):
    top = f"nested{count}"
    for key in [*(f"a{folder}/{n:02}" for folder in range(count) for n in range(45)), "a0.jpg", "a00", "b"]:
        server.put(f"{top}/{key}", b"x")
    for module in (stores, listing):
        monkeypatch.setattr(module, "PAGE", 20)
    found = fetcher.Call(Cache(), lambda *_: None, None).children(f"s3://data/{top}")
    names = {key.removeprefix(f"{top}/"): info is None for key, info in found}
    assert names == {f"a{folder}": True for folder in range(count)} | dict.fromkeys(["a0.jpg", "a00", "b"], False)
