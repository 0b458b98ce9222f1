"""The choice of slots, context and pool, on devices that are only numbers."""

import random
from dataclasses import astuple
from itertools import pairwise

import pytest

from gramway.engine.backend import BackendOptions
from gramway.engine.sizing import (
    HOST,
    LEAST_SPARE,
    Footprint,
    Ladder,
    Size,
    choose,
    for_draft,
)
from gramway.errors import SetupError

GB = 1 << 30
TOKEN = 128 << 10  # What one takes in the cache of an 8B model.
WEIGHTS, COMPUTE = 5 * GB, GB // 2


def taken(size, state=0):
    return Footprint(WEIGHTS, size.kv_tokens * TOKEN + size.slots * state, COMPUTE)


def on_gpu(free, *, pooled=True, trained=131_072, state=0, **given):
    ladder = Ladder(BackendOptions(**given), trained, pooled)
    return choose(ladder, lambda size: {"G": taken(size, state)}, {HOST: 64 * GB, "G": free})


def on_cpu(memory=64 * GB, *, pooled=True, trained=131_072, **given):
    ladder = Ladder(BackendOptions(**given), trained, pooled)
    return choose(ladder, lambda size: {HOST: taken(size)}, {HOST: memory})


@pytest.mark.parametrize("pooled", [True, False])
def test_a_cpu_gets_only_what_the_flags_say(pooled):
    assert on_cpu(pooled=pooled) == Size(4, 8192, 32_768)
    assert on_cpu(pooled=pooled, trained=1000) == Size(4, 1000, 4000)
    assert on_cpu(pooled=pooled, slots=16) == Size(16, 8192, 131_072)
    assert on_cpu(pooled=pooled, slots=1, context=300_000) == Size(1, 300_000, 300_000)


@pytest.mark.parametrize("pooled", [True, False])
def test_a_shared_gpu_gives_no_more_than_a_cpu_and_less_if_it_must(pooled):
    assert on_gpu(80 * GB, pooled=pooled, share_gpu=True) == on_cpu(pooled=pooled)
    assert on_gpu(80 * GB, pooled=pooled, share_gpu=True, slots=9) == on_cpu(pooled=pooled, slots=9)
    assert on_gpu(7 * GB, pooled=pooled, share_gpu=True) == on_gpu(7 * GB, pooled=pooled)


def test_a_pool_bounds_the_default_context_and_is_never_larger_than_all_slots():
    assert on_cpu(slots=16, kv_tokens=3000) == Size(16, 3000, 3000)
    assert on_cpu(kv_tokens=100_000) == Size(4, 8192, 32_768)


def test_weights_that_are_paged_in_need_not_fit_the_host():
    assert on_cpu(5 * GB) == Size(4, 8192, 32_768)
    with pytest.raises(SetupError, match=r"The machine has 4\.3 GB, .* KV cache 4\.3 GB"):
        on_cpu(4 * GB)


@pytest.mark.parametrize(
    ("free", "pooled", "apart"),
    [
        (7, Size(4, 8192, 10_240), Size(4, 2560, 10_240)),
        (10, Size(4, 8192, 32_768), Size(4, 8192, 32_768)),
        (12, Size(16, 11_264, 45_056), Size(5, 8192, 40_960)),
        (24, Size(64, 35_840, 143_360), Size(17, 8192, 139_264)),
        (80, Size(64, 131_072, 524_288), Size(64, 8192, 524_288)),
    ],
)
def test_a_gpu_gets_what_its_memory_holds(free, pooled, apart):
    assert (on_gpu(free * GB), on_gpu(free * GB, pooled=False)) == (pooled, apart)


def test_a_state_in_each_slot_leaves_fewer_slots_and_never_less_than_the_usual():
    assert on_gpu(24 * GB, state=GB // 2).slots == 22
    assert on_gpu(12 * GB, state=GB // 2) == Size(4, 8192, 32_768)


def test_given_slots_get_the_context_or_the_pool_that_fits():
    assert on_gpu(24 * GB, slots=1) == Size(1, 131_072, 131_072)
    assert on_gpu(24 * GB, slots=64) == Size(64, 8192, 149_504)
    assert on_gpu(24 * GB, slots=64, pooled=False) == Size(64, 2336, 149_504)


def test_the_fullest_device_decides():
    def measure(size):
        return dict.fromkeys((HOST, "A", "B"), taken(size))

    def size_with(host, a, b):
        free = {HOST: host * GB, "A": a * GB, "B": b * GB}
        return choose(Ladder(BackendOptions(), 131_072, True), measure, free)

    assert size_with(999, 80, 12) == size_with(999, 12, 80) == on_gpu(12 * GB)
    assert size_with(24, 80, 80) == on_gpu(12 * GB)  # A quarter of the host, for as large a cache.


@pytest.mark.parametrize(
    ("free", "given", "message"),
    [
        (5, {}, r"G has 5\.4 GB free, and would need: weights 5\.4 GB.* smaller --model"),
        (8, {"context": 32_768}, r"in a pool of 32,768\..* KV cache 4\.3 GB.* --context\."),
        (24, {"kv_tokens": 200_000}, r"in a pool of 200,000\..* Lower --kv-tokens"),
        (24, {"slots": 64, "context": 8192, "pooled": False}, r"68\.7 GB.* Lower --slots or"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_numbers_and_the_flag(free, given, message):
    with pytest.raises(SetupError, match=message):
        on_gpu(free * GB, **given)


def test_any_choice_keeps_the_flags_fits_and_grows_with_the_memory():
    chance = random.Random(0)
    for _ in range(150):
        pooled, trained = chance.random() < 0.5, chance.choice([512, 3000, 8192, 131_072])
        slots, context = chance.choice([None, 1, 3, 200]), chance.choice([None, 2, 5000, 40_000])
        pool = chance.choice([None, 40_000, 300_000]) if pooled else None
        ladder = Ladder(BackendOptions(slots, context, kv_tokens=pool), trained, pooled)
        rungs, usual = ladder.rungs(), ladder.usual()
        assert not any(lower.exceeds(higher) for lower, higher in pairwise(rungs))
        for size in rungs:
            assert (size.slots, size.context) == (slots or size.slots, context or size.context)
            assert size.slots <= (slots or 64)
            assert size.context <= (context or trained)
            assert size.context <= size.kv_tokens <= size.slots * size.context
            assert size.kv_tokens == size.slots * size.context or pooled
            assert not pool or size.kv_tokens == min(pool, size.slots * size.context)
        if not pool:
            free = sum(astuple(taken(usual))) + LEAST_SPARE
            given = {"slots": slots, "context": context, "trained": trained, "pooled": pooled}
            assert on_gpu(free, **given) == usual


def test_a_draft_model_takes_the_size_that_was_chosen():
    options, size = BackendOptions(draft_model="d", mtp=True, cpu_moe=True), Size(9, 4000, 20_000)
    assert for_draft(options, size) == BackendOptions(9, 4000, kv_tokens=20_000, text_only=True)
    split = for_draft(BackendOptions(kv_layout="split"), Size(2, 300, 600))
    assert split == BackendOptions(2, 300, kv_layout="split", text_only=True)
