"""Start a process as a fork of one that has imported Gramway, which saves seconds each time."""

import multiprocessing
import multiprocessing.forkserver
import os
from contextlib import chdir, contextmanager
from pathlib import Path

from gramway.cli import main

ROOT = Path(__file__).parents[2]


class Fork(multiprocessing.context.ForkServerProcess):
    """It also has the methods of a `subprocess.Popen` that tests use."""

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=None):
        self.join(timeout)
        assert self.exitcode is not None, "the process is still running"
        return self.exitcode


def fork(function, *arguments, env=(), log=None, **keywords):
    """Call `function` in a new process. `env` has further variables, and stderr goes to `log`."""
    multiprocessing.set_forkserver_preload(["tests.support.preloaded"])
    with chdir(ROOT):  # That is where the fork server looks for `tests`.
        multiprocessing.forkserver.ensure_running()
    child = Fork(target=_run, args=(function, arguments, keywords, os.environ | dict(env), log))
    child.start()
    return child


@contextmanager
def forked(function, *arguments, **keywords):
    """Like `fork`, and the process is stopped at the end."""
    child = fork(function, *arguments, **keywords)
    try:
        yield child
    finally:
        child.terminate()
        child.join(20)
        child.kill()
        child.join()


def gramway(*arguments):
    """The `gramway` command, as a function to fork."""
    main(list(map(str, arguments)), prog_name="gramway")


def _run(function, arguments, keywords, environment, log):
    os.environ.clear()
    os.environ.update(environment)
    if log:
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    function(*arguments, **keywords)
