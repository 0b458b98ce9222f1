"""Each notation, from its tokens to both APIs."""

import json
import math
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from gramway.protocol import Regex, Tool, Tools
from tests.support import notations, processes, reciting
from tests.support.calling import LOCK, nested
from tests.support.decoding import Answer
from tests.support.forking import fork
from tests.support.masks import schema
from tests.support.notations import ANSWER, NOTATIONS, QUESTION, THOUGHT
from tests.support.reciting import recited

TOOLS = Tools(
    tuple(Tool(t["name"], "", schema(t["parameters"], extra=False)) for t in notations.TOOLS)
)
HARMONY = NOTATIONS["harmony"]


def read(reply):
    assert reply.error is None
    return reply.joined("thinking"), [(name, json.loads(text)) for name, text in reply.calls]


@pytest.mark.parametrize("split", ["long", 1])
@pytest.mark.parametrize("name", NOTATIONS)
def test_a_reply_is_read_wherever_it_is_split(llama_source, name, split):
    notation = NOTATIONS[name]
    model, (answer, calls) = notation.load(llama_source), notation.replies()
    fields = {"effort": "high", "tools": TOOLS, "speculation": "auto" if split == "long" else "off"}
    for constraint in None, schema(LOCK):
        called = recited(*model, calls, split, constraint, **fields)
        assert (read(called), called.text, called.finish) == (notation.expected, "", "tool_calls")
        answered = recited(*model, answer, split, constraint, **fields)
        assert (read(answered), answered.text) == ((notation.expected[0], []), ANSWER)
        assert answered.finish == "stop"


class Doubting(reciting.Reciting):
    """It thinks an 8 half as likely as a 7, and is sure of everything else."""

    def logits(self, tokens):
        logits, pieces = super().logits(tokens), self.vocabulary.pieces
        logits[best := logits.argmax()] += 50
        if pieces[best].endswith(b"7"):
            logits[pieces.index(pieces[best].replace(b"7", b"8"))] = logits[best] - math.log(2)
        return logits


@pytest.mark.parametrize("name", NOTATIONS)
def test_a_doubt_shows_in_its_own_arguments_confidence(llama_source, name):
    model, fields = NOTATIONS[name].load(llama_source), {"effort": "high", "tools": TOOLS}
    text = NOTATIONS[name].replies()[1]
    reply = recited(*model, text, backend=Doubting, confidence=True, speculation="off", **fields)
    (values,) = (each.values for each in reply.confidence if each.call == 0)
    assert values == pytest.approx({"/at": 2 / 3, "/tags/0": 1, "/text": 1}, rel=1e-3)


@pytest.mark.parametrize("name", sorted(NOTATIONS.keys() - {"json-list", "bare-json", "harmony"}))
def test_calls_may_follow_free_text(llama_source, name):
    notation = NOTATIONS[name]
    text = f"{notation.thought.format(THOUGHT)}Let me look.\n{notation.calls}"
    reply = recited(*notation.load(llama_source), text, effort="high", tools=TOOLS)
    assert (read(reply), reply.text.strip()) == (notation.expected, "Let me look.")


@pytest.mark.parametrize("name", NOTATIONS)
def test_a_reply_goes_on_from_any_step(llama_source, name):
    model, fields = NOTATIONS[name].load(llama_source), {"effort": "high", "tools": TOOLS}
    for text in NOTATIONS[name].replies():
        whole = recited(*model, text, **fields)
        for cut in range(1, len(whole.steps), 5):
            rest = recited(*model, text, published=whole.steps[:cut], **fields)
            joined = Answer(whole.steps[:cut] + rest.steps)
            assert (read(joined), joined.text) == (read(whole), whole.text)


@pytest.mark.parametrize("name", [name for name in NOTATIONS if NOTATIONS[name].thought])
def test_a_budget_closes_the_thought_and_the_constraint_holds_after_it(llama_source, name):
    model, text = NOTATIONS[name].load(llama_source), NOTATIONS[name].replies()[0]
    reply = recited(*model, text, "short", Regex("yes"), effort="high", thinking_budget=3)
    assert (reply.text, reply.finish) == ("yes", "stop")
    assert THOUGHT[:3].startswith(thought := reply.joined("thinking"))
    assert thought


@pytest.mark.parametrize(
    "head",
    [
        " to=functions.ping<|channel|>commentary json<|message|>",
        " to=functions.ping<|channel|>commentary <|constrain|>json<|message|>",
        "<|channel|>commentary to=functions.ping<|message|>",
        "<|channel|>analysis to=functions.ping <|constrain|>json<|message|>",
    ],
)
def test_harmony_names_its_recipient_before_or_after_the_channel(llama_source, head):
    for thought in "", HARMONY.thought.format("Hm."):
        reply = recited(*HARMONY.load(llama_source), thought + head + "{}", tools=TOOLS)
        assert (reply.calls, reply.text) == ([("ping", "{}")], "")


def test_harmony_may_say_that_its_final_answer_is_json(llama_source):
    text = f"<|channel|>final <|constrain|>json<|message|>{ANSWER}"
    assert recited(*HARMONY.load(llama_source), text, constraint=schema(LOCK)).text == ANSWER


def test_a_closing_marker_may_end_an_answer_that_could_go_on(llama_source):
    model, text = NOTATIONS["json-list"].load(llama_source), "<|END_THINKING|><|START_TEXT|>12"
    reply = recited(*model, f"{text}<|END_TEXT|>34", constraint=Regex("[0-9]+"))
    assert (reply.text, reply.finish) == ("12", "stop")


@contextmanager
def workers(stack, source, *, stalls):
    def listed():
        return {worker["id"] for worker in stack.http.get("/v1/status").json()["workers"]}

    others = listed()
    child = fork(notations.serve, stack.redis, source, stalls)
    try:
        processes.until(lambda: len(listed() - others) == len(NOTATIONS), 300)
        yield
    finally:
        for each in [*psutil.Process(child.pid).children(), child]:
            each.kill()
        child.join()


def chat_stream(stack, name, **fields):
    messages = [{"role": "user", "content": QUESTION}]
    create = stack.openai.chat.completions.stream
    return create(model=name, messages=messages, reasoning_effort="high", **fields)


def chatted(stream):
    message = stream.get_final_completion().choices[0].message
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
    return (getattr(message, "reasoning_content", ""), calls), message.content or ""


def responded(stack, name, **fields):
    fields |= {"model": name, "input": QUESTION, "reasoning": {"effort": "high"}}
    with stack.openai.responses.stream(**fields) as stream:
        response = stream.get_final_response()
    thoughts = (each.content[0].text for each in response.output if each.type == "reasoning")
    called = (each for each in response.output if each.type == "function_call")
    calls = [(each.name, json.loads(each.arguments)) for each in called]
    return ("".join(thoughts), calls), response.output_text


def test_every_notation_streams_through_both_apis_and_outlives_its_worker(fleet, llama_source):
    stack, tools = fleet.gateway(), nested(*notations.TOOLS)
    with ExitStack() as streams, ExitStack() as first:
        first.enter_context(workers(stack, llama_source, stalls=True))
        begun = {n: streams.enter_context(chat_stream(stack, n, tools=tools)) for n in NOTATIONS}
        for stream in begun.values():
            next(e for e in stream if e.type == "tool_calls.function.arguments.delta")
        streams.enter_context(workers(stack, llama_source, stalls=False))
        first.close()
        models = stack.http.get("/v1/models").json()["data"]
        assert {model["tool_syntax"] for model in models} == {"native"}
        for name, notation in NOTATIONS.items():
            called, answered = (notation.expected, ""), ((notation.expected[0], []), ANSWER)
            assert chatted(begun[name]) == called
            with chat_stream(stack, name, extra_body={"json_schema": LOCK}) as stream:
                assert chatted(stream) == answered
            assert responded(stack, name, tools=notations.TOOLS) == called
            format = {"type": "json_schema", "name": "lock", "schema": LOCK}
            assert responded(stack, name, text={"format": format}) == answered
