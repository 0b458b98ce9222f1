"""Every message that crosses Redis.

A job's events are `Accepted`, `Started`, any number of `Step`s, and one terminal event: `Finished`
or `Failed`. Decisions and embeddings have no steps, and end in `Decided` and `Embedded`. A job that
is refused has only `Failed`. One that needs no pass of the model has only its result, such as
`Checked` or `Counted`. When another worker takes a job over, it repeats `Started`,
and goes on from the steps before.
"""

from typing import Annotated, Any, Literal, TypeVar

import msgspec

from gramway.errors import Code, GramwayError

VERSION = 4  # It also stands for the sampler, since one worker may go on from another's tokens.

T = TypeVar("T")


class Message(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    pass


# Constraints


class JsonSchema(Message, frozen=True):
    source: bytes  # As the caller wrote it, so that no number or key order is lost.
    strict: bool = False
    extra_properties: bool = False
    description: str = ""  # The one that a request gives beside the schema.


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
    id: str
    name: str
    arguments: Json


class Image(Message, frozen=True):
    """A picture that the gateway has checked. It is upright, and has no transparency."""

    data: bytes  # A PNG, JPEG or WebP file.
    width: int
    height: int
    low_detail: bool = False  # If so, it is at most 512 pixels on a side.
    place: str = ""  # Where the request has it, for a refusal to name.


class Turn(Message, frozen=True):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | tuple[str | Image, ...]  # Parts are shown with nothing between them.
    name: str | None = None
    thinking: str = ""  # These two are an assistant's.
    calls: tuple[Call, ...] = ()
    answers: str | None = None  # The id of the call whose result a tool's turn is.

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
CUSTOM_PARAMETER = "input"  # To the model, a custom tool is a function of this one string.


class Tool(Message, frozen=True):
    name: str
    description: str
    input: JsonSchema | Regex | Lark  # A function's arguments, or else a custom tool's text.
    allowed: bool = True  # If not, the model is shown it and can't call it.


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
PROPOSERS = ("lookup", "recall", "draft", "mtp")


Prompt = str | tuple[int, ...]  # A text that no chat template touches, or token ids.


class Generate(Message, frozen=True):
    turns: tuple[Turn, ...]
    sampling: Sampling
    constraint: Constraint | None = None
    tools: Tools | None = None
    # Whether the last turn, an assistant's, is the start of the answer. Steps hold only the rest.
    continues: bool = False
    # In place of turns: a text or tokens to go on from, with no chat template. The caller writes
    # the whole of such a prompt, so a marker in its text is that marker's token.
    prompt: str | tuple[int, ...] | None = None
    effort: Effort | None = None  # Each template has its own variables for it.
    thinking_budget: int | None = None
    schema_in_prompt: bool | None = None  # None leaves it to the worker.
    template_arguments: dict[str, Any] = {}
    n: int = 1
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    top_logprobs: int | None = None  # None for no log-probabilities at all.
    confidence: bool = False
    speculation: Speculation = "auto"
    streamed: bool = True  # If not, nobody reads its steps before the end, so they are far fewer.
    context: int | None = None  # The smallest among the workers that may take the job.
    owner: str = ""  # Stands for the API key. Jobs share cached state only with their owner's.

    @property
    def given(self) -> str:
        """The start of the answer, as far as the caller wrote it."""
        return self.turns[-1].text if self.continues else ""


class Complete(Generate, frozen=True):
    """The same `Generate` for each of several prompts. Choice `i` of prompt `p` is `p * n + i`.

    Its `max_tokens` may be 0.
    """

    prompts: tuple[Prompt, ...] = ()
    echo: bool = False  # Whether each prompt's steps begin with one that holds the prompt.


class Embed(Message, frozen=True):
    inputs: tuple[Prompt, ...]
    dimensions: int | None = None  # How many to keep of each vector's numbers.
    truncate: bool = False  # Whether an input that is too long is cut, rather than refused.
    context: int | None = None


class Tokenize(Message, frozen=True):
    source: Prompt | Generate  # Ids are only checked and spelled.
    add_special: bool = False  # Whether a text gets the tokens that the model expects around it.
    markers: bool = True  # Whether a marker in a text is that marker's token.
    with_pieces: bool = False


class Describe(Message, frozen=True):
    """Asks about the model's tokenizer."""


class Check(Message, frozen=True):
    constraint: Constraint
    samples: tuple[str, ...]


class Count(Message, frozen=True):
    job: Generate


QuestionType = Literal["noul", "choice", "score"]


class Option(Message, frozen=True):
    key: str | bool  # For a noul "true" or "false", and for a score the level's number.
    description: Json = b"null"


class Question(Message, frozen=True, tag=False):  # The tag would be named `type` too.
    id: str
    type: QuestionType
    instructions: Json
    options: tuple[Option, ...]  # In canonical order.


class Calibrated(Message, frozen=True):
    """What a calibration says of one question."""

    temperature: float
    list_options: bool  # The way of asking for which the rest holds.
    bias: tuple[float, ...] = ()  # By option, or empty.


class Decide(Message, frozen=True):
    state: Json
    questions: tuple[Question, ...]
    temperature: float | None = None  # None leaves these two to the worker.
    list_options: bool | None = None
    prompt_format_version: int | None = None
    calibration: tuple[Calibrated | None, ...] | None = None  # By question. None for the worker's.
    context: int | None = None
    owner: str = ""
    images: tuple[Image, ...] = ()  # They are shown before the state.


Job = Generate | Complete | Check | Count | Decide | Embed | Tokenize | Describe


# Events


class Compilation(Message, frozen=True):
    """Of a job's constraint and tools."""

    seconds: float
    cached: bool


class Accepted(Message, frozen=True):
    """The job passed preflight, so nothing in it will be refused."""

    checked_at_end: tuple[str, ...] = ()
    compilation: Compilation | None = None
    unknown: tuple[str, ...] = ()  # Pointers to the keywords that were ignored,
    loosened: tuple[str, ...] = ()  # and to the parts of tools' schemas that could not be read.
    unseen: tuple[str, ...] = ()  # Pointers to the schema's descriptions that the prompt lacks.
    prompt_tokens: int = 0


class Origin(Message, frozen=True):
    """What computes an answer."""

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
    piece: bytes
    logprob: float
    top: tuple["Logprob", ...] = ()
    forced: bool = False
    call: int | None = None  # The number of the call that the token belongs to, or follows.


class Odds(Message, frozen=True, array_like=True, tag=False):
    """How sure the model was of a token that it chose under a mask."""

    share: float  # The token's probability, among the allowed tokens.
    allowed: float  # The probability of all the allowed tokens, among all tokens.
    rivals: tuple[tuple[int, float], ...]  # The likeliest other tokens, with their shares.


class Confidence(Message, frozen=True):
    """Of the answer or of one call, by JSON pointer. It comes no later than the next call."""

    call: int | None
    values: dict[str, float]
    alternatives: dict[str, dict[str, float]]


class Delta(Message, frozen=True, array_like=True, tag=False):
    """More of a reply. A `call` begins one and holds the tool's name; its `input` follows."""

    kind: Literal["thinking", "answer", "call", "input"]
    text: str


class Step(Message, frozen=True):
    """The tokens that one choice gained at once, and what they release."""

    choice: int
    tokens: tuple[int, ...]
    forced: tuple[bool, ...]
    deltas: tuple[Delta, ...]
    logprobs: tuple[Logprob, ...] = ()
    odds: tuple[Odds | None, ...] = ()  # By token, so that another worker can finish a confidence.
    confidence: tuple[Confidence, ...] = ()
    withheld: tuple[Logprob, ...] = ()  # For the next worker: those of text that is held back.
    prefill: float | None = None  # On a worker's first with a chosen token: seconds since Started.
    # If so, it holds the prompt, for all of that prompt's choices. Nothing comes before the
    # prompt's first token, so that token's log-probability means nothing.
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
    stopped_at: tuple[int | None, ...]  # By sample; None where it is accepted.
    checked_at_end: tuple[str, ...]
    unknown: tuple[str, ...]
    grammar: str


class Counted(Message, frozen=True):
    tokens: int


class Tokenized(Message, frozen=True):
    tokens: tuple[int, ...]
    pieces: tuple[bytes, ...] = ()


class Described(Message, frozen=True):
    """Each is empty if the model has none."""

    bos: str
    eos: str
    chat_template: str


class Embedded(Message, frozen=True):
    vectors: tuple[bytes, ...]  # By input, as little-endian 32-bit floats.
    usage: Usage


TemperatureSource = Literal["request", "calibration", "model", "default"]


class Scored(Message, frozen=True):
    scores: tuple[float, ...]  # By option, before the temperature.
    temperature: float
    source: TemperatureSource
    listed: bool  # Whether the model was shown the options together.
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


Immediate = Checked | Counted | Tokenized | Described  # Preflight is all that their jobs need.
Event = Accepted | Started | Step | Finished | Decided | Embedded | Immediate | Failed


# The registry


class Load(Message, frozen=True):
    slots: int = 0  # Those in use, and the tokens that they hold.
    tokens: int = 0
    seconds_per_token: float = 0  # To read a prompt, at the best rate so far. Zero until known.


class SamplingDefaults(Message, frozen=True):
    """For the fields that a request leaves out. The bounds are those of a request."""

    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] = 1.0
    top_k: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = 0
    top_p: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    min_p: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    repetition_penalty: Annotated[float, msgspec.Meta(ge=0.01, le=100)] = 1.0


# How a model is asked to call tools: as its template does, or else in a syntax of ours.
ToolSyntax = Literal["native", "generic"]
# What a model can be asked for. Chat includes checking a constraint and counting a prompt.
Kind = Literal["chat", "decisions", "completions", "embeddings"]


Pooling = Literal["mean", "cls", "last"]  # Of all tokens, or the first token's, or the last's.


class VectorShape(Message, frozen=True):
    """What an embedding model gives."""

    dimensions: int
    pooling: Pooling
    normalized: bool

    def __str__(self) -> str:
        normalized = "normalized" if self.normalized else "not normalized"
        return f"{self.dimensions} dimensions, {self.pooling} pooling, {normalized}"


class WorkerInfo(Message, frozen=True):
    id: str
    model: str
    origin: Origin
    fingerprint: Fingerprint
    device: str
    description: str
    context: int
    slots: int
    started: int
    kinds: tuple[Kind, ...]  # Of the jobs that it takes.
    proposers: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    tool_syntax: ToolSyntax | None = None  # None if it doesn't chat.
    jobs: int = 0  # How many it is running.
    load: Load = Load()
    sampling: SamplingDefaults = SamplingDefaults()
    makers_sampling: SamplingDefaults = SamplingDefaults()  # Whether or not it uses them.
    kv_pool: int = 0  # The tokens that its slots share. Zero if each has room for its context.
    kv_cache: str = ""  # Its type and layout.
    memory: tuple[str, ...] = ()  # For each device, what each part takes.
    sees: bool = False  # Whether a job may have images. Workers of one name may differ in this.
    vectors: VectorShape | None = None

    @property
    def kv_limit(self) -> int:
        """The most tokens in all slots together."""
        return self.kv_pool or self.slots * self.context

    @property
    def pins(self) -> tuple[str, ...]:
        """Those of the jobs that may run here."""
        origins = "", self.origin.backend, self.origin.weights
        pins = [pin(origin, each) for origin in origins for each in ("", *self.proposers)]
        return (*pins, *(map(with_images, pins) if self.sees else ()))


def pin(origin: str, proposer: str) -> str:
    """What a job asks of its worker: perhaps a backend or a hash of weights, and a proposer."""
    return f"{origin}+{proposer}" if proposer else origin


def with_images(pin: str) -> str:
    """The same pin, for a job that also needs a worker that can see."""
    return f"{pin}+images"


def encode(message: Message) -> bytes:
    return bytes([VERSION]) + msgspec.msgpack.encode(message)


def speaks(data: bytes) -> bool:
    return data[0] == VERSION


def decode(data: bytes, decoder: "msgspec.msgpack.Decoder[T]") -> T:
    if not speaks(data):
        message = f"A message has protocol version {data[0]}, and this release speaks {VERSION}."
        raise GramwayError(Code.INTERNAL_ERROR, f"{message} Run one release on every machine.")
    return decoder.decode(memoryview(data)[1:])


JOBS: "msgspec.msgpack.Decoder[Job]" = msgspec.msgpack.Decoder(Job)
EVENTS: "msgspec.msgpack.Decoder[Event]" = msgspec.msgpack.Decoder(Event)
WORKERS = msgspec.msgpack.Decoder(WorkerInfo)
