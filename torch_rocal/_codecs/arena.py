"""The shared memory that a helper writes pixels into. Its pages are used again, since new ones cost a fault each.

A block starts with a flag, which the helper sets and its parent clears when it has no more use for the pixels.
"""

import mmap
import os

HEADER = 64  # The bytes from a block's flag to its pixels.
_FIRST_BYTES = 256 << 20  # Of addresses. Only the pages that are written take memory.


class Arena:
    """The helper's side. It takes the lowest gap that fits, so the pages in use stay few."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._blocks: list[tuple[int, int]] = []  # The starts and ends of those that the parent may still read.
        self._gaps: list[list[int]] = []
        self._kept = 0  # No gap has pages beyond this.
        self._grow(_FIRST_BYTES)

    @property
    def is_empty(self) -> bool:
        """Whether it holds no pages."""
        return not self._blocks and not self._kept

    def sweep(self, kept: int) -> None:
        """Takes back the blocks that are free, and gives the system those of their pages that lie beyond `kept`."""
        kept -= kept % mmap.PAGESIZE
        blocks, self._blocks, self._gaps, reached = sorted(self._blocks), [], [], 0
        has_spare_pages = kept < self._kept
        for start, end in blocks:
            if self._memory[start]:
                self._gaps += [[reached, start]] * (reached < start)
                self._blocks.append((start, reached := end))
            else:
                has_spare_pages |= end > kept
        self._gaps.append([reached, self.size])
        for start, end in self._gaps if has_spare_pages else ():
            if (start := max(start, kept)) < end:
                self._memory.madvise(mmap.MADV_REMOVE, start, end - start)
        self._kept = kept

    def allocate(self, size: int) -> tuple[int, memoryview]:
        """The offset of that many bytes, and those."""
        needed = -(-(HEADER + size) // mmap.PAGESIZE) * mmap.PAGESIZE
        gap = next((gap for gap in self._gaps if gap[1] - gap[0] >= needed), self._gaps[-1])
        if gap[1] - gap[0] < needed:
            self._grow(2 * (self.size + needed))
            gap[1] = self.size
        start, gap[0] = gap[0], gap[0] + needed
        self._blocks.append((start, start + needed))
        self._memory[start] = True
        return start + HEADER, memoryview(self._memory)[start + HEADER : start + HEADER + size]

    def free(self, offset: int) -> None:
        self._memory[offset - HEADER] = False

    def _grow(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)
        self._memory = mmap.mmap(self._descriptor, size)
        self.size = size
