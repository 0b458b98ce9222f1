"""Every chat template in llama.cpp's source, on a vocabulary that has none of their markers."""

import json
import re
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from gramway.dialects.dialect import EFFORTS
from gramway.dialects.writing import write_calls
from gramway.engine.prompt.template import ChatTemplate
from gramway.engine.reply.form import Forms, Opening, Openings
from gramway.engine.reply.rehearsal import Rehearsal
from gramway.engine.reply.reply import Reply
from gramway.errors import Code, GramwayError
from gramway.protocol import Call, Generate, Sampling, Step, Tool, Tools, Turn
from tests.support import masks, schemas
from tests.support.decoding import Answer, job
from tests.support.scripted import PIECES, TEMPLATE, VOCABULARY

NO_CHAT = re.compile(r"-tts$|translategemma")  # Speech and translation models.
WEATHER = {"type": "object", "properties": {"city": {"type": ["string", "null"]}}}
STRINGS = {"type": "array", "items": {"type": "string"}}
TOOLS = Tools((Tool("weather", "Word99", masks.schema(WEATHER)),))


@pytest.fixture(scope="module")
def templates(llama_source):
    paths = sorted((llama_source / "models" / "templates").glob("*.jinja"))
    chats = [path for path in paths if not NO_CHAT.search(path.stem)]
    assert len(chats) > 70
    return {path.stem: ChatTemplate(path.read_text(), VOCABULARY) for path in chats}


@pytest.fixture(scope="module")
def notations(templates):
    """By a template's name, one template for each way of writing arguments."""
    names = {each.dialect.calls.arguments: name for name, each in templates.items()}
    assert len(names) > 12
    return {name: templates[name] for name in names.values()}


def conversation(roles):
    """Its texts are Word0, Word1 and so on. `c` is a call, `C` is two, and `t` is one with text."""
    turns, count = [], iter(range(99))

    def word():
        return f"Word{next(count)}"

    for letter in roles:
        if role := {"s": "system", "u": "user", "a": "assistant"}.get(letter):
            turns.append(Turn(role, word()))
            continue
        cities = [json.dumps({"city": word()}).encode() for _ in range(1 + (letter == "C"))]
        calls = tuple(Call(city.decode(), "weather", city) for city in cities)
        turns.append(Turn("assistant", word() if letter == "t" else "", calls=calls))
        turns += (Turn("tool", word(), "weather", answers=call.id) for call in calls)
    return turns, [f"Word{number}" for number in range(next(count))]


def rendered(template, turns, **fields):
    parts = template.render_job(
        Generate(tuple(turns), Sampling(0), **fields), schema_in_prompt=False
    )
    return VOCABULARY.spell(VOCABULARY.encode_parts(parts)).decode()


@pytest.mark.parametrize(
    "roles",
    ["u", "su", "ssu", "suasu", "au", "sau", "uu", "uaau", "suc", "uC", "ucu", "utau", "ucc"],
)
def test_no_template_refuses_or_shortens_an_ordinary_conversation(templates, roles):
    turns, words = conversation(roles)
    lost = {}
    for name, template in templates.items():
        for tools in None, TOOLS:
            text = rendered(template, turns, tools=tools)
            if missing := [w for w in words + ["Word99"] * bool(tools) if w not in text]:
                lost[name] = missing
    assert lost == {}


def test_every_template_shows_a_response_schema_and_what_a_tool_refers_to(templates):
    city = {"type": "string", "description": "Word98"}
    schema = masks.schema({"$defs": {"C": city}, "properties": {"city": {"$ref": "#/$defs/C"}}})
    asked = (
        {"constraint": schema, "schema_in_prompt": True},
        {"tools": Tools((Tool("f", "", schema),))},
    )
    turns, _ = conversation("u")
    hiding = [
        name
        for name, template in templates.items()
        if not all("Word98" in rendered(template, turns, **fields) for fields in asked)
    ]
    assert hiding == []


def test_text_that_came_with_a_call_stays_before_its_result(templates):
    for name, template in templates.items():
        text = rendered(template, conversation("ut")[0], tools=TOOLS)
        assert text.index("Word2") < text.index("Word3"), name


def test_results_are_shown_in_the_order_of_their_calls(templates):
    *turns, first, second = conversation("uC")[0]
    for name, template in templates.items():
        text = rendered(template, [*turns, second, first], tools=TOOLS)
        assert text.index(first.content) < text.index(second.content), name


def test_every_template_takes_every_effort(templates):
    for template in templates.values():
        assert all("Word0" in rendered(template, conversation("u")[0], effort=e) for e in EFFORTS)


@pytest.mark.parametrize(
    ("name", "effort", "shown"),
    [
        ("openai-gpt-oss-120b", "minimal", "Reasoning: low"),
        ("openai-gpt-oss-120b", "max", "Reasoning: high"),
        ("tencent-Hy3", "medium", "reasoning_effort:high"),
    ],
)
def test_an_effort_that_a_model_lacks_becomes_its_nearest(templates, name, effort, shown):
    assert shown in rendered(templates[name], conversation("u")[0], effort=effort)


def test_only_templates_with_no_calls_fall_to_the_generic_syntax(templates):
    generic = {name for name, template in templates.items() if template.dialect.generic}
    assert generic == {
        "HuggingFaceTB-SmolLM3-3B",
        "Qwen3-ASR",
        "fireworks-ai-llama-3-firefunction-v2",
        "google-gemma-2-2b-it",
        "llama-cpp-deepseek-r1",
        "llama-cpp-rwkv-world",
        "microsoft-Phi-3.5-mini-instruct",
    }


def answer(deltas):
    return Answer([Step(0, (), (), deltas, ())])


def rehearsed(template, asked, text):
    found = Rehearsal(template, VOCABULARY, masks.compiler()).run(asked, text)
    return found.admitted, answer(found.deltas)


@pytest.mark.parametrize(
    ("ending", "thought"),
    [("<think>", "Hm.</think>"), ("{# Phi, an AI math expert #}", "<think>Hm.</think>\n\n")],
)
def test_thinking_is_found_where_a_template_never_closes_it(ending, thought):
    admitted, reply = rehearsed(ChatTemplate(TEMPLATE + ending, VOCABULARY), job(), thought + "Yes")
    assert (admitted, reply.joined("thinking"), reply.text) == (True, "Hm.", "Yes")


def test_a_notation_is_learned_whatever_its_words():
    calls = (
        "{% for c in m.tool_calls %}<run>{{ c.function.name }}"
        "{% for k, v in c.function.arguments.items() %}<put {{ k }}>"
        "{{ v if v is string else v | tojson }}</put>{% endfor %}</run>{% endfor %}"
    )
    thought = "{% if m.thinking %}<muse>{{ m.thinking }}</muse>{% endif %}"
    source = "{{ tools }}" + TEMPLATE.replace(
        "{{ m.content }}", thought + "{{ m.content }}" + calls
    )
    text = "<muse>Hm.</muse><run>weather<put city>Oslo</put></run>"
    admitted, reply = rehearsed(ChatTemplate(source, VOCABULARY), job(tools=TOOLS), text)
    assert (admitted, reply.joined("thinking")) == (True, "Hm.")
    assert reply.calls == [("weather", '{"city": "Oslo"}')]


def calling(template, parameters):
    """A reply that is just about to write its one call."""
    tools = Tools((Tool("f", "", masks.schema(parameters)),), required=True, parallel=False)
    form = Forms(template.dialect, VOCABULARY, masks.compiler()).of(job(tools=tools), [])
    return Reply(replace(form, start=Openings(calls=(Opening(),))))


def walk(reply, random):
    """Write tokens that the mask allows. False if the reply runs long."""
    for _ in range(400):
        if reply.must_end(exact=False):
            return True
        wide = np.flatnonzero(reply.mask().unpacked()).tolist()
        random.shuffle(wide)
        if random.random() < 0.7:
            wide.sort(key=lambda token: PIECES[token] not in b"\n\"'<>/|]}),")
        token = next(filter(reply.allows, wide), None)
        assert token is not None, "a dead end"
        reply.accept(token)
        if token in VOCABULARY.ends:
            return True
    return False


@pytest.mark.parametrize("batch", range(masks.EFFORT))
def test_every_call_that_the_mask_completes_is_read_as_valid_arguments(notations, batch):
    random, completed = Random(batch), 0
    for template in notations.values():
        for _ in range(4):
            inner = schemas.schema(random)
            definitions = inner.pop("$defs") if isinstance(inner, dict) else {}
            properties = {"a": inner, "b": {"type": ["integer", "boolean"]}}
            parameters = {"$defs": definitions, "properties": properties, "required": ["a"]}
            try:
                reply = calling(template, parameters | {"additionalProperties": False})
            except GramwayError as error:
                assert error.code != Code.INTERNAL_ERROR  # noqa: PT017
                continue
            if walk(reply, random):
                reply.end(whole=True)
                reply.transcript.read()  # It validates the call.
                ((_, arguments),) = answer(reply.transcript.take()[0]).calls
                completed += "a" in json.loads(arguments)
    assert completed > len(notations)


@pytest.mark.parametrize("batch", range(masks.EFFORT))
def test_arguments_that_are_written_in_a_notation_are_read_back(notations, batch):
    random = Random(batch)
    names = {name: name for name in schemas.NAMES} | {'é"': "é"}

    def plain(value):
        """With sorted keys that any notation can write, and its schema."""
        if isinstance(value, dict):
            members = {names.get(key, key): plain(value[key]) for key in sorted(value)}
            shape = {"type": "object", "properties": {k: s for k, (_, s) in members.items()}}
            return {k: v for k, (v, _) in members.items()}, shape | {"additionalProperties": False}
        if isinstance(value, list):
            return [each for each in value if isinstance(each, str)], STRINGS
        kind = {str: "string", bool: "boolean", type(None): "null"}.get(type(value), "number")
        return value, {"type": kind}

    for name, template in notations.items():
        for _ in range(6):
            arguments, parameters = plain({key: schemas.value(random) for key in "xyz"})
            reply = calling(template, parameters)
            text = write_calls(template.dialect.calls, [("f", arguments)])
            for token in VOCABULARY.encode_markers(text):
                assert reply.allows(token), (name, text)
                reply.accept(token)
            reply.end(whole=True)
            reply.transcript.read()
            ((_, read),) = answer(reply.transcript.take()[0]).calls
            assert json.loads(read) == arguments, (name, text)


def writes(template, parameters, *texts):
    """Whether the model could write each of these calls."""
    asked = job(tools=Tools((Tool("f", "", masks.schema(parameters, extra=False)),)))
    compiled = Forms(template.dialect, VOCABULARY, masks.compiler()).of(asked, []).calls.compiled
    return [compiled.start().completed_by(text) for text in texts]


def test_the_guard_holds_in_every_notation(notations):
    pair = {"type": "object", "properties": {"x": {"type": "number"}, "y": {"type": "string"}}}
    sets = {"tags": STRINGS, "pairs": {"type": "array", "items": pair}}
    properties = {name: each | {"uniqueItems": True} for name, each in sets.items()}
    parameters = {"properties": properties | {"limit": {"enum": [1]}, "offset": {"enum": [2]}}}
    cases = [
        {"offset": 2, "limit": 1, "tags": ["a", "ab"], "pairs": [{"x": 1}, {"x": 1, "y": "a"}]},
        {"tags": ["a", "b", "a"]},
        {"pairs": [{"x": 1, "y": "a"}, {"y": "a", "x": 1.0}]},
        {"limit": 1, "offset": 2, "AGAIN": 1},
    ]
    for name, template in notations.items():
        calls = (write_calls(template.dialect.calls, [("f", each)]) for each in cases)
        texts = (text.replace("AGAIN", "limit") for text in calls)
        assert writes(template, parameters, *texts) == [True, False, False, False], name
