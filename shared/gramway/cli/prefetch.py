"""`python -m gramway.cli.prefetch all|no-model` downloads Redis, and with `all` the default model.

`make up` runs it while llama.cpp compiles, so it must not import llama.cpp. That is why it fetches
no other model: one may be too large for this machine, and it takes llama.cpp to tell.
"""

import sys

from gramway.backends import DEFAULT_MODEL
from gramway.cli import private_redis
from gramway.models.files import checkpoint_among
from gramway.models.sources import find

if __name__ == "__main__":
    if sys.argv[1:] == ["all"]:
        source = find(DEFAULT_MODEL)
        source.fetch(checkpoint_among(source.files))
    private_redis.program()
