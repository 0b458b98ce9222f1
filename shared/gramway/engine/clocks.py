"""Read one thread's CPU time from another thread."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable

Clock = Callable[[], float]

# Selects a Mach struct of ten integers, which begins with the user time and the system time.
_THREAD_BASIC_INFO = 3


def own_clock() -> Clock:
    """A clock of the calling thread's CPU seconds.

    Any thread may read the clock. It gives 0 once the measured thread has ended.
    """
    return _mach_clock() if sys.platform == "darwin" else _posix_clock()


def _posix_clock() -> Clock:
    clock = time.pthread_getcpuclockid(threading.get_ident())

    def read() -> float:
        try:
            return time.clock_gettime(clock)
        except OSError:
            return 0.0

    return read


def _mach_clock() -> Clock:
    system = ctypes.CDLL(None)
    port = system.pthread_mach_thread_np(ctypes.c_void_p(threading.get_ident()))

    def read() -> float:
        info, count = (ctypes.c_int * 10)(), ctypes.c_uint(10)
        if system.thread_info(port, _THREAD_BASIC_INFO, info, ctypes.byref(count)):
            return 0.0
        user_seconds, user_microseconds, system_seconds, system_microseconds = info[:4]
        return float(
            user_seconds + system_seconds + (user_microseconds + system_microseconds) / 1e6
        )

    return read
