"""Copies to the arrays and the bare pointers that scripts hand over."""

import ctypes
import errno
import os
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from torch_rocal.compat._enums import MemoryType


def fill(array: Any, values: ArrayLike, what: str) -> None:
    """Writes the values to the start of a NumPy array or a tensor, in order."""
    flat = np.asarray(values).reshape(-1)
    target = _flat(array, what)
    if len(target) < len(flat):
        raise ValueError(f"the array for {what} has room for {len(target)} values, but there are {len(flat)}")
    target[: len(flat)] = torch.from_numpy(flat.copy())


def on_host(data: torch.Tensor, memory_type: MemoryType) -> torch.Tensor:
    """Only a GPU's run-time can pin memory."""
    if memory_type is MemoryType.PINNED_MEMORY and torch.cuda.is_available():
        return torch.empty_like(data, device="cpu", pin_memory=True).copy_(data)
    return data.cpu()


def copy_to(target: Any, data: torch.Tensor, memory_type: MemoryType, gpu: int) -> None:
    """`target` is an array, a tensor or a pointer. The copy is complete on return, as in rocAL."""
    if isinstance(target, np.ndarray | torch.Tensor):
        flat = _flat(target, "the data")
        if flat.dtype != data.dtype or len(flat) < data.numel():
            raise ValueError(
                f"the data are {data.numel()} values of {data.dtype}, but the array has {len(flat)} of {flat.dtype}"
            )
    elif not data.numel():
        return
    else:
        flat = _bytes_at(_address(target), data.numel() * data.itemsize, memory_type, gpu).view(data.dtype)
    flat[: data.numel()].view(data.shape).copy_(data)
    if flat.is_cuda:
        torch.cuda.current_stream(flat.device).synchronize()


def _flat(array: Any, what: str) -> torch.Tensor:
    if isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.writeable:
        return torch.from_numpy(array.reshape(-1))
    if isinstance(array, torch.Tensor) and array.is_contiguous():
        return array.view(-1)
    raise TypeError(
        f"{what} go into a contiguous, writable NumPy array or tensor, and this {type(array).__name__} is none"
    )


def _address(pointer: Any) -> int:
    address = pointer.value if isinstance(pointer, ctypes.c_void_p) else pointer
    if not isinstance(address, int) or address <= 0:
        raise TypeError(f"the target must be an array, a tensor or a pointer, not {pointer!r}")
    return address


def _bytes_at(address: int, size: int, memory_type: MemoryType, gpu: int) -> torch.Tensor:
    """Scripts often name the pipeline's memory type, whatever they allocated. So the address itself decides."""
    # The host can read the memory of an AMD GPU too.
    may_be_mapped = memory_type is MemoryType.DEVICE_MEMORY and torch.version.hip and torch.cuda.is_initialized()
    if _is_readable(address) and not (may_be_mapped and _is_in_torchs_gpu_memory(address)):
        return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)
    if not torch.cuda.is_available():
        raise ValueError(f"the pointer {address:#x} is not to memory of this process")
    view = torch.as_tensor(_DeviceBytes(address, size), device=torch.device("cuda", gpu))
    if view.data_ptr() != address:
        raise ValueError(f"the pointer {address:#x} is not to memory of the pipeline's GPU, number {gpu}")
    return view


def _is_in_torchs_gpu_memory(address: int) -> bool:
    return any(0 <= address - each["address"] < each["total_size"] for each in torch.cuda.memory_snapshot())


def _is_readable(address: int) -> bool:
    """Asks the kernel, which answers with an error where reading would crash."""
    out, into = os.pipe()
    try:
        os.write(into, (ctypes.c_char * 1).from_address(address))
    except OSError as error:
        if error.errno != errno.EFAULT:
            raise
        return False
    finally:
        os.close(out)
        os.close(into)
    return True


class _DeviceBytes:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
