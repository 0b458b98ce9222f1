"""The contract between the engine and a model runtime."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gramway.engine.logits import Row
from gramway.engine.vision import Media, Vision
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import SetupError
from gramway.protocol import SamplingDefaults

SavedState = bytes | bytearray

DEFAULT_SLOTS, DEFAULT_CONTEXT = 4, 8192
# A pass can't be interrupted, so its size bounds how long other streams and cancellations wait.
CPU_BATCH, GPU_BATCH = 64, 512


@dataclass(frozen=True)
class Chunk:
    """Tokens to append to a slot. They are all text, or all of one tile of an image."""

    slot: int
    start: int  # How many tokens the slot holds already.
    tokens: Sequence[int]
    rows: Sequence[int] = ()  # The indices of those whose logits are wanted, in order.
    media: Media | None = None  # If so, the tokens' values mean nothing, and no row is wanted.


@dataclass(frozen=True)
class BackendOptions:
    """The operator's flags. None leaves the choice to the backend."""

    slots: int | None = None
    context: int | None = None
    threads: int | None = None
    gpu_layers: int = -1
    mtp: bool = False  # Whether to load the model's next-token layers.
    draft_model: str | None = None  # It is loaded apart. The backend only leaves room for it.
    kv_tokens: int | None = None
    kv_type: str | None = None
    kv_layout: str | None = None
    cpu_moe: bool = False
    tensor_split: tuple[float, ...] | None = None
    share_gpu: bool = False  # Whether to keep to the sizes that a CPU would get.
    text_only: bool = False  # Whether to leave out the model's image encoder.
    chat_template: str | None = None  # The source of one that replaces the model's.

    def __post_init__(self) -> None:
        if self.kv_tokens and self.kv_tokens < (self.context or 0):
            raise SetupError(
                f"--kv-tokens {self.kv_tokens} can't hold one context of {self.context} tokens. "
                "Raise it, or lower --context."
            )
        if self.kv_tokens and self.kv_layout == "split":
            raise SetupError(
                "With --kv-layout split, each slot has its own KV cache, so there is no pool to "
                "share. Remove --kv-tokens, or use --kv-layout unified."
            )

    def check_for_decisions(self) -> None:
        """Refuse what a model with a joint head has no use for."""
        reason = "doesn't apply to a decision model, which keeps no KV cache."
        self.refuse("kv_tokens", "kv_type", "kv_layout", reason=reason)
        self.refuse("chat_template", reason="doesn't apply to a decision model, which can't chat.")

    def refuse(self, *names: str, reason: str) -> None:
        """Fail if one of these options is given. `reason` follows the flag's name."""
        for name in names:
            if getattr(self, name):
                raise SetupError(f"--{name.replace('_', '-')} {reason}")


@dataclass(frozen=True)
class Capabilities:
    slots: int
    context: int  # The most tokens in one slot.
    kv_tokens: int  # Tokens in all slots together, which is at least `context`.
    batch: int  # The most tokens in one pass, beside a tile that must be fed whole.
    truncates: bool  # Whether a slot can be cut back to any length, as a rule.
    cuts_restored: bool  # Whether that still holds of a state that was saved and restored.
    rollback: int = 0  # If it doesn't: the longest chunk that can be cut into before the next pass.

    @property
    def drafting(self) -> int:
        """The longest chunk that may hold a draft."""
        return self.batch if self.truncates else self.rollback


@dataclass(frozen=True)
class Description:
    backend: str
    weights: str  # A hash of their content, which callers may pin.
    summary: str  # These three are what the operator is told.
    device: str
    warnings: tuple[str, ...] = ()
    runtime: str = ""  # Its version and its settings, on which a saved state's format depends.
    # For decisions, from the model's metadata: by group, as in "choice.3_5", or by type.
    temperatures: Mapping[str, float] = field(default_factory=dict)
    kv_cache: str = ""  # Its type and layout. These two are for the operator as well.
    memory: tuple[str, ...] = ()  # For each device, what each part takes.
    sampling: SamplingDefaults = field(default_factory=SamplingDefaults)  # Its makers'.


def do_nothing() -> None:
    """The default for `meanwhile`."""


class Drafter(Protocol):
    """Something cheaper than the model that guesses what it will write."""

    def predict(self, runs: Mapping[int, Sequence[int]]) -> dict[int, Row]:
        """By slot, the logits of the token after each run. One is left out while it catches up."""


class Backend(Protocol):
    """A model with numbered slots, each holding the state of one run of tokens.

    Only the engine's thread calls its methods. Every length counts tokens. Where an image gives
    tokens other positions than their indices, the backend keeps track of that, in saved states too.
    """

    vocabulary: Vocabulary
    chat_template: str  # Empty for a base model.
    capabilities: Capabilities
    description: Description
    drafter: Drafter | None  # The model's own next-token layers.
    vision: Vision | None  # None if it reads only text.

    def forward(
        self, chunks: Sequence[Chunk], meanwhile: Callable[[], None] = do_nothing
    ) -> list[list[Row]]:
        """Run one pass. Returns each chunk's wanted rows, which are good until the next pass.

        It calls `meanwhile` just before it blocks on the computation. That starts the engine's
        other work, which would delay the pass if it began while the pass still needed Python.
        """

    def truncate(self, slot: int, length: int) -> int:
        """Keep at most `length` tokens, and return how many were kept. Zero releases the slot.

        A cut inside a tile may go back to the tile's start.
        """

    def fork(self, source: int, target: int) -> None:
        """Make the empty slot `target` hold what `source` holds."""

    def saved_size(self, slot: int) -> int:
        """About how many bytes `save` would return. It copies nothing."""

    def save(self, slot: int) -> SavedState:
        """A copy of a slot's state, which is good for the same weights on the same backend."""

    def restore(self, slot: int, state: SavedState) -> None:
        """Make an empty slot hold what was saved."""
