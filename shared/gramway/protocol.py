"""Every message that crosses Redis: jobs, their events, and each worker's description.

A gateway sends a job, and the worker answers with events. Which ones depends on the job:

- `Generate`, `Complete`: `Accepted`, `Started`, any number of `Step`s, `Finished`.
- `Decide`, `Embed`: `Accepted`, `Started`, then `Decided` or `Embedded`.
- `Check`, `Count`, `Tokenize`, `Describe`: only the result, since the model need not run.

`Failed` can end a job at any point, and is the only event of a job that is refused. When another
worker takes a job over, it publishes `Started` again and continues after the last step.

Class and field names are part of the encoding, so renaming one needs a new `VERSION`.
"""

from typing import Annotated, Any, Literal, TypeVar

import msgspec

from gramway.errors import Code, GramwayError

# Raise it when sampling changes too, since one worker may continue from another's tokens.
VERSION = 4

T = TypeVar("T")


class Message(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    pass


# Constraints


class JsonSchema(Message, frozen=True):
    source: bytes  # As the caller wrote it, so that no number or key order is lost.
    strict: bool = False
    extra_properties: bool = False
    # The description that the request gives next to the schema, not inside it.
    description: str = ""


class Gbnf(Message, frozen=True):
    source: str


class Regex(Message, frozen=True):
    pattern: str


class Choice(Message, frozen=True):
    options: tuple[str, ...]


class Lark(Message, frozen=True):
    source: str


Constraint = JsonSchema | Gbnf | Regex | Choice | Lark


# Jobs


Json = bytes  # A caller's JSON value, as text: MessagePack has no room for large integers.


class Call(Message, frozen=True):
    """A tool call that the assistant made earlier in the conversation."""

    id: str
    name: str
    arguments: Json


class Image(Message, frozen=True):
    """A picture that the gateway has checked. It is upright, and has no transparency."""

    data: bytes  # A PNG, JPEG or WebP file.
    width: int
    height: int
    low_detail: bool = False  # If so, it is at most 512 pixels on a side.
    place: str = ""  # Where the image is in the request, so that an error message can name it.


class Turn(Message, frozen=True):
    """One message of a conversation."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str | tuple[str | Image, ...]  # Parts are joined with no separator.
    name: str | None = None
    thinking: str = ""  # Only an assistant's turn has thinking and calls.
    calls: tuple[Call, ...] = ()
    answers: str | None = None  # In a tool's turn, the id of the call that this is the result of.

    @property
    def parts(self) -> tuple[str | Image, ...]:
        return (self.content,) if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]


ANY_TEXT = Regex(r"[\s\S]*")
# A custom tool takes free text. The model sees it as a function with one parameter of this name.
CUSTOM_PARAMETER = "input"


class Tool(Message, frozen=True):
    name: str
    description: str
    # The schema of a function's arguments, or the format of a custom tool's text.
    input: JsonSchema | Regex | Lark
    allowed: bool = True  # If False, the tool is in the prompt but the model can't call it.


class Tools(Message, frozen=True):
    offered: tuple[Tool, ...]
    required: bool = False
    parallel: bool = True


class Sampling(Message, frozen=True):
    seed: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: dict[int, float] = {}


Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Speculation = Literal["auto", "jump", "off", "lookup", "recall", "draft", "mtp"]
# The values of `Speculation` that name one source of guesses. See `engine.speculation`.
PROPOSERS = ("lookup", "recall", "draft", "mtp")


Prompt = str | tuple[int, ...]  # A text that no chat template touches, or token ids.


class Generate(Message, frozen=True):
    """Ask for `n` replies to a conversation, or `n` continuations of a raw prompt."""

    turns: tuple[Turn, ...]
    sampling: Sampling
    constraint: Constraint | None = None
    tools: Tools | None = None
    # Whether the last turn is an assistant's unfinished answer, for the model to continue. Steps
    # hold only the new text.
    continues: bool = False
    # A raw prompt, used instead of `turns` and with no chat template. The caller writes all of it,
    # so a marker such as <|im_start|> in the text becomes the real token.
    prompt: str | tuple[int, ...] | None = None
    # How much to think. The worker translates it into the chat template's own variables.
    effort: Effort | None = None
    thinking_budget: int | None = None
    schema_in_prompt: bool | None = None  # None leaves it to the worker.
    template_arguments: dict[str, Any] = {}
    n: int = 1
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    top_logprobs: int | None = None  # None for no log-probabilities at all.
    confidence: bool = False
    speculation: Speculation = "auto"
    # If False, steps are only needed for failover, so far fewer are published.
    streamed: bool = True
    # The smallest context among the workers that may take the job, so that any of them can finish
    # it.
    context: int | None = None
    owner: str = ""  # Identifies the API key. Only jobs with the same owner share cached state.

    @property
    def given(self) -> str:
        """The start of the answer that the caller wrote, or "" if there is none."""
        return self.turns[-1].text if self.continues else ""


class Complete(Generate, frozen=True):
    """Run the same `Generate` on each of several prompts. Here `max_tokens` may be 0.

    Choices are numbered across prompts: choice `i` of prompt `p` has the number `p * n + i`.
    """

    prompts: tuple[Prompt, ...] = ()
    echo: bool = False  # Whether each prompt is sent back, as the first of its steps.


class Embed(Message, frozen=True):
    """Ask for one vector for each input."""

    inputs: tuple[Prompt, ...]
    dimensions: int | None = None  # Each vector is cut to this length.
    truncate: bool = False  # Whether an input that is too long is cut, rather than refused.
    context: int | None = None


class Tokenize(Message, frozen=True):
    """Ask for the tokens of a text, or of a job's whole prompt."""

    source: Prompt | Generate  # Token ids are validated and returned as they are.
    add_special: bool = False  # Whether a text gets the tokens that the model expects around it.
    # Whether a marker such as <|im_start|> in the text becomes its token, or stays plain text.
    markers: bool = True
    with_pieces: bool = False


class Describe(Message, frozen=True):
    """Asks about the model's tokenizer."""


class Check(Message, frozen=True):
    """Ask whether a constraint compiles, and whether each sample text fits it."""

    constraint: Constraint
    samples: tuple[str, ...]


class Count(Message, frozen=True):
    """Ask how many tokens a job's prompt has."""

    job: Generate


# A "noul" is a yes-or-no question, a "choice" picks one option, and a "score" picks a level.
QuestionType = Literal["noul", "choice", "score"]


class Option(Message, frozen=True):
    # "true" or "false" for a yes-or-no question, and the level's number for a score.
    key: str | bool
    description: Json = b"null"


class Question(Message, frozen=True, tag=False):  # msgspec's tag would clash with `type`.
    id: str
    type: QuestionType
    instructions: Json
    options: tuple[Option, ...]  # In canonical order.


class Calibrated(Message, frozen=True):
    """The calibration for one question: how to ask it, and how to scale its scores."""

    temperature: float
    # Whether the options were listed in the prompt when the temperature and bias were fitted.
    list_options: bool
    bias: tuple[float, ...] = ()  # By option, or empty.


class Decide(Message, frozen=True):
    """Ask for the score of every option of some questions about one text or value, the `state`."""

    state: Json
    questions: tuple[Question, ...]
    temperature: float | None = None  # For this and `list_options`, None lets the worker choose.
    list_options: bool | None = None
    prompt_format_version: int | None = None
    # One for each question. None means that the worker's own calibration is used.
    calibration: tuple[Calibrated | None, ...] | None = None
    context: int | None = None
    owner: str = ""
    images: tuple[Image, ...] = ()  # They are shown before the state.


Job = Generate | Complete | Check | Count | Decide | Embed | Tokenize | Describe


# Events


class Compilation(Message, frozen=True):
    """How long a job's constraint and tools took to compile, and whether they were cached."""

    seconds: float
    cached: bool


class Accepted(Message, frozen=True):
    """The job passed preflight: its prompt fits the context, and its constraint compiled."""

    # Pointers to the schema's keywords that masks can't enforce, so the finished answer is checked.
    checked_at_end: tuple[str, ...] = ()
    compilation: Compilation | None = None
    unknown: tuple[str, ...] = ()  # Pointers to unknown keywords, which were ignored.
    # Pointers to the parts of tools' schemas that could not be read, and so are not enforced.
    loosened: tuple[str, ...] = ()
    # Pointers to the schema's descriptions that are not in the prompt, so the model can't see them.
    unseen: tuple[str, ...] = ()
    prompt_tokens: int = 0


class Origin(Message, frozen=True):
    """The backend and the weights that compute an answer."""

    backend: str
    weights: str  # A hash of their content.


class Fingerprint(Message, frozen=True):
    """Hashes of what the workers that share a name must have in common."""

    vocabulary: str
    template: str


class Started(Message, frozen=True):
    """A worker with room has taken the job."""

    origin: Origin
    fingerprint: Fingerprint


class Logprob(Message, frozen=True):
    """A token's text and log-probability, with the likeliest tokens at its position in `top`."""

    piece: bytes
    logprob: float
    top: tuple["Logprob", ...] = ()
    forced: bool = False
    call: int | None = None  # The number of the call that the token belongs to, or follows.


class Odds(Message, frozen=True, array_like=True, tag=False):
    """How sure the model was of a token that it chose under a mask."""

    share: float  # The token's probability after masking.
    # The probability that the model gave all the allowed tokens together, before masking.
    allowed: float
    # The likeliest other allowed tokens, each as its id and its probability after masking.
    rivals: tuple[tuple[int, float], ...]


class Confidence(Message, frozen=True):
    """The confidence of each value in the answer or in one tool call, by JSON pointer.

    It is published no later than the start of the next call.
    """

    call: int | None  # The call's number, or None for the answer.
    values: dict[str, float]
    alternatives: dict[str, dict[str, float]]


class Delta(Message, frozen=True, array_like=True, tag=False):
    """A new piece of a reply's text.

    A "call" delta begins a tool call, and its text is the tool's name. The arguments follow as
    "input" deltas.
    """

    kind: Literal["thinking", "answer", "call", "input"]
    text: str


class Step(Message, frozen=True):
    """The tokens that one choice gained since its last step, and the text that can now be sent."""

    choice: int
    tokens: tuple[int, ...]
    forced: tuple[bool, ...]  # For each token, whether it was forced and not sampled.
    deltas: tuple[Delta, ...]
    logprobs: tuple[Logprob, ...] = ()
    # One for each token, so that a worker that takes over can still compute the confidence.
    odds: tuple[Odds | None, ...] = ()
    confidence: tuple[Confidence, ...] = ()
    # The log-probabilities of text that is held back because it may be the start of a stop string.
    # Only a worker that takes the job over reads them.
    withheld: tuple[Logprob, ...] = ()
    # Seconds since `Started`. Set only on a worker's first step that has a sampled token.
    prefill: float | None = None
    # Whether this step holds the prompt, which then applies to all of that prompt's choices. Ignore
    # the first token's log-probability: nothing came before it to predict it from.
    echo: bool = False


FinishReason = Literal["stop", "tool_calls", "length"]


class Usage(Message, frozen=True):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int = 0
    forced_tokens: int = 0
    thinking_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0


class Finished(Message, frozen=True):
    reasons: tuple[FinishReason, ...]  # By choice.
    usage: Usage
    stops: tuple[str | None, ...] = ()  # By choice, the stop string that ended it.


class Checked(Message, frozen=True):
    # For each sample, the offset of the character where it stops fitting, or None if it fits.
    stopped_at: tuple[int | None, ...]
    checked_at_end: tuple[str, ...]
    unknown: tuple[str, ...]
    grammar: str


class Counted(Message, frozen=True):
    tokens: int


class Tokenized(Message, frozen=True):
    tokens: tuple[int, ...]
    pieces: tuple[bytes, ...] = ()


class Described(Message, frozen=True):
    """The tokenizer's special tokens and the chat template. Each is "" if the model has none."""

    bos: str
    eos: str
    chat_template: str


class Embedded(Message, frozen=True):
    vectors: tuple[bytes, ...]  # By input, as little-endian 32-bit floats.
    usage: Usage


TemperatureSource = Literal["request", "calibration", "model", "default"]


class Scored(Message, frozen=True):
    """One question's raw scores, and the temperature and bias that turn them into probabilities."""

    scores: tuple[float, ...]  # By option, before the temperature.
    temperature: float
    source: TemperatureSource
    listed: bool  # Whether the prompt listed the options.
    bias: tuple[float, ...] = ()  # By option, added after the temperature. It may be empty.


class Decided(Message, frozen=True):
    questions: tuple[Scored, ...]
    prompt_format_version: int
    usage: Usage


class Failed(Message, frozen=True):
    code: Code
    message: str
    param: str | None = None

    @staticmethod
    def of(error: GramwayError) -> "Failed":
        return Failed(error.code, error.message, error.param)

    def error(self) -> GramwayError:
        return GramwayError(self.code, self.message, self.param)


Immediate = Checked | Counted | Tokenized | Described  # The results of jobs that need no slot.
Event = Accepted | Started | Step | Finished | Decided | Embedded | Immediate | Failed


# The registry


class Load(Message, frozen=True):
    slots: int = 0  # The slots that are in use.
    tokens: int = 0  # The tokens that those slots hold.
    # The fastest rate at which a prompt has been read so far, or 0 before the first.
    seconds_per_token: float = 0


class SamplingDefaults(Message, frozen=True):
    """The sampling values that are used when a request leaves them out."""

    # The bounds are the same as for a request's own values.
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] = 1.0
    top_k: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = 0
    top_p: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    min_p: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    repetition_penalty: Annotated[float, msgspec.Meta(ge=0.01, le=100)] = 1.0


# "native" is the model's own syntax for tool calls. "generic" is Gramway's, for a model whose chat
# template has none.
ToolSyntax = Literal["native", "generic"]
# What a model can be asked for. Chat includes checking a constraint and counting a prompt.
Kind = Literal["chat", "decisions", "completions", "embeddings"]


# How tokens become one vector: their mean, the first token's, or the last token's.
Pooling = Literal["mean", "cls", "last"]


class VectorShape(Message, frozen=True):
    """The vectors that an embedding model returns."""

    dimensions: int
    pooling: Pooling
    normalized: bool

    def __str__(self) -> str:
        normalized = "normalized" if self.normalized else "not normalized"
        return f"{self.dimensions} dimensions, {self.pooling} pooling, {normalized}"


class WorkerInfo(Message, frozen=True):
    """What a worker tells gateways about itself, in each heartbeat."""

    id: str
    model: str
    origin: Origin
    fingerprint: Fingerprint
    device: str
    description: str
    context: int
    slots: int
    started: int
    kinds: tuple[Kind, ...]  # The kinds of job that it takes.
    proposers: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    tool_syntax: ToolSyntax | None = None  # None if it doesn't chat.
    jobs: int = 0  # How many it is running.
    load: Load = Load()
    sampling: SamplingDefaults = SamplingDefaults()
    # The values that the model's authors recommend, whether or not the worker uses them.
    makers_sampling: SamplingDefaults = SamplingDefaults()
    # The size in tokens of the KV cache that its slots share, or 0 if each slot can hold a whole
    # context.
    kv_pool: int = 0
    kv_cache: str = ""  # The KV cache's data type and layout, in words.
    memory: tuple[str, ...] = ()  # For each device, a line that says what takes up its memory.
    # Whether it accepts images. Workers that serve the same name may differ in this.
    sees: bool = False
    vectors: VectorShape | None = None

    @property
    def kv_limit(self) -> int:
        """The most tokens in all slots together."""
        return self.kv_pool or self.slots * self.context

    @property
    def pins(self) -> tuple[str, ...]:
        """Every pin that this worker satisfies.

        It takes a job only if the job's pin is one of them.
        """
        origins = "", self.origin.backend, self.origin.weights
        pins = [pin(origin, each) for origin in origins for each in ("", *self.proposers)]
        return (*pins, *(map(with_images, pins) if self.sees else ()))


def pin(origin: str, proposer: str) -> str:
    """Make a job's pin, the string that says which workers may run it.

    `origin` is a backend's name or a hash of weights, and `proposer` is one of `PROPOSERS`. Either
    may be "" for any. So "" fits every worker, and "mlx+draft" needs MLX with a draft model.
    """
    return f"{origin}+{proposer}" if proposer else origin


def with_images(pin: str) -> str:
    """Add to a pin that the worker must accept images."""
    return f"{pin}+images"


def encode(message: Message) -> bytes:
    return bytes([VERSION]) + msgspec.msgpack.encode(message)


def has_our_version(data: bytes) -> bool:
    return data[0] == VERSION


def decode(data: bytes, decoder: "msgspec.msgpack.Decoder[T]") -> T:
    if not has_our_version(data):
        message = f"A message has protocol version {data[0]}, and this release speaks {VERSION}."
        raise GramwayError(Code.INTERNAL_ERROR, f"{message} Run one release on every machine.")
    return decoder.decode(memoryview(data)[1:])


JOBS: "msgspec.msgpack.Decoder[Job]" = msgspec.msgpack.Decoder(Job)
EVENTS: "msgspec.msgpack.Decoder[Event]" = msgspec.msgpack.Decoder(Event)
WORKERS = msgspec.msgpack.Decoder(WorkerInfo)
