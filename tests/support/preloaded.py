"""What the fork server imports once, so that the processes forked from it need not."""

import gc
from importlib import import_module

from tests.support import blas

gc.disable()
blas.load_here()
for name in (
    "pytest",
    "gramway.cli",
    "gramway_gateway.app",
    "tests.support.processes",
    "tests.support.scripted_worker",
):
    import_module(name)
gc.freeze()  # A collection would write to every object, and so copy every page in each fork.
gc.set_threshold(20_000)
gc.enable()
