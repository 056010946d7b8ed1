"""Where the networks run, and in which precision."""

import ctypes
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import torch

from fsod_aug.data.errors import UserError, first_line
from fsod_aug.runtime import processes

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Compute":
        """CUDA when present; reduced precision only where the hardware has it."""
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            place = torch.device(f"cuda:{processes.local_rank()}" if device == "cuda" else device)
        except RuntimeError as error:
            raise UserError(f"device={device}: {first_line(error)}") from error
        if place.type == "cuda":
            if place.index >= torch.cuda.device_count():
                raise UserError(f"device={device}: PyTorch finds {torch.cuda.device_count()} CUDA devices.")
            torch.cuda.set_device(place)
        else:
            _keep_freed_memory()
        return cls(place, _native_dtype(place) if precision == "auto" else DTYPES[precision])

    def autocast(self) -> AbstractContextManager:
        """Without its cache of casts, which threads would share."""
        return torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32, cache_enabled=False)

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def __str__(self) -> str:
        return f"{self.device.type}, {next(name for name, dtype in DTYPES.items() if dtype == self.dtype)}"


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and faulting in the next costs a tenth of the time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in ((trim_threshold, 1 << 30), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def _native_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    # oneDNN also accepts bf16 on processors that only emulate it, more slowly than fp32.
    flags = Path("/proc/cpuinfo")
    native = device.type == "cpu" and flags.exists() and "avx512_bf16" in flags.read_text()
    return torch.bfloat16 if native else torch.float32
