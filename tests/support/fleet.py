"""A fleet of real processes, for a test to break."""

from contextlib import ExitStack, closing, contextmanager

import redis

from tests.conftest import Stack
from tests.support import processes

# Three seconds of sampled text, in characters of several bytes.
LONG = {"seed": 1, "extra": {"regex": "(é|字|🐢|[a-z]){150}"}}


class Fleet(ExitStack):
    def __init__(self, forks=True):
        """Benchmarks turn `forks` off, so that a gateway has only the memory that it needs."""
        super().__init__()
        self.url, self._forks = None, forks

    def start_redis(self, *arguments):
        self.url, self.server = self.enter_context(processes.redis_server(*arguments))
        self.keys = self.enter_context(closing(redis.Redis.from_url(self.url)))

    def gateway(self, *flags, key="unused", **options):
        if not self.url:
            self.start_redis()
        starting = processes.gateway(self.url, *flags, forks=self._forks, **options)
        url, process = self.enter_context(starting)
        self.stack = Stack(url, process, self.url, key=key)
        return self.stack

    def worker(self, **options):
        stack = self.stack
        return self.enter_context(
            processes.scripted_worker(self.url, stack.url, "m", key=stack.key, **options)
        )


@contextmanager
def begun(stack, **fields):
    """A stream that is some tokens in. Yields a function that reads it all."""
    with stack.chat("slow:", stream=True, **LONG | fields) as stream:
        first = [next(stream) for _ in range(12)]
        yield lambda: "".join(chunk.choices[0].delta.content or "" for chunk in (*first, *stream))
