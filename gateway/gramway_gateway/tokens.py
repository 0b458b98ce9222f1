"""POST /tokenize and /detokenize, and GET /tokenizer_info.

llama-server and vLLM name these fields differently. Both names are read, and both are written.
"""

from typing import Annotated, Any

from litestar import Response, get, post
from litestar.params import FromQuery
from msgspec import Meta, Struct

from gramway import protocol
from gramway.errors import Code, GramwayError
from gramway.protocol import Describe, Described, Generate, Tokenize, Tokenized
from gramway_gateway import wire
from gramway_gateway.chat.request import ChatRequest
from gramway_gateway.completions.logprobs import token_text
from gramway_gateway.context import HttpRequest, exchange_for
from gramway_gateway.exchange import Exchange, first_event
from gramway_gateway.prompts import TokenId
from gramway_gateway.refusals import invalid
from gramway_gateway.routing import Routed

LONGEST = 1_000_000  # The limit on a text's characters, a list's ids, or a conversation's bytes.

Text = Annotated[str, Meta(max_length=LONGEST)]


class TokenizeRequest(Routed, kw_only=True):
    messages: Any = None  # If it is given, the body is parsed again as `TokenizeChat`.
    # llama-server's.
    content: Text | None = None
    add_special: bool | None = None
    parse_special: bool | None = None
    with_pieces: bool | None = None
    # vLLM's.
    prompt: Text | None = None
    add_special_tokens: bool | None = None
    return_token_strs: bool | None = None

    def job(self, source: str | Generate) -> Tokenize:
        """By default vLLM adds the special tokens, and llama-server doesn't."""
        choices = self.add_special, self.add_special_tokens, self.prompt is not None
        add_special = next(choice for choice in choices if choice is not None)
        with_pieces = bool(self.with_pieces or self.return_token_strs)
        return Tokenize(source, add_special, self.parse_special is not False, with_pieces)


class TokenizeChat(ChatRequest, kw_only=True):
    with_pieces: Any = None  # Declared so that x-gramway-ignored doesn't list them.
    return_token_strs: Any = None


class DetokenizeRequest(Routed, kw_only=True):
    tokens: Annotated[tuple[TokenId, ...], Meta(max_length=LONGEST)]


class TokenizerInfo(Struct):
    bos_token: str | None
    eos_token: str | None
    chat_template: str | None


@post("/tokenize", status_code=200, operation_class=wire.documenting(TokenizeRequest))
async def tokenize(request: HttpRequest) -> Response[dict[str, Any]]:
    """The token ids of a text, or of a conversation's prompt."""
    exchange, data = exchange_for(request), await wire.content(request)
    body, headers = wire.parse(data, TokenizeRequest)
    if [body.content, body.prompt, body.messages].count(None) != 2:
        raise GramwayError(Code.INVALID_REQUEST, "Give one of content, prompt and messages.")
    routed: Routed = body
    source: str | Generate = body.content or body.prompt or ""
    if body.messages is not None:
        chat, headers = wire.parse(data, TokenizeChat)
        routed, source = chat, await _conversation(exchange, chat)
    route = await exchange.route(routed)
    found = await first_event(await exchange.submit(routed, route, body.job(source)), None)
    assert isinstance(found, Tokenized)
    reply = {"tokens": found.tokens, "count": len(found.tokens), "max_model_len": route.context}
    if body.with_pieces:
        pairs = zip(found.tokens, found.pieces, strict=True)
        reply["tokens"] = [{"id": id, "piece": _text_or_bytes(piece)} for id, piece in pairs]
    if body.return_token_strs:
        reply["token_strs"] = list(map(token_text, found.pieces))
    return Response(reply, headers=headers)


@post("/detokenize", status_code=200, operation_class=wire.documenting(DetokenizeRequest))
async def detokenize(request: HttpRequest) -> Response[dict[str, str]]:
    """The text of some token ids."""
    exchange = exchange_for(request)
    body, headers = await wire.read(request, DetokenizeRequest)
    job = Tokenize(body.tokens, with_pieces=True)
    found = await (await exchange.submit(body, await exchange.route(body), job)).next()
    assert isinstance(found, Tokenized)
    text = b"".join(found.pieces).decode(errors="replace")
    return Response({"content": text, "prompt": text}, headers=headers)


@get("/tokenizer_info")
async def tokenizer_info(request: HttpRequest, model: FromQuery[str] = "") -> TokenizerInfo:
    """The special tokens and the chat template, as vLLM gives them to lm-evaluation-harness."""
    exchange, body = exchange_for(request), Routed(model=model)
    found = await (await exchange.submit(body, await exchange.route(body), Describe())).next()
    assert isinstance(found, Described)
    return TokenizerInfo(found.bos or None, found.eos or None, found.chat_template or None)


async def _conversation(exchange: Exchange, chat: ChatRequest) -> Generate:
    job = await exchange.attachments.job(chat.job(exchange.rules))
    if any(turn.images for turn in job.turns):
        advice = "To count its tokens, use /v1/responses/input_tokens"
        raise invalid("messages", f"has an image, which has no token ids. {advice}")
    if len(protocol.encode(job)) > LONGEST:
        message = f"The messages and tools are over {LONGEST:,} bytes."
        raise GramwayError(Code.LIMIT_EXCEEDED, message, "messages")
    return job


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)


ROUTES = (tokenize, detokenize, tokenizer_info)
