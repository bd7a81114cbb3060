"""Makes videos, and decodes them from front to back as a reference."""

from fractions import Fraction

import av
import numpy as np
import torch

MATRICES = {1: "bt709", 4: "fcc", 7: "smpte240m", 9: "bt2020"}
B_FRAMES = {"g": "12", "bf": "3", "b_strategy": "0", "sc_threshold": "0", "preset": "veryfast"}


def scene(number, height, width):
    """Smooth colours that move, so that no two frames are alike."""
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x / (9 + 2 * c) + number * (0.5 + 0.13 * c)) * np.cos(y / 11 + c + number / 7) for c in range(3)]
    return (128 + 100 * np.stack(waves, axis=2)).astype(np.uint8)


def write_video(path, count=40, size=(32, 48), codec="libx264", options=None, *, format="yuv420p", **more):
    """`more` has `rate`; `times` in frames; `turn` in degrees and `mirror`; `container`; and the codec's attributes."""
    rate, times = more.pop("rate", 25), more.pop("times", range(count))
    turn, mirror = more.pop("turn", 0), more.pop("mirror", False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=more.pop("container", {})) as output:
        options = (B_FRAMES if codec == "libx264" else {}) | (options or {})
        stream = output.add_stream(codec, rate, options=options)
        settings = {"height": size[0], "width": size[1], "pix_fmt": format, "thread_count": 1, **more}
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        if turn or mirror:
            stream.set_display_rotation(turn, hflip=mirror)
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(scene(number, *size), format="rgb24").reformat(format=format, threads=1)
            frame.pts, frame.time_base = time, 1 / Fraction(rate)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


def remux(source, target, change):
    """`change` takes the list of packets, and returns those to write."""
    with av.open(str(source)) as given, av.open(str(target), "w") as output:
        stream = output.add_stream_from_template(given.streams.video[0])
        for packet in change([packet for packet in given.demux(video=0) if packet.size]):
            packet.stream = stream
            output.mux(packet)
    return target


def swscale(frame):
    """A graph that gives frames like this one the most exact colours that swscale has."""
    graph = av.filter.Graph()
    if hasattr(graph, "threads"):
        graph.threads = 1  # Or a forked process could wait for them.
    size = {"width": frame.width, "height": frame.height}
    is_full = frame.color_range == 2 or frame.format.is_rgb or frame.format.name.startswith(("yuvj", "gray"))
    colours = f"in_color_matrix={MATRICES.get(frame.colorspace, 'bt601')}:in_range={'pc' if is_full else 'tv'}"
    graph.link_nodes(
        graph.add_buffer(**size, format=frame.format, time_base=Fraction(1)),
        graph.add("scale", f"flags=bilinear+accurate_rnd+full_chroma_int:in_chroma_loc=center:{colours}"),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def decode_all(path):
    """All frames as (T, C, H, W), upright; and their times."""
    frames, times, graph = [], [], None
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            times.append(frame.time)
            graph = graph or swscale(frame)
            graph.push(frame)
            frames.append(np.rot90(graph.pull().to_ndarray(), frame.rotation // 90))
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2), times


def assert_within_a_level(ours, theirs):
    assert ours.shape == theirs.shape and (ours.cpu().int() - theirs.int()).abs().max() <= 1
