"""The names of objects in stores. Their secrets are kept apart from their text, so that no message can show them."""

import os
import posixpath
import re
import urllib.parse
from collections.abc import Iterable
from typing import Any, NamedTuple

SCHEMES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "http", "https", "hf")

_URL = re.compile(r"([A-Za-z][\w+]+)://")
_WEB = re.compile(r"https?://", re.IGNORECASE)
_STORE = re.compile(r"hf://(?:(?:datasets|spaces)/)?[^/]+/[^/@]+(?:@(?:refs/[^/]+/)?[^/]+)?|[^:]+://[^/]*", re.I)
_SIGNATURE = re.compile(  # The parts of Amazon's, Google's and Azure's.
    r"x-(amz|goog)-.*|awsaccesskeyid|signature|expires|policy|key-pair-id|sig|"
    r"s[eiprstv]|sip|spr|srt|sk(oid|tid|[tesv])",
    re.IGNORECASE,
)


class Info(NamedTuple):
    size: int
    version: str  # The ETag, or what a store has in its place.


class Url(str):
    """Its text lacks the query, which may be a signature."""

    query: str
    info: Info | None  # As it was when the object was found.

    def __new__(cls, whole: str, info: Info | None = None) -> "Url":
        text, _, query = whole.partition("#")[0].partition("?") if is_web(whole) else (whole, "", "")
        self = super().__new__(cls, text)
        self.query, self.info = query or getattr(whole, "query", ""), info or getattr(whole, "info", None)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (whole(self), self.info)


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def are_urls(paths: Iterable[str]) -> list[bool]:
    return list(map(bool, map(_URL.match, paths)))


def is_web(path: str) -> bool:
    """Whether it is on a plain web server, which cannot list folders."""
    return _WEB.match(path) is not None


def checked(url: str) -> Url:
    """Takes what a user has given."""
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in SCHEMES:
        raise ValueError(f"{scheme}:// is no store that can be read; those are s3, gs, az, https and hf")
    if "@" in rest.partition("/")[0] and not scheme.lower().startswith("abfs"):
        raise ValueError(f"a {scheme}:// URL cannot hold a login; put the credentials where that store's tools look")
    if not is_web(url) and re.search(r"[?&](sig|[\w-]*signature)=", url, re.IGNORECASE):
        raise ValueError(f"a {scheme}:// URL cannot hold a signed query; give the object's https:// address")
    return Url(f"{scheme.lower()}://{whole(url).partition('://')[2]}", getattr(url, "info", None))


def whole(path: str) -> str:
    """With any query, for the fetcher alone."""
    return f"{path}?{path.query}" if isinstance(path, Url) and path.query else str(path)


def shown(path: str) -> str:
    return Url(path) if is_url(path) else path


def shown_all(paths: Any) -> Any:
    """Of a reader's argument."""
    return type(paths)(map(shown, paths)) if type(paths) in (list, tuple) else shown(paths)


def identity(url: str) -> str:
    """What stays the same when it is signed again."""
    url = Url(url)
    pairs = urllib.parse.parse_qsl(url.query, keep_blank_values=True)
    is_signed = any(name.lower().endswith(("sig", "signature")) for name, _ in pairs)
    return f"{url} {[pair for pair in pairs if not (is_signed and _SIGNATURE.fullmatch(pair[0]))]}"


def split(url: str) -> tuple[str, str]:
    """The bucket, server or repository, and the key in that."""
    url = Url(url)
    if not (store := _STORE.match(url)) or store[0].endswith("://"):
        raise ValueError(f"{url} names no bucket, server or repository")
    key = "/".join(filter(None, url[store.end() :].split("/")))
    return store[0], urllib.parse.unquote(key) if is_web(url) else key


def signed_like(url: str, other: str) -> str:
    """`other`, with the query of `url` if that is a signature for many objects.

    Any other query stays with its own object. It may choose a version, or be a signature that the server would refuse
    even for a public object.
    """
    query = getattr(url, "query", "")
    fields = {name.lower(): value for name, value in urllib.parse.parse_qsl(query)}
    is_azures = "sig" in fields and (fields.get("sr") in ("c", "d") or "srt" in fields)
    is_a_cdns = "signature" in fields and ("policy" in fields or "urlprefix" in fields)  # Amazon's or Google's.
    return Url(f"{other}?{query}") if is_azures or is_a_cdns else other


def folder_of(path: str) -> str:
    return signed_like(path, os.path.dirname(path))


def resolve(folder: str, path: str) -> str:
    """Where a path that a list or a table gives leads. From a folder in a store, that is never out of the store.

    It gets the folder's query only within the same top folder, since others on that server may have other owners.
    """
    if not is_url(folder):
        if is_url(path):
            raise ValueError(f"{shown(path)} is a URL, so it is fetched only if root= is a folder in that store")
        return os.path.join(folder, path)
    store, key = split(folder)
    if not is_url(path):
        own = posixpath.normpath(posixpath.join("/", key, path)).lstrip("/")
        path = f"{store}/{urllib.parse.quote(own) if is_web(store) else own}"
    elif split(path)[0] != store:
        raise ValueError(f"{shown(path)} lies outside {store}, so it is not fetched; pass its store as root=")
    if not (query := getattr(folder, "query", "")) or Url(path).query:
        return path
    is_within = not key or posixpath.normpath(split(path)[1]).partition("/")[0] == key.partition("/")[0]
    return Url(f"{Url(path)}?{query}") if is_within else path


def under(root: str, name: str) -> str:
    """As `os.path.join`, but it never leads out of a root's store."""
    if not is_url(root):
        return os.path.join(root, name)
    is_elsewhere = is_url(name) and split(name)[0] != split(root)[0]
    return resolve(root, name.replace("://", "/") if is_elsewhere else name)


def parent_of(folder: str) -> str:
    return under(folder, "..").rstrip("/") if is_url(folder) else os.path.dirname(folder)
