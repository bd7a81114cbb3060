"""Loads the native libraries on first use, and connects them to each other."""

import ctypes
import functools
import gc
import os
import threading
import types
import warnings
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_void_p
from typing import Any

import torch

from torch_rocal._ops import build, failures, fakes, toolchain
from torch_rocal._ops.toolchain import BuildError
from torch_rocal._threads import thread_count

EMULATE = "TORCH_ROCAL_EMULATE"

_HOST_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "torch_rocal_set_threads": (None, [c_int]),
    "torch_rocal_use_gpu": (None, [c_void_p, c_void_p]),
    "torch_rocal_use_emulator": (None, [c_void_p]),
    "torch_rocal_take_failure": (c_int, [c_void_p, c_void_p]),
    "torch_rocal_stage": (c_void_p, [c_void_p, c_int64, c_void_p, c_int64, c_int64, c_bool]),
    "torch_rocal_objection": (c_char_p, [c_void_p, c_int64]),
    "torch_rocal_outline_jpeg": (c_int64, [c_void_p, c_int64]),
    "torch_rocal_stage_stop": (None, [c_void_p]),
    "torch_rocal_stage_finish": (c_int64, [c_void_p]),
    "torch_rocal_stage_move": (None, [c_void_p, c_void_p]),
    "torch_rocal_stage_seconds": (c_double, [c_void_p]),
    "torch_rocal_stage_free": (None, [c_void_p]),
    "torch_rocal_copy_rows": (c_bool, [c_void_p, c_int64]),
    "torch_rocal_unwarp": (c_int64, [c_int, *[c_void_p] * 5, c_int64, c_int]),
    "torch_rocal_ops_new": (c_void_p, [c_char_p, *[c_void_p, c_int64] * 3]),
    "torch_rocal_ops_free": (None, [c_void_p]),
    "torch_rocal_job_new": (c_void_p, [c_int, c_int64, c_void_p, c_void_p]),
    "torch_rocal_job_add_group": (None, [c_void_p, c_void_p, c_void_p, c_int64, c_int64, c_int, c_int, c_bool, c_bool]),
    "torch_rocal_job_add_output": (None, [c_void_p, c_void_p, c_int64, c_void_p, c_int64, c_void_p]),
    "torch_rocal_job_select": (None, [c_void_p, c_int64, *[c_void_p, c_int64] * 2]),
    "torch_rocal_job_run": (None, [c_void_p]),
    "torch_rocal_job_wait": (c_void_p, [c_void_p, c_double]),
    "torch_rocal_job_free": (None, [c_void_p]),
    "torch_rocal_queue_new": (c_void_p, []),
    "torch_rocal_queue_submit": (None, [c_void_p, c_void_p]),
    "torch_rocal_queue_cancel": (None, [c_void_p, c_void_p]),
    "torch_rocal_queue_serve": (None, [c_void_p, c_int, c_void_p]),
    "torch_rocal_queue_close": (None, [c_void_p]),
    "torch_rocal_queue_free": (None, [c_void_p]),
    "torch_rocal_scan": (c_void_p, [c_int, c_char_p, c_int64, c_int64, c_void_p, c_int, c_void_p]),
    "torch_rocal_scan_column": (c_void_p, [c_void_p, c_int, c_void_p]),
    "torch_rocal_scan_free": (None, [c_void_p]),
    "torch_rocal_ends_in_its_checksum": (c_bool, [c_char_p, c_int64]),
    "torch_rocal_open_sounds": (c_void_p, [c_void_p, c_void_p, c_int64]),
    "torch_rocal_decode_sounds": (c_bool, [c_void_p, c_void_p]),
    "torch_rocal_close_sounds": (None, [c_void_p]),
    "torch_rocal_load_ffmpeg": (c_char_p, [c_void_p, c_int]),
    "torch_rocal_survey": (c_void_p, [c_char_p, c_int64, c_bool, c_int, c_void_p]),
    "torch_rocal_survey_facts": (c_char_p, [c_void_p]),
    "torch_rocal_survey_table": (c_void_p, [c_void_p, c_int, c_void_p]),
    "torch_rocal_survey_free": (None, [c_void_p]),
    "torch_rocal_decoders_new": (c_void_p, [c_int]),
    "torch_rocal_decoders_free": (None, [c_void_p]),
    "torch_rocal_video_open": (c_void_p, [c_char_p, c_void_p, c_void_p, c_int64, c_void_p, c_char_p, c_void_p, c_int]),
    "torch_rocal_video_read": (c_char_p, [c_void_p, c_int64, c_void_p, c_int64, c_bool, c_void_p, c_void_p]),
    "torch_rocal_video_packets_decoded": (c_int64, [c_void_p]),
    "torch_rocal_video_decoders_made": (c_int64, [c_void_p]),
    "torch_rocal_video_close": (None, [c_void_p]),
    "torch_rocal_video_free": (None, [c_void_p]),
    "torch_rocal_nvdec_gpu": (c_char_p, [c_void_p, c_void_p, c_int, c_void_p, c_void_p]),
    "torch_rocal_nvdec_new": (c_void_p, [c_void_p, c_void_p]),
    "torch_rocal_nvdec_open": (c_char_p, [c_void_p, c_char_p, c_void_p, c_void_p]),
    "torch_rocal_nvdec_read": (c_char_p, [c_void_p, c_void_p, c_int64, c_void_p, c_void_p, c_int64, c_void_p]),
    "torch_rocal_nvdec_close": (None, [c_void_p]),
    "torch_rocal_nvdec_free": (None, [c_void_p]),
}

_lock = threading.RLock()
_host: ctypes.CDLL | None = None
_operators = types.SimpleNamespace()
_wave_size = ""


def ops(device: torch.device | None = None) -> Any:
    """The operators of `torch.ops.torch_rocal`, ready to run on `device`. Those that touch no pixels need none."""
    _load_for(None if device is None else device.type)
    return torch.ops.torch_rocal if torch.compiler.is_compiling() else _operators


def runs_kernels(device: torch.device) -> bool:
    """Otherwise the CPU back end does the work."""
    return device.type == "cuda" or bool(os.environ.get(EMULATE))


@functools.cache
def builds_for(device: torch.device) -> bool:
    """For work that the CPU can do instead. It warns once if the device's kernels cannot be built."""
    try:
        _load_for(device.type)
    except BuildError as error:
        warnings.warn(f"images are decoded on the CPU, since {error}", stacklevel=2)
        return False
    return True


def _load_for(device_type: str | None) -> None:
    host_library()
    if device_type is not None:
        _prepare(device_type)


# What `torch.compiler.assume_constant_result` does, without the second that it takes to import the compiler.
_load_for._dynamo_marked_constant = True  # type: ignore[attr-defined]


def host_library() -> ctypes.CDLL:
    global _host
    if _host is None:
        with _lock:
            _host = _host or _load_host()
    return _host


def _load_host() -> ctypes.CDLL:
    threads = thread_count()
    library = ctypes.CDLL(str(build.build(build.host_recipe())))
    for name, (result, parameters) in _HOST_FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    library.torch_rocal_set_threads(threads)
    for name, fake in fakes.FAKES.items():
        torch.library.register_fake(f"torch_rocal::{name}", fake)
    for name in (*fakes.FAKES, *fakes.NEVER_TRACED):
        setattr(_operators, name, failures.with_own_errors(getattr(torch.ops.torch_rocal, name).default, library))
    return library


def _prepare(device_type: str) -> None:
    global _wave_size
    if device_type == "cuda":
        _connect_gpu()
    elif device_type != "cpu":
        raise ValueError(f"torch_rocal runs on the CPU and on ROCm and CUDA devices, not on {device_type!r}")
    elif (wave_size := os.environ.get(EMULATE, "")) != _wave_size:
        if wave_size not in ("", "32", "64"):
            raise ValueError(f"{EMULATE} must be 32 or 64, not {wave_size!r}")
        if wave_size:
            _emulator().torch_rocal_set_wave_size(int(wave_size))
        host_library().torch_rocal_use_emulator(_kernels_of(_emulator()) if wave_size else None)
        _wave_size = wave_size


def _kernels_of(library: ctypes.CDLL) -> int:
    library.torch_rocal_kernels.restype = c_void_p
    return library.torch_rocal_kernels()


@functools.cache
def _emulator() -> ctypes.CDLL:
    return ctypes.CDLL(str(build.build(build.emulator_recipe())))


@functools.cache
def _connect_gpu() -> None:
    # A forked worker aborts if it frees a batch that was used on two streams, as when that is garbage in a cycle.
    os.register_at_fork(after_in_child=gc.freeze)
    library = ctypes.CDLL(str(build.build(build.gpu_recipe())))
    host_library().torch_rocal_use_gpu(_kernels_of(library), _stream_getter())


def _stream_getter() -> c_void_p:
    """It has this name on ROCm too. Handing it over spares our libraries from linking torch's for the GPU."""
    if not (getter := toolchain.torch_function("aoti_torch_get_current_cuda_stream")):
        raise BuildError(f"torch {torch.__version__} does not export aoti_torch_get_current_cuda_stream")
    return getter
