"""Choose the number of slots, the context and the size of the KV cache to fit the memory.

The sizes that the operator's flags allow form a `Ladder`, whose rungs go from the smallest useful
size to the largest. The backend estimates the memory for a size, and the highest rung that fits is
chosen. The *usual* size is the default on a CPU.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace
from operator import gt

from gramway.engine.backend import DEFAULT_CONTEXT, DEFAULT_SLOTS, BackendOptions
from gramway.errors import SetupError
from gramway.units import amount

HOST = "CPU"  # The name of the machine's own memory. Every other device is a GPU.

MOST_SLOTS = 64
LEAST_CONTEXT = 2048
# Tokens between two rungs. Above the usual size, a pooled cache gains one slot with each rung.
RUNG = 1024

# Bytes to leave free on a GPU for what its driver allocates later. Nobody asked for a size above
# the usual one, so such a size leaves the larger amount, as llama-server does.
LEAST_SPARE, AMPLE_SPARE = 256 << 20, 1 << 30
HOST_SHARE = 0.25  # The share of the host's memory that a size above the usual one may take.


@dataclass(frozen=True)
class Size:
    slots: int
    context: int
    kv_tokens: int

    def exceeds(self, other: "Size") -> bool:
        """Whether it has more slots, a longer context or a larger cache than `other`."""
        return any(map(gt, astuple(self), astuple(other)))

    def __str__(self) -> str:
        slots = f"{self.slots} slot{'s' * (self.slots > 1)} of {self.context:,} tokens"
        is_pool = self.kv_tokens < self.slots * self.context
        return f"{slots} in a pool of {self.kv_tokens:,}" if is_pool else slots


@dataclass(frozen=True)
class Footprint:
    """The bytes that are taken on one device."""

    weights: int = 0
    kv_cache: int = 0
    compute: int = 0

    def __add__(self, other: "Footprint") -> "Footprint":
        return Footprint(
            self.weights + other.weights,
            self.kv_cache + other.kv_cache,
            self.compute + other.compute,
        )

    def shrunk(self, share: float) -> "Footprint":
        """The footprint after the weights are quantized to this share of their size."""
        return replace(self, weights=round(self.weights * share))

    def __str__(self) -> str:
        weights, cache, compute = map(amount, (self.weights, self.kv_cache, self.compute))
        return f"weights {weights}, KV cache {cache}, compute buffers {compute}"


Footprints = Mapping[str, Footprint]  # By device.


@dataclass(frozen=True)
class Ladder:
    options: BackendOptions
    trained: int  # The context that the model was trained for.
    pooled: bool  # Whether slots can share a pool. If not, each has its whole context.

    def usual(self) -> Size:
        """The size on a CPU, where only the flags change it."""
        return self._rung(self._usual_tokens())

    def rungs(self) -> list[Size]:
        """Every size that the flags allow, from the smallest to the largest."""
        options, usual = self.options, self._usual_tokens()
        context = options.context or min(self.trained, LEAST_CONTEXT)
        least = context if self.pooled else context * (options.slots or DEFAULT_SLOTS)
        totals = {least, usual, *range(RUNG, MOST_SLOTS * DEFAULT_CONTEXT + 1, RUNG)}
        sizes = list(dict.fromkeys(self._rung(total) for total in sorted(totals) if total >= least))
        # Drop the sizes that have too few slots to use the whole pool that was asked for.
        if options.kv_tokens:
            return [size for size in sizes if size.kv_tokens == sizes[-1].kv_tokens]
        return sizes

    def _usual_context(self) -> int:
        return self.options.context or min(self.trained, DEFAULT_CONTEXT)

    def _usual_tokens(self) -> int:
        return (self.options.slots or DEFAULT_SLOTS) * self._usual_context()

    def _rung(self, tokens: int) -> Size:
        return self._pooled_size(tokens) if self.pooled else self._split_size(tokens)

    def _pooled_size(self, tokens: int) -> Size:
        """A size whose slots share a pool of `tokens`.

        Above the usual size, slots are added, and the context grows up to a quarter of the pool.
        """
        options, pool = self.options, self.options.kv_tokens or tokens
        extra = tokens - self._usual_tokens()
        slots = options.slots or _clamp(min(DEFAULT_SLOTS + extra // RUNG, pool // RUNG))
        at_once = min(slots, DEFAULT_SLOTS)
        grown = min(DEFAULT_CONTEXT + extra // at_once, pool // at_once)
        context = options.context or min(max(grown, DEFAULT_CONTEXT), self.trained, pool)
        return Size(slots, context, min(pool, slots * context))

    def _split_size(self, tokens: int) -> Size:
        """A size whose slots each have their own cache, of `tokens` in all.

        Above the usual size, slots are added. If --slots fixes their number, the context grows.
        """
        options = self.options
        slots = options.slots or _clamp(tokens // self._usual_context())
        longest = self.trained if options.slots else self._usual_context()
        context = options.context or min(tokens // slots, longest)
        return Size(slots, context, slots * context)


def choose(
    ladder: Ladder, measure: Callable[[Size], Footprints], free: Mapping[str, int], advice: str = ""
) -> Size:
    """Return the largest size that fits, or raise a `SetupError` that says what to lower.

    `free` is the free bytes of each device in use. `advice` ends the error message, with the
    backend's own ways to save memory.
    """
    usual = ladder.usual()
    rungs = ladder.rungs() if free.keys() - {HOST} else [usual]
    if ladder.options.share_gpu:
        rungs = [size for size in rungs if not size.exceeds(usual)] or [usual]

    def shortage(size: Size) -> str:
        is_extra = size != rungs[0] and size.exceeds(usual)
        return _shortage(measure(size), free, is_extra=is_extra)

    if fitting := bisect_left(rungs, True, key=lambda size: bool(shortage(size))):
        return rungs[fitting - 1]
    least, options = rungs[0], ladder.options
    if _shortage(_weights_alone(measure(least)), free, is_extra=False):
        remedy = "The weights alone are too large, so choose a smaller --model or quantization."
    else:
        is_pool = options.kv_tokens or (ladder.pooled and least.kv_tokens > least.context)
        flags = ", ".join(["--kv-tokens"] * bool(is_pool) + ["--slots"] * (least.slots > 1))
        remedy = f"Lower {flags} or --context." if flags else "Lower --context."
    raise SetupError(f"There is no room for {least}. {shortage(least)} {remedy} {advice}".strip())


def for_draft(options: BackendOptions, size: Size) -> BackendOptions:
    """The options of the draft model, which holds the same tokens as a model of this size."""
    return replace(
        options,
        slots=size.slots,
        context=size.context,
        kv_tokens=None if options.kv_layout == "split" else size.kv_tokens,
        draft_model=None,
        mtp=False,
        cpu_moe=False,
        text_only=True,
    )


def together(*parts: Footprints) -> dict[str, Footprint]:
    total: dict[str, Footprint] = {}
    for part in parts:
        for device, footprint in part.items():
            total[device] = total.get(device, Footprint()) + footprint
    return total


def summary(footprints: Footprints) -> tuple[str, ...]:
    """A line for each device."""
    return tuple(f"{device}: {footprints[device]}" for device in sorted(footprints))


def _shortage(footprints: Footprints, free: Mapping[str, int], *, is_extra: bool) -> str:
    """A sentence about the first device that is too small, or "" if all have room."""
    for device, room in free.items():
        taken = footprints.get(device, Footprint())
        needed = taken.kv_cache + taken.compute
        if device == HOST:  # Weights don't count, since they are paged in from their file.
            if needed > (room * HOST_SHARE if is_extra else room):
                return f"The machine has {amount(room)}, and would need: {taken}."
        elif needed + taken.weights + (spare := AMPLE_SPARE if is_extra else LEAST_SPARE) > room:
            needs = f"{taken}, and {amount(spare)} to spare"
            return f"{device} has {amount(room)} free, and would need: {needs}."
    return ""


def _weights_alone(footprints: Footprints) -> Footprints:
    return {device: Footprint(footprint.weights) for device, footprint in footprints.items()}


def _clamp(slots: int) -> int:
    return min(max(slots, DEFAULT_SLOTS), MOST_SLOTS)
