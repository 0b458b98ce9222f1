"""A gateway's settings. Each field is also a flag."""

import math
import sys
from dataclasses import dataclass, field
from pathlib import Path

from gramway.limits import RequestLimits


@dataclass(frozen=True)
class Rules:
    """The settings that affect how a request becomes a job."""

    limits: RequestLimits = field(default_factory=RequestLimits)
    lenient: bool = False
    deadline: float = math.inf
    max_queue: int = sys.maxsize
    media_hosts: frozenset[str] = frozenset()  # Each with its port, as in "example.com:443".


@dataclass(frozen=True)
class Settings:
    redis: str = field(repr=False)
    store: str | None = field(repr=False)
    store_folder: Path | None
    host: str
    port: int
    lenient: bool
    response_lifetime: int
    max_store_bytes: int
    key_store_bytes: int | None
    files: str | None
    data_dir: Path | None
    file_lifetime: int
    replay_key: tuple[str, ...] = field(repr=False)
    api_key: tuple[str, ...] = field(repr=False)
    api_key_file: Path | None
    allow_keyless: bool
    allow_origin: tuple[str, ...]
    # For each host, its "host:port" entries. One given with no port has both 80 and 443.
    allow_media_host: tuple[frozenset[str], ...]
    key_rate: int
    key_concurrency: int
    max_queue: int
    max_queue_bytes: int
    deadline: float
    worker_wait: float
    drain_seconds: float
    limits: RequestLimits

    @property
    def rules(self) -> Rules:
        hosts = frozenset[str]().union(*self.allow_media_host)
        return Rules(self.limits, self.lenient, self.deadline, self.max_queue, hosts)
