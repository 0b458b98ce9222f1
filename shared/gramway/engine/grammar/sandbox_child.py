"""The program that a sandbox's child process runs. It imports little, so that it starts quickly."""

import gc
import os
import resource
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from gramway.errors import GramwayError

MAX_BYTES = 2 << 30
GC_THRESHOLD = 50_000  # New objects after which a child collects its garbage.
# A call may take this many times its CPU limit in real time. That ends one that hangs while idle.
WALL_CLOCK_FACTOR = 100
LONGEST_TIMER = 1e8  # Seconds. macOS accepts no longer timer.


def _serve(connection: Connection, niceness: int) -> None:
    gc.disable()  # Lowering makes many small objects and frees few, so collect between calls.
    import gramway.dialects.grammar  # noqa: F401 (loaded before the first call's clock starts)

    # Not before the imports, or a new child would take seconds to start on a busy machine.
    os.nice(niceness)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, _time_out)
    sys.setrecursionlimit(10_000)
    sys.set_int_max_str_digits(0)
    with suppress(ValueError):  # macOS may refuse it.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    gc.freeze()
    while True:
        seconds, function, arguments = connection.recv()
        # The first timer raises TimeoutError. Native code doesn't see that, so the other two kill
        # the process.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds + 1)
        signal.setitimer(signal.ITIMER_REAL, min(seconds * WALL_CLOCK_FACTOR, LONGEST_TIMER))
        reply: tuple[object, Exception | None]
        try:
            reply = function(*arguments), None
        except GramwayError as error:
            reply = None, error
        except (TimeoutError, MemoryError):
            return
        except Exception:
            reply = None, RuntimeError(traceback.format_exc())
        for timer in (signal.ITIMER_PROF, signal.ITIMER_VIRTUAL, signal.ITIMER_REAL):
            signal.setitimer(timer, 0)
        connection.send(reply)
        if gc.get_count()[0] > GC_THRESHOLD:
            gc.collect()


def _time_out(*_: object) -> None:
    raise TimeoutError


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    except (EOFError, OSError):
        sys.exit()  # The worker has gone.
