"""llama.cpp's process-wide state: its log, and the devices that it was built for."""

import ctypes
import logging
import platform
import shutil
import subprocess
from collections import deque
from functools import cache
from typing import Any

import llama_cpp
import psutil
from llama_cpp._ggml import libggml

from gramway.engine.sizing import HOST

_ERROR_LEVEL = 4  # In enum ggml_log_level.

log = logging.getLogger("llama.cpp")
_errors: deque[str] = deque(maxlen=3)
_lines: deque[str] = deque(maxlen=8)


def _record(level: int, text: bytes, _: object) -> None:
    line = text.decode(errors="replace").strip()
    log.debug("%s", line)
    _lines.append(line)
    if level == _ERROR_LEVEL:
        _errors.append(line)


LOG_CALLBACK = llama_cpp.llama_log_callback(_record)


@cache
def initialise() -> None:
    llama_cpp.llama_log_set(LOG_CALLBACK, ctypes.c_void_p())
    llama_cpp.llama_backend_init()


def recent_errors() -> str:
    return "; ".join(_errors.popleft() for _ in range(len(_errors)))


def recent_lines() -> str:
    return "\n".join(_lines)


def gpus_of(model: llama_cpp.llama_model_p) -> list[str]:
    """The names, such as CUDA0, of the GPUs that llama.cpp chose for a model."""
    # These two functions are only exported under their C++ names.
    library = llama_cpp.llama_cpp._lib
    count = _call("_Z21llama_model_n_devicesPK11llama_model", ctypes.c_int, model, library=library)
    getter = "_Z22llama_model_get_devicePK11llama_modeli"
    return [_name(_call(getter, ctypes.c_void_p, model, i, library=library)) for i in range(count)]


def gpu_description(name: str) -> str:
    return str(_call("ggml_backend_dev_description", ctypes.c_char_p, _device(name)).decode())


def free_memory(gpus: list[str]) -> dict[str, int]:
    """Bytes by device: all of the host's, and what is free on each GPU that can tell."""
    found = {HOST: psutil.virtual_memory().total}
    for name in gpus:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        _call("ggml_backend_dev_memory", None, _device(name), *map(ctypes.byref, (free, total)))
        if total.value:
            found[name] = free.value
    return found


def device_of(buffer_type: int) -> str:
    """The name of the device whose memory a type of buffer takes."""
    if _call("ggml_backend_buft_is_host", ctypes.c_bool, buffer_type):
        return HOST
    device = _call("ggml_backend_buft_get_device", ctypes.c_void_p, buffer_type)
    return _name(device) if device else HOST


def memory_of(device: int) -> str:
    """The name of the device whose memory `device` uses. An accelerator may use the host's."""
    if not device:  # The host's plain buffers belong to no device.
        return HOST
    return device_of(_call("ggml_backend_dev_buffer_type", ctypes.c_void_p, device))


def cpu_buffer_type() -> int:
    return int(_call("ggml_backend_cpu_buffer_type", ctypes.c_void_p))


def machine_has_gpu() -> bool:
    if shutil.which("nvidia-smi"):
        return b"GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout
    return (platform.system(), platform.machine()) == ("Darwin", "arm64")


def _device(name: str) -> int:
    return int(_call("ggml_backend_dev_by_name", ctypes.c_void_p, name.encode()))


def _name(device: int) -> str:
    return str(_call("ggml_backend_dev_name", ctypes.c_char_p, device).decode())


def _call(name: str, returns: Any, *arguments: Any, library: Any = libggml) -> Any:
    """Call a function that the bindings lack. Each argument is passed as one word."""
    return ctypes.CFUNCTYPE(returns, *[ctypes.c_void_p] * len(arguments))((name, library))(
        *arguments
    )
