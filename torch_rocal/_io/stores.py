"""Buckets, web servers and Hugging Face's repositories, through obstore. Only the fetcher imports this.

The libraries' own messages hold whole URLs, with any signature. So nothing of them is passed on but a status.
"""

import datetime
import functools
import importlib
import os
import re
import threading
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any

import obstore
from obstore import exceptions
from obstore.store import HTTPStore, S3Store, from_url

from torch_rocal._io.outages import Refusal, StorageError, deadline_seconds
from torch_rocal._io.urls import Info, Url, is_web, split

NO_VERSION = "@"  # From a server that sends neither an ETag nor a time.
PAGE = 1000  # Objects of a listing.

_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>([A-Za-z]{1,64})</Code>")
_PASSING_STATUSES = (408, 425, 429)
_REFUSALS = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
_LONGEST_STALL = 20
_CREDENTIAL_LIFETIME = datetime.timedelta(minutes=10)  # Boto3 renews its own a quarter of an hour before they end.

Listed = tuple[str, Info | None]  # A key, with no info for a folder.


class Passing(Exception):
    """It is worth trying again."""


class Unchanged(Exception):
    """The object is the one that the caller has."""


class NoRanges(StorageError):
    pass


class Bucket:
    def __init__(self, name: str, store: Any) -> None:
        self.name, self._store = name, store

    def info(self, key: str) -> Info:
        return _info_of(obstore.head(self._store, key))

    def children(self, key: str) -> list[Listed]:
        found = obstore.list_with_delimiter(self._store, key or None)
        return [*((each, None) for each in found["common_prefixes"]), *_listed(found["objects"])]

    def pages(self, key: str, after: str | None) -> Iterator[list[Listed]]:
        """Of all objects under it, in order. Some may come again that lie before `after`."""
        return map(_listed, obstore.list(self._store, key or None, offset=after, chunk_size=PAGE))

    def get(self, key: str, expected: Info | None = None, **options: Any) -> tuple[Info, Any]:
        """What the object is now, and the response, whose body is yet to come."""
        response = obstore.get(self._store, key, options=options)  # type: ignore[arg-type]
        return _info_of(response.meta), response


class Site(Bucket):
    def info(self, key: str) -> Info:
        """A URL that is signed for GET refuses HEAD."""
        try:
            return self.get(key, range=(0, 1))[0]
        except (exceptions.NotSupportedError, exceptions.GenericError) as error:
            if isinstance(error, exceptions.GenericError) and _status_of(error) != 416:
                raise
        return super().info(key)

    def children(self, key: str) -> list[Listed]:
        raise ValueError(
            f"{self.name} is a web server, which lists no folders; name its files with braces or in a list"
        )

    def pages(self, key: str, after: str | None) -> Iterator[list[Listed]]:
        return iter([self.children(key)])


class Repository(Bucket):
    """A file's version is its blob's. It is fetched from a commit that is known to have that blob."""

    def __init__(self, name: str) -> None:
        hub: Any = importlib.import_module("huggingface_hub")
        place, _, revision = name.removeprefix("hf://").partition("@")
        kind = {"datasets": "dataset", "spaces": "space"}.get(place.split("/")[0]) if place.count("/") == 2 else None
        self._repo = "/".join(place.split("/")[-2:])
        self._hub, self._api, self._kind, self._revision = (
            hub,
            hub.HfApi(),
            kind,
            urllib.parse.unquote(revision) or None,
        )
        self._commits: dict[tuple[str, Info], str] = {}
        headers = {"default_headers": hub.utils.build_hf_headers()}
        super().__init__(name, HTTPStore.from_url(self._api.endpoint, **_settings(self._api.endpoint, **headers)))

    def info(self, key: str) -> Info:
        commit = self._commit()
        for _, info in self._noted(self._api.get_paths_info(self._repo, [key], **self._at(commit)), commit):
            if info is not None:
                return info
        raise FileNotFoundError

    def children(self, key: str) -> list[Listed]:
        return self._tree(key, recursive=False)

    def pages(self, key: str, after: str | None) -> Iterator[list[Listed]]:
        return iter([sorted(each for each in self._tree(key, recursive=True) if each[1] is not None)])

    def get(self, key: str, expected: Info | None = None, **options: Any) -> tuple[Info, Any]:
        if expected is not None and (key, expected) not in self._commits and (info := self.info(key)) != expected:
            return info, None
        revision = self._revision if expected is None else self._commits[key, expected]
        url = self._hub.hf_hub_url(self._repo, key, **self._at(revision)).removeprefix(self._api.endpoint)
        info, response = super().get(urllib.parse.unquote(url).strip("/"), **options)
        return expected or info, response

    def _commit(self) -> str:
        self._hub.get_session().timeout = stall = _stall_seconds()  # It has none, and this precedes each other call.
        return str(self._api.repo_info(self._repo, expand=["sha"], timeout=stall, **self._at(self._revision)).sha)

    def _at(self, revision: str | None) -> dict[str, Any]:
        return {"repo_type": self._kind, "revision": revision}

    def _tree(self, key: str, *, recursive: bool) -> list[Listed]:
        commit = self._commit()
        try:
            entries = self._api.list_repo_tree(self._repo, key or None, recursive=recursive, **self._at(commit))
            return self._noted(entries, commit)
        except self._hub.errors.EntryNotFoundError:
            return []

    def _noted(self, entries: Any, commit: str) -> list[Listed]:
        found = [(each.path, Info(each.size, each.blob_id) if hasattr(each, "blob_id") else None) for each in entries]
        self._commits |= {(key, info): commit for key, info in found if info is not None}
        return found


_opening = threading.Lock()
_failures: dict[str, tuple[float, Exception]] = {}  # The latest of each store, with its time.


def open_store(url: str) -> tuple[Bucket, str]:
    """Also the key in it."""
    (name, key), start = split(url), time.monotonic()
    with _opening:
        if name in _failures and _failures[name][0] > start:  # Those that waited for a try share its failure.
            raise _failures[name][1]
        try:
            return _open(name, Url(url).query), key
        except Exception as error:
            _failures[name] = time.monotonic(), error
            raise


@functools.lru_cache(256)
def _open(name: str, query: str) -> Bucket:
    scheme, _, bucket = name.partition("://")
    if is_web(name):
        return Site(name, HTTPStore.from_url(f"{name}/?{query}" if query else name, **_settings(name)))
    if scheme == "hf":
        return Repository(name)
    if scheme in ("s3", "s3a"):
        return Bucket(name, _s3(bucket))
    endpoint = os.environ.get("AZURE_STORAGE_ENDPOINT" if scheme.startswith("a") else "GOOGLE_BASE_URL", "")
    return Bucket(name, from_url(name.replace("gcs://", "gs://"), **_settings(endpoint)))


def _s3(bucket: str) -> Any:
    """Boto3 knows the profiles, roles and endpoints. Where it finds no login, the bucket may be public."""
    import boto3
    from botocore import UNSIGNED, config, exceptions
    from obstore.auth.boto3 import Boto3CredentialProvider

    session = boto3.Session()
    is_public = session.get_credentials() is None
    stall = _stall_seconds()
    tries = {"retries": {"total_max_attempts": 1}, "connect_timeout": stall, "read_timeout": stall}
    client = session.client("s3", config=config.Config(signature_version=UNSIGNED if is_public else None, **tries))
    try:
        answer = client.head_bucket(Bucket=bucket)
    except exceptions.ClientError as error:  # A refusal names the region too.
        answer = error.response
        if answer["ResponseMetadata"]["HTTPStatusCode"] >= 500:
            raise
    region = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or client.meta.region_name
    endpoint = client.meta.endpoint_url
    options = _settings(endpoint) | {"region": region}
    if not re.fullmatch(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com", endpoint):
        options["endpoint"] = endpoint
    if is_public:
        return S3Store(bucket, skip_signature=True, **options)
    return S3Store(bucket, credential_provider=Boto3CredentialProvider(session, ttl=_CREDENTIAL_LIFETIME), **options)


def _stall_seconds() -> float:
    """It is shortened only to leave time for more tries, and a deadline of a few seconds leaves none."""
    seconds = deadline_seconds() / 10
    return min(seconds, _LONGEST_STALL) if seconds >= 1 else _LONGEST_STALL


def _settings(endpoint: str, **more: Any) -> dict[str, Any]:
    """The fetcher does the retrying, since it counts the tries and keeps the deadline."""
    stall = datetime.timedelta(seconds=_stall_seconds())
    times = {"connect_timeout": stall, "read_timeout": stall, "timeout": datetime.timedelta(days=1)}
    client = {"allow_http": endpoint.startswith("http://"), **times, **more}
    return {"client_options": client, "retry_config": {"max_retries": 0}}


def _info_of(meta: Any) -> Info:
    by_time = f"@{meta['last_modified']}" if meta["last_modified"].timestamp() else NO_VERSION
    return Info(meta["size"], (meta["e_tag"] or "").removeprefix("W/").strip('"') or by_time)


def _listed(objects: Any) -> list[Listed]:
    return [(each["path"], _info_of(each)) for each in objects]


def _status_of(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    found = _STATUS.search(str(error))
    return getattr(response, "status_code", None) or (int(found[1]) if found else None)


def translated(error: Exception, url: str) -> Exception:
    """One of ours, with no secret in it."""
    url, status, text = Url(url), _status_of(error), str(error)
    code, kind = found[1] if (found := _CODE.search(text)) else "", type(error)
    answer = f"the server answers {status} {code}".rstrip()
    if isinstance(error, StorageError | ModuleNotFoundError | MemoryError):
        return error
    if isinstance(error, exceptions.NotModifiedError):
        return Unchanged()
    if isinstance(error, exceptions.NotSupportedError):
        return NoRanges(f"{url}: its server sends no parts of files, which this reader needs")
    if status in (401, 403) or code in _REFUSALS or kind is exceptions.UnauthenticatedError:
        cause = answer if status else "no credentials could be got"
        return Refusal(f"{url}: access is refused, since {cause}; check the login, and that the object exists")
    if status in (404, 410) or isinstance(error, FileNotFoundError):
        return FileNotFoundError(2, "No such bucket" if code == "NoSuchBucket" else "No such object", str(url))
    if status is not None:
        is_passing = status >= 500 or status in _PASSING_STATUSES or code == "RequestTimeout"
        return (Passing if is_passing else StorageError)(f"{url}: {answer}")
    if "InvalidCertificate" in text or "certificate verify failed" in text:
        return StorageError(f"{url}: its server's certificate is not trusted")
    if "token request" in text:
        return StorageError(f"{url}: no credentials are set for its store, and no metadata server gives any")
    is_transport = kind.__module__.startswith(("httpx", "httpcore", "requests", "urllib3")) or any(
        base.__name__ in ("ConnectionError", "HTTPClientError") for base in kind.__mro__
    )
    if is_transport or "HTTP error: " in text.partition("error: ")[2] or "response body" in text:
        return Passing(f"{url}: its server cannot be reached, or stops answering")
    # What is left are faults in the settings or the name. Where the text holds no URL, it tells which.
    first = text.partition("\n")[0]
    is_safe = not url.query and not re.search(r"\S\?\S", first)
    return (ValueError if isinstance(error, ValueError) else StorageError)(
        f"{url}: {first if is_safe else kind.__name__}"
    )
