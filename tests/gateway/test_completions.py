"""/v1/completions, /tokenize and /detokenize, on the scripted model."""

import random

import numpy as np
import pytest

from tests.support.collector import Scrape
from tests.support.processes import until
from tests.support.scripted import END, EOT, IDS, PIECES, START, VOCABULARY, Scripted

SAMPLED = {"seed": 3, "max_tokens": 12, "extra_body": {"regex": "(é|字|🐢|[a-z]){30}"}}


def saying(text, prefix=""):
    return f"<|start|>user\n{prefix}say:{text}<|end|><|start|>assistant\n"


def complete(stack, prompt, **fields):
    return stack.openai.completions.create(model="m", prompt=prompt, **fields)


def gathered(chunks):
    """By index, what a stream's chunks add up to, in the form of a whole reply's choices."""
    choices = {}
    for part in (choice.model_dump() for chunk in chunks for choice in chunk.choices):
        whole = choices.setdefault(part["index"], part)
        if whole is not part:
            whole.update(text=whole["text"] + part["text"], finish_reason=part["finish_reason"])
            for name, more in (part["logprobs"] or {}).items():
                whole["logprobs"][name] += more
    return [choices[index] for index in sorted(choices)]


def test_a_prompt_has_no_template_and_its_markers_are_tokens(scripted):
    reply = complete(scripted, saying("Hello"), temperature=0)
    (choice,) = reply.choices
    assert (choice.text, choice.finish_reason, choice.logprobs) == ("Hello", "stop", None)
    assert reply.object == "text_completion"
    assert reply.usage.prompt_tokens == len(VOCABULARY.encode_markers(saying("Hello")))


def test_several_prompts_in_any_form_are_answered_as_each_is_alone(scripted):
    texts = ["one", "two 字", "three", "four", "five"]
    ids = [VOCABULARY.encode(text) for text in texts]
    alone = [complete(scripted, text, n=2, **SAMPLED) for text in texts]
    wanted = [choice.text for reply in alone for choice in reply.choices]
    assert len(set(wanted)) == 10
    for prompts in (texts, ids):
        reply = complete(scripted, prompts, n=2, **SAMPLED)
        assert [(each.index, each.text) for each in reply.choices] == list(enumerate(wanted))
        assert reply.usage.total_tokens == sum(each.usage.total_tokens for each in alone)
    assert complete(scripted, ids[0], **SAMPLED).choices[0].text == wanted[0]


def test_the_limit_is_16_tokens_unless_there_is_a_constraint(scripted):
    long = "x" * 40
    assert complete(scripted, saying(long), temperature=0).choices[0].text == "x" * 16
    for fields in ({"max_tokens": -1}, {"extra_body": {"regex": "x{40}"}}):
        assert complete(scripted, saying(long), temperature=0, **fields).choices[0].text == long


def test_stop_strings_schemas_and_confidence_work_as_on_chat(scripted):
    assert complete(scripted, saying("x, y"), stop=[","], temperature=0).choices[0].text == "x"
    asked = {"json_schema": {"enum": ["alpha", "beta"]}, "confidence": True}
    (choice,) = complete(scripted, saying('"beta"'), temperature=0, extra_body=asked).choices
    assert (choice.text, choice.confidence) == ('"beta"', {"": 1.0})


def test_a_stream_adds_up_to_the_whole_reply(scripted):
    asked = {"prompt": ["a🐢", "b", "c"], "n": 2, "echo": True, "logprobs": 2, **SAMPLED}
    whole = complete(scripted, **asked)
    chunks = list(complete(scripted, stream=True, stream_options={"include_usage": True}, **asked))
    assert gathered(chunks) == [choice.model_dump() for choice in whole.choices]
    assert chunks[-1].usage == whole.usage


def test_echo_gives_the_models_own_logprobs_for_a_prompt_of_many_passes(scripted):
    prompt = random.Random(0).choices(range(97, 123), k=300)
    reply = complete(scripted, prompt, echo=True, logprobs=3, max_tokens=0, temperature=0.1)
    (choice,), rows = reply.choices, [Scripted().logits(prompt[:end]) for end in range(1, 300)]
    rows = [row - np.log(np.exp(row).sum()) for row in rows]
    first, *scores = choice.logprobs.token_logprobs
    assert (first, choice.logprobs.top_logprobs[0]) == (None, None)
    assert scores == pytest.approx([r[t] for r, t in zip(rows, prompt[1:], strict=True)], abs=1e-4)
    for row, score, top in zip(rows, scores, choice.logprobs.top_logprobs[1:], strict=True):
        assert list(top.values())[:3] == pytest.approx(sorted(row)[:-4:-1], abs=1e-4)
        assert score in top.values()
    assert (choice.text, choice.finish_reason) == (bytes(prompt).decode(), "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (300, 0)


def test_offsets_count_characters_through_the_prompt_and_the_answer(scripted):
    (choice,) = complete(scripted, "é🐢ab", echo=True, logprobs=0, **SAMPLED).choices
    tokens, offsets = choice.logprobs.tokens, choice.logprobs.text_offset
    assert tokens[:3] == ["é", "bytes:\\xf0", "bytes:\\x9f"]
    assert offsets[:7] == [0, 1, 1, 1, 1, 2, 4]
    for token, offset in zip(tokens, offsets, strict=True):
        assert token.startswith("bytes:") or choice.text.startswith(token, offset)


@pytest.mark.parametrize("stop", [None, "aaab"])
def test_a_control_token_takes_no_room_in_the_text(scripted, stop):
    bias = dict.fromkeys((START, ord("a"), IDS["é".encode()]), 30)
    asked = {"logprobs": 0, "logit_bias": bias, "seed": 1, "max_tokens": 60, "temperature": 2}
    (choice,) = complete(scripted, "x", stop=stop, **asked).choices
    tokens, offsets = choice.logprobs.tokens, choice.logprobs.text_offset
    assert "a" in tokens[tokens.index("<|start|>") :]
    found = [offset for token, offset in zip(tokens, offsets, strict=True) if token == "a"]
    assert found == [offset for offset, character in enumerate(choice.text) if character == "a"]


@pytest.mark.parametrize("token", [EOT, 0xF0, START, IDS[b"<think>"], ord("\n")])
def test_the_one_token_that_the_harness_drops_is_always_listed(scripted, token):
    """lm-evaluation-harness asks for one more token, and takes the last entry to be that one."""
    asked = {"echo": True, "logprobs": 1, "max_tokens": 1, "logit_bias": {token: 100}}
    for choice, length in zip(
        complete(scripted, ["x", "xyz"], **asked).choices, (1, 3), strict=True
    ):
        assert len(choice.logprobs.token_logprobs) == length + 1


@pytest.mark.parametrize(
    ("fields", "code", "param"),
    [
        ({"prompt": ""}, "invalid_request", "prompt"),
        ({"prompt": []}, "invalid_request", "prompt"),
        ({"prompt": [1, 99_999]}, "invalid_request", "prompt"),
        ({"prompt": [[1], [99_999]]}, "invalid_request", "prompt[1]"),
        ({"prompt": [[1], [-1]]}, "invalid_request", "prompt[1][0]"),
        ({"prompt": ["a", "x" * 5000]}, "context_length_exceeded", "prompt[1]"),
        ({"prompt": ["a"] * 129, "n": 2}, "limit_exceeded", "prompt"),
        ({"prompt": ["x" * 4000] * 12, "echo": True, "logprobs": 20}, "limit_exceeded", "logprobs"),
        ({"max_tokens": 0}, "invalid_request", "max_tokens"),
        ({"suffix": "end"}, "unsupported_field", "suffix"),
        ({"best_of": 3}, "unsupported_field", "best_of"),
        ({"schema_in_prompt": True}, "unsupported_field", "schema_in_prompt"),
        ({"prompt": ["a", "b"], "regex": "("}, "invalid_constraint", "regex"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_before_its_stream(scripted, fields, code, param):
    reply = scripted.http.post("/v1/completions", json={"prompt": "a", "stream": True} | fields)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"], error["param"]) == (400, code, param)


def test_harmless_values_of_unsupported_fields_are_accepted(scripted):
    assert len(complete(scripted, "a", suffix="", best_of="2", n=2, max_tokens=1).choices) == 2


def test_several_echoed_prompts_survive_their_worker(fleet):
    stack, first = fleet.gateway(), fleet.worker()
    asked = SAMPLED | {"max_tokens": 30, "echo": True, "logprobs": 1}
    asked["prompt"] = [saying("", f"slow:{number}").replace("say:", "") for number in range(3)]
    with complete(stack, stream=True, **asked) as stream:
        begun = [next(stream) for _ in range(10)]
        first.kill()
        fleet.worker()
        resumed = gathered([*begun, *stream])
    assert resumed == [choice.model_dump() for choice in complete(stack, **asked).choices]
    assert Scrape(stack)("gramway_failovers_total") == 1


def test_a_model_with_no_chat_template_serves_completions_alone(fleet):
    stack, _ = fleet.gateway(), fleet.worker(template="")
    assert complete(stack, saying("Hello"), temperature=0).choices[0].text == "Hello"
    assert complete(stack, "a", extra_body={"choice": ["b"]}).choices[0].text == "b"
    assert tokenize(stack, content="a")["tokens"] == [ord("a")]
    assert stack.http.get("/v1/models/m").json()["capabilities"][0] == "completions"
    said = {"messages": [{"role": "user", "content": "hi"}]}
    decision = {"state": "a", "questions": {"q": {"type": "noul", "instructions": "Is it?"}}}
    for path, body in (("/v1/messages", said), ("/tokenize", said), ("/v1/systemone", decision)):
        assert "no chat template" in stack.http.post(path, json=body).json()["error"]["message"]


def tokenize(stack, **fields):
    return stack.http.post("/tokenize", json=fields).json()


def test_tokens_are_spelled_back_under_either_servers_names(scripted):
    text = "alpha 🐢<|end|>"
    found = tokenize(scripted, content=text)
    assert found == tokenize(scripted, prompt=text)
    assert (found["tokens"][-1], found["count"], found["max_model_len"]) == (END, 7, 4096)
    plain = tokenize(scripted, content=text, parse_special=False)["tokens"]
    assert END not in plain
    for tokens in (found["tokens"], plain):
        reply = scripted.http.post("/detokenize", json={"tokens": tokens}).json()
        assert reply == {"content": text, "prompt": text}
    pieces = tokenize(scripted, content="ab🐢", with_pieces=True)["tokens"]
    assert pieces[:2] == [{"id": IDS[b"ab"], "piece": "ab"}, {"id": 0xF0, "piece": [0xF0]}]
    assert tokenize(scripted, prompt="abé", return_token_strs=True)["token_strs"] == ["ab", "é"]
    assert tokenize(scripted, content="")["tokens"] == []


def test_the_tokens_of_messages_are_chats_prompt(scripted):
    tokens = tokenize(scripted, messages=[{"role": "user", "content": "say:<|end|>"}])["tokens"]
    assert tokens.count(END) == 1
    assert len(tokens) == scripted.chat("say:<|end|>", max_tokens=1).usage.prompt_tokens


def test_a_bad_request_for_tokens_is_refused(scripted):
    for fields in ({}, {"content": "a", "prompt": "a"}):
        assert "one of content" in tokenize(scripted, **fields)["error"]["message"]
    assert tokenize(scripted, content="a" * 1_000_001)["error"]["param"] == "content"
    long = [{"role": "user", "content": "a" * 1_000_001}]
    assert tokenize(scripted, messages=long)["error"]["code"] == "limit_exceeded"
    error = scripted.http.post("/detokenize", json={"tokens": [1, len(PIECES)]}).json()["error"]
    assert (error["code"], error["param"]) == ("invalid_request", "tokens")


def test_the_tokenizer_is_described(scripted):
    about = {"bos_token": None, "eos_token": "<|end|>", "chat_template": Scripted.chat_template}
    assert scripted.http.get("/tokenizer_info").json() == about
    assert scripted.http.get("/tokenizer_info?model=other").status_code == 404


@pytest.mark.parametrize(
    ("route", "body", "operation"),
    [
        ("/v1/completions", {"prompt": saying("a"), "temperature": 0}, "text_completion"),
        ("/tokenize", {"content": "a"}, "tokenize"),
        ("/detokenize", {"tokens": [1]}, "tokenize"),
    ],
)
def test_each_route_is_counted(scripted, route, body, operation):
    def counted():
        labels = {"gramway_outcome": "completed", "gramway_constraint": "none"}
        return Scrape(scripted)("gramway_requests_total", gen_ai_operation_name=operation, **labels)

    before = counted()
    scripted.http.post(route, json=body)
    until(lambda: counted() > before, 10)
