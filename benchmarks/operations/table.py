"""Judges each operation against its peers, and lays the results out as text."""

from typing import Any

from benchmarks.report import MAX_ERROR_LENGTH
from benchmarks.trial import Result

RowReport = dict[str, Any]  # "note", and for each library that was timed, its results by dtype.

OURS, PEERS = "ours", ("torchvision", "kornia")
DTYPES = ("uint8", "float32")
HEADINGS = (
    "operation",
    *(heading for dtype in DTYPES for heading in (dtype, "on GPU", "bandwidth")),
    *(heading for peer in PEERS for heading in (peer, "it / ours")),
    "notes",
)


def speed_up(row: RowReport, peer: str) -> float | None:
    """Over the peer, with ours at the peer's dtype."""
    for dtype, theirs in row.get(peer, {}).items():
        ours = row[OURS][dtype]
        if "value" in ours and "value" in theirs:
            return theirs["value"] / ours["value"]
    return None


def strongest_peer(row: RowReport) -> str | None:
    """The one that we lead by the least."""
    ratios = {peer: times for peer in PEERS if (times := speed_up(row, peer)) is not None}
    return min(ratios, key=ratios.__getitem__, default=None)


def faster_peers(row: RowReport) -> list[str]:
    return [peer for peer in PEERS if (times := speed_up(row, peer)) is not None and times <= 1]


def failures(rows: dict[str, RowReport]) -> list[str]:
    return [
        f"{name}, {library}, {dtype}: {' '.join(result['error'].split())[:MAX_ERROR_LENGTH]}"
        for name, row in rows.items()
        for library in (OURS, *PEERS)
        for dtype, result in row.get(library, {}).items()
        if "error" in result
    ]


def format_text(results: dict[str, Any]) -> str:
    lines = [HEADINGS, *(_cells(name, row) for name, row in results["rows"].items())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = "<" + ">" * (len(HEADINGS) - 2) + "<"
    table = [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(line, sides, widths, strict=True)).rstrip()
        for line in lines
    ]
    caption = f"{title(results)}, where a copy moves {results['machine']['copy_bytes_per_second'] / 1e9:,.0f} GB/s."
    return "\n".join([caption, "", *table, "", _verdict(results["rows"]), *failures(results["rows"])])


def title(results: dict[str, Any]) -> str:
    size, device = results["size"], results["machine"]["gpu"] or "the CPU"
    return f"Milliseconds a batch of {results['batch']} x 3 x {size} x {size} on {device}"


def _verdict(rows: dict[str, RowReport]) -> str:
    compared = [name for name, row in rows.items() if strongest_peer(row)]
    if not compared:
        return "No operation was compared with a peer."
    lost = [name for name in compared if faster_peers(rows[name])]
    verdict = f"torch_rocal is the fastest in {len(compared) - len(lost)} of the {len(compared)} rows with a peer"
    return f"{verdict}; not in {', '.join(lost)}." if lost else f"{verdict}."


def _cells(name: str, row: RowReport) -> tuple[str, ...]:
    cells, notes = [name], [f"SLOWER than {peer}" for peer in faster_peers(row)]
    for dtype in DTYPES:
        result = row[OURS].get(dtype, {})
        share = f"{result['bandwidth_share']:.0%}" if "value" in result else ""
        cells += [_time(result), _milliseconds(result.get("gpu_seconds")), share]
    for peer in PEERS:
        times = speed_up(row, peer)
        cells += [_time(next(iter(row.get(peer, {}).values()), {})), "" if times is None else f"{times:,.2f} x"]
    if "float32" in row.get("torchvision", {}):
        notes.append("torchvision on float32")
    if row["note"] and any(peer in row for peer in PEERS):
        notes.append(row["note"])
    return (*cells, "; ".join(notes))


def _time(result: Result) -> str:
    return "FAILED" if "error" in result else _milliseconds(result.get("value"))


def _milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{1000 * seconds:,.{3 if seconds < 1e-3 else 2 if seconds < 1e-2 else 1}f}"
