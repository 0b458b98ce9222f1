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
    """Tokens to append to a slot in one pass. Either all are text, or all are of one image tile."""

    slot: int
    start: int  # How many tokens the slot holds already.
    tokens: Sequence[int]
    rows: Sequence[int] = ()  # The indices in `tokens` of those whose logits are wanted, in order.
    # For a tile, its embeddings. Then only the number of `tokens` matters, and `rows` is empty.
    media: Media | None = None


@dataclass(frozen=True)
class BackendOptions:
    """The operator's flags. None leaves the choice to the backend."""

    slots: int | None = None
    context: int | None = None
    threads: int | None = None
    gpu_layers: int = -1
    mtp: bool = False  # Whether to load the model's multi-token prediction (MTP) layers.
    # The backend doesn't load the draft model here. It only leaves memory free for it.
    draft_model: str | None = None
    kv_tokens: int | None = None
    kv_type: str | None = None
    kv_layout: str | None = None
    cpu_moe: bool = False
    tensor_split: tuple[float, ...] | None = None
    # Whether to use the CPU's modest default sizes, rather than fill the GPU's memory.
    share_gpu: bool = False
    text_only: bool = False  # Whether to leave out the model's image encoder.
    chat_template: str | None = None  # Jinja source that replaces the model's own template.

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
        """Refuse the flags that don't apply to a decision model (see `decisions.joint`)."""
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
    batch: int  # The most tokens in one pass. An image tile that must be fed whole may exceed it.
    # Whether a slot can normally be truncated to any length. A recurrent model's can't.
    truncates: bool
    # Whether a slot can also be truncated after its state was saved and restored.
    cuts_restored: bool
    # If `truncates` is False: the longest chunk that can be partly undone, just after its pass.
    rollback: int = 0

    @property
    def drafting(self) -> int:
        """The longest chunk that may include a draft.

        A wrong guess must be undone, hence the limit.
        """
        return self.batch if self.truncates else self.rollback


@dataclass(frozen=True)
class Description:
    backend: str
    weights: str  # A hash of their content, which callers may pin.
    summary: str  # `summary`, `device` and `warnings` are shown to the operator.
    device: str
    warnings: tuple[str, ...] = ()
    # The runtime's version and settings, which decide the format of a saved state.
    runtime: str = ""
    # Temperatures for decisions, from the model's metadata. A key is a question type, or a group
    # such as "choice.3_5" (see `calibration.group`).
    temperatures: Mapping[str, float] = field(default_factory=dict)
    kv_cache: str = ""  # The KV cache's data type and layout, for the operator.
    memory: tuple[str, ...] = ()  # For each device, a line that says what takes up its memory.
    # The values that the model's authors recommend.
    sampling: SamplingDefaults = field(default_factory=SamplingDefaults)


def do_nothing() -> None:
    """The default for `meanwhile`."""


class Drafter(Protocol):
    """Something cheaper than the model that guesses what it will write."""

    def predict(self, runs: Mapping[int, Sequence[int]]) -> dict[int, Row]:
        """Given each slot's tokens so far, return the logits of the next token, by slot.

        A slot is missing from the result while the drafter is still reading its earlier tokens.
        """


class Backend(Protocol):
    """A model with numbered slots. Each slot holds the KV cache of one sequence of tokens.

    Only the engine's thread calls its methods. Every length counts tokens. In some models an image
    makes later tokens' positions differ from their indices. The backend keeps track of that, in
    saved states too.
    """

    vocabulary: Vocabulary
    chat_template: str  # Empty for a base model.
    capabilities: Capabilities
    description: Description
    drafter: Drafter | None  # The model's own multi-token prediction layers, if they are loaded.
    vision: Vision | None  # None if it reads only text.

    def forward(
        self, chunks: Sequence[Chunk], meanwhile: Callable[[], None] = do_nothing
    ) -> list[list[Row]]:
        """Run one forward pass, and return the rows of logits that each chunk asked for.

        The rows are valid until the next pass.

        The backend calls `meanwhile` just before it blocks on the computation. That starts the
        engine's other work, which would compete for the GIL if it began while the pass still needed
        Python.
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
        """Copy a slot's state. Only the same backend with the same weights can restore it."""

    def restore(self, slot: int, state: SavedState) -> None:
        """Make an empty slot hold what was saved."""
