"""Listings of a bucket that go on after a fault. Only the fetcher imports this.

A bucket lists all depths under a key a page at a time, and can start after any key. Obstore gives a listing of one
depth only as a whole.
"""

from collections.abc import Callable

from torch_rocal._io.stores import PAGE, Bucket, Listed
from torch_rocal._io.urls import Info

_LAST_NAME = "\U0010ffff"
_WORTH_A_PAGE = PAGE // 10  # Of the names that it adds.


class Listing:
    """All objects under a key. Its length is the count of pages so far."""

    def __init__(self, key: str, progress: Callable[[int], object]) -> None:
        self._key, self._progress, self._pages = key, progress, 0
        self._objects: dict[str, Info | None] = {}
        self._after: str | None = None

    def __len__(self) -> int:
        return self._pages

    def go_on(self, store: Bucket) -> list[Listed]:
        for page in filter(None, store.pages(self._key, self._after)):
            self._take(page, page[-1][0])
        return list(self._objects.items())

    def _take(self, objects: list[Listed], last: str) -> None:
        self._objects.update(objects)
        self._pages, self._after = self._pages + 1, last
        self._progress(len(objects))


class Children(Listing):
    """The objects and folders in a folder. It reads pages of all depths, and jumps over large subfolders.

    Many subfolders make that slow, so it then asks for the one depth. If that fails, it goes on with the pages, and
    asks again after four times as many subfolders.
    """

    def __init__(self, key: str, progress: Callable[[int], object]) -> None:
        super().__init__(key, progress)
        self._folders: set[str] = set()
        self._many = 2

    def go_on(self, store: Bucket) -> list[Listed]:
        if type(store) is not Bucket:
            return store.children(self._key)
        pages = store.pages(self._key, self._after)
        while page := next(pages, None):
            folders = [self._subfolder_of(name) for name, _ in page]
            self._folders.update(filter(None, folders))
            jumps = len(page) >= PAGE and folders[0] and folders[0] == folders[-1]
            own = [each for each, folder in zip(page, folders, strict=True) if not folder]
            self._take(own, f"{folders[0]}/{_LAST_NAME}" if jumps else page[-1][0])
            is_slow = len(page) >= PAGE and len(self._objects) + len(self._folders) < self._pages * _WORTH_A_PAGE
            if is_slow and len(self._folders) >= self._many:
                self._many = 4 * len(self._folders)
                return store.children(self._key)
            pages = store.pages(self._key, self._after) if jumps else pages
        return [*((folder, None) for folder in self._folders), *self._objects.items()]

    def _subfolder_of(self, name: str) -> str:
        """It is empty for an object in the folder itself."""
        return name[: max(name.find("/", len(self._key) + 1), 0)]
