"""Says what a loader runs where, and why."""

import linecache
import os
import textwrap

import torch

from torch_rocal._loader.indexed import Index
from torch_rocal._loader.settings import History, Settings
from torch_rocal._ops.libraries import EMULATE
from torch_rocal._record.checks import SHORTCUT, verdicts
from torch_rocal._record.recorder import Site
from torch_rocal._threads import thread_count
from torch_rocal.transforms._base import Transform
from torch_rocal.transforms._containers import Compose


def explain(
    settings: Settings, history: History, order: str, index: Index | str, workers: int, deferred: bool | None
) -> str:
    """`index` is the reason if there is none. `deferred` is whether samples were seen to hold encoded images."""
    lines = [f"Device: {_describe_device(settings.device)}", f"Order: {order}"]
    if isinstance(index, Index):
        ways = [way.format(threads=thread_count()) for way in sorted(index.ways, reverse=True)]
        lines.append(f"Samples: fast path. {'. '.join(ways)}; no worker process is used.")
        for transform in (each for each in index.transforms.values() if each is not None):
            lines.append(f"Transform, on the device:\n{textwrap.indent(_describe_transform(transform), '    ')}")
            inexact = transform._inexact_steps() if isinstance(transform, Transform) else []
            lines += [f"Not exactly torchvision's pixels: {step}" for step in inexact]
    else:
        where = f"in {workers} worker processes" if workers else "in this process"
        lines.append(f"Samples: the dataset's own code runs {where}, because {index}.")
        stats = history.stats
        if stats.raw_samples:
            lines.append(f"Images: {stats.raw_samples} so far were arrays, which go to the device with no decoder.")
        if history.clip_decoders:
            lines.append(
                "Clips: it returns them from torch_rocal.read_video, so the loader decodes and transforms them."
            )
        elif not stats.raw_samples or stats.decoded_on_device or stats.decoded_on_host:
            lines.append(_RECORDED if history.has_recordings else _IMAGES[deferred])
        lines += _describe_recording(history)
    if history.host_reasons:
        reasons = ", ".join(f"{count} ({reason})" for reason, count in history.host_reasons.most_common())
        lines.append(f"Decoded by Pillow on the host so far: {reasons}")
    if history.clip_decoders:
        counts = "; ".join(f"{count} by {decoder}" for decoder, count in history.clip_decoders.most_common())
        lines.append(f"Clips decoded so far: {counts}")
    lines.append(f"Bad samples: on_error={settings.policy!r}, {len(history.log.errors)} logged")
    return "\n".join(lines)


_IMAGES = {
    None: "Images: the first batch will show whether they are decoded and transformed on the device.",
    True: "Images: it returns them from torch_rocal.read_image, so they are decoded and transformed on the device.",
    False: "Images: it decodes and transforms them itself, in the stock way; batches are copied to the device.",
}


_RECORDED = "Images: what it does with them is recorded, and they are decoded and transformed on the device."
_MOST_SITES = 10


def first_cause(history: History) -> str | None:
    """Of the pixels that were made on the host."""
    return next(
        (f"its code needs pixels {_describe_site(site)}" for site, _ in history.recorded.forced.most_common(1)), None
    )


def _describe_recording(history: History) -> list[str]:
    report, lines = history.recorded, []
    for site, count in report.forced.most_common(_MOST_SITES):
        lines.append(
            f"Pillow makes the pixels in {min(count / report.samples, 1):.1%} of the samples, {_describe_site(site)}"
        )
        lines += [f"    {code}"] if (code := linecache.getline(site.file, site.line).strip()) else []
    lines += [
        f"Not taken, since the installed library does otherwise: the {kind}"
        if kind.startswith(SHORTCUT)
        else f"Not recorded, since the installed library gives other pixels: {kind}"
        for kind, agrees in verdicts.items()
        if not agrees
    ]
    lines += [f"Not exactly the stock pixels: {step}, which may be a level off" for step in sorted(report.inexact)]
    return lines + [f"Not exactly torchvision's pixels: {step}" for step in sorted(history.inexact)]


def _describe_site(site: Site) -> str:
    return " ".join(filter(None, [site.file and f"at {site.file}:{site.line}", site.cause and f"({site.cause})"]))


def _describe_transform(transform: object) -> str:
    """Without the `Compose` that a reader puts around the user's."""
    if isinstance(transform, Compose) and len(transform.transforms) == 1:
        return repr(transform.transforms[0])
    return repr(transform)


def _describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"the kernel emulator, at wave size {os.environ[EMULATE]}" if os.environ.get(EMULATE) else "the CPU"
