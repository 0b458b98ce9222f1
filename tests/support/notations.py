"""One model for each notation of calls, with replies written as its makers document them."""

import asyncio
import threading
from typing import NamedTuple

from gramway.engine.prompt.template import ChatTemplate
from gramway.protocol import Turn
from gramway.worker import Settings, Worker
from tests.support import reciting

QUESTION, THOUGHT, ANSWER = "Go.", "Hm,\nwhich é?", '{"on": true}'
NOTE = {
    "type": "object",
    "properties": {
        "at": {"type": "integer"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "text": {"type": "string"},
    },
    "required": ["at", "text"],
}
TOOLS = [
    {"type": "function", "name": "note", "description": "Notes.", "parameters": NOTE},
    {"type": "function", "name": "ping", "parameters": {"type": "object", "properties": {}}},
]
CALLS = [("note", {"at": 7, "tags": ["a"], "text": 'Say "é"\nnow'}), ("ping", {})]
_JSON = '{"at": 7, "tags": ["a"], "text": "Say \\"é\\"\\nnow"}'
_THINK = "<think>", "</think>"


class Notation(NamedTuple):
    template: str
    vocabulary: tuple  # One of llama.cpp's, and the markers that it lacks.
    thought: str  # Empty if the model can't think. These two have a place for their text.
    answer: str
    calls: str  # CALLS, or only the first where the family makes one at a time.
    ends: tuple = ()  # Those of the added markers that end a turn.

    def load(self, source):
        template = (source / "models" / "templates" / f"{self.template}.jinja").read_text()
        return reciting.vocabulary(source, *self.vocabulary, *self.ends, ends=self.ends), template

    def with_small_vocabulary(self):
        """The same markers in GPT-2's vocabulary, which loads several times as quickly."""
        name, *markers = self.vocabulary
        if name not in ("qwen35", "command-r", "llama-bpe", "deepseek-llm"):
            return self
        return self._replace(vocabulary=("gpt-2", *markers))

    def replies(self):
        """An answer, and calls."""
        thought = self.thought.format(THOUGHT)
        return thought + self.answer.format(ANSWER), thought + self.calls

    @property
    def expected(self):
        return THOUGHT * bool(self.thought), CALLS[: 1 + ("ping" in self.calls)]


NOTATIONS = {
    "tagged-json": Notation(
        "Qwen-Qwen3-0.6B",
        ("qwen35", "<tool_call>", "</tool_call>", *_THINK),
        "<think>\n{}\n</think>\n\n",
        "{}",
        f'<tool_call>\n{{"name": "note", "arguments": {_JSON}}}\n</tool_call>\n'
        '<tool_call>\n{"name": "ping", "arguments": {}}\n</tool_call>',
    ),
    "json-list": Notation(
        "Cohere2MoE",
        (
            "command-r",
            *(f"<|{a}_{b}|>" for a in ("START", "END") for b in ("THINKING", "TEXT", "ACTION")),
        ),
        "{}<|END_THINKING|>",
        "<|START_TEXT|>{}<|END_TEXT|>",
        "<|START_ACTION|>["
        f'\n    {{"tool_call_id": "0", "tool_name": "note", "parameters": {_JSON}}},'
        '\n    {"tool_call_id": "1", "tool_name": "ping", "parameters": {}}\n]<|END_ACTION|>',
    ),
    "bare-json": Notation(
        "meta-llama-Llama-3.1-8B-Instruct",
        ("llama-bpe", "<|python_tag|>"),
        "",
        "{}",
        f'{{"name": "note", "parameters": {_JSON}}}',
    ),
    "name-then-json": Notation(
        "mistralai-Ministral-3-14B-Reasoning-2512",
        ("llama-spm", "[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"),
        "[THINK]{}[/THINK]",
        "{}",
        f"[TOOL_CALLS]note[ARGS]{_JSON}[TOOL_CALLS]ping[ARGS]{{}}",
    ),
    "function-tags": Notation(
        "Qwen3.5-4B",
        ("qwen35", "<tool_call>", "</tool_call>", *_THINK),
        "{}\n</think>\n\n",
        "{}",
        "<tool_call>\n<function=note>\n<parameter=at>\n7\n</parameter>\n"
        '<parameter=tags>\n["a"]\n</parameter>\n<parameter=text>\nSay "é"\nnow\n</parameter>\n'
        "</function>\n</tool_call>\n<tool_call>\n<function=ping>\n</function>\n</tool_call>",
    ),
    "arg-key": Notation(
        "GLM-4.6",
        (
            "gpt-2",
            *(
                f"<{a}{b}>"
                for a in ("", "/")
                for b in ("tool_call", "arg_key", "arg_value", "think")
            ),
        ),
        "\n<think>{}</think>\n",
        "{}",
        "<tool_call>note\n<arg_key>at</arg_key>\n<arg_value>7</arg_value>\n<arg_key>tags</arg_key>\n"
        '<arg_value>["a"]</arg_value>\n<arg_key>text</arg_key>\n<arg_value>Say "é"\nnow</arg_value>'
        "\n</tool_call>\n<tool_call>ping\n</tool_call>",
        ends=("<|user|>", "<|observation|>"),
    ),
    "named-elements": Notation(
        "deepseek-ai-DeepSeek-V4",
        ("deepseek-llm", "|DSML|".replace("|", "\uff5c"), *_THINK),
        "{}</think>",
        "{}",
        '\n\n<|DSML|tool_calls>\n<|DSML|invoke name="note">\n'
        '<|DSML|parameter name="at" string="false">7</|DSML|parameter>\n'
        '<|DSML|parameter name="tags" string="false">["a"]</|DSML|parameter>\n'
        '<|DSML|parameter name="text" string="true">Say "é"\nnow</|DSML|parameter>\n'
        '</|DSML|invoke>\n<|DSML|invoke name="ping">\n</|DSML|invoke>\n'
        "</|DSML|tool_calls>".replace("|", "\uff5c"),
    ),
    "python": Notation(
        "LFM2.5-8B-A1B",
        ("gpt-2", "<|tool_call_start|>", "<|tool_call_end|>", *_THINK),
        "<think>{}</think>",
        "{}",
        "<|tool_call_start|>[note(at=7, tags=['a'], text='Say \"é\"\\nnow'), ping()]"
        "<|tool_call_end|>",
        ends=("<|im_end|>",),
    ),
    "gemma-4": Notation(
        "google-gemma-4-31B-it",
        ("gemma-4",),
        "<|channel>thought\n{}\n<channel|>",
        "{}",
        '<|tool_call>call:note{at:7,tags:[<|"|>a<|"|>],text:<|"|>Say "é"\nnow<|"|>}<tool_call|>'
        "<|tool_call>call:ping{}<tool_call|>",
    ),
    "harmony": Notation(
        "openai-gpt-oss-120b",
        ("gpt-2", "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"),
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
        "<|channel|>final<|message|>{}",
        f"<|channel|>commentary to=functions.note <|constrain|>json<|message|>{_JSON}",
        ends=("<|return|>", "<|call|>"),
    ),
}


class Performer(reciting.Reciting):
    """It recites calls if it is shown tools, and else an answer. It may stall in the middle."""

    def __init__(self, source, notation, stalls):
        super().__init__(*notation.load(source), "")
        template = ChatTemplate(self.chat_template, self.vocabulary)
        parts = template.render(
            [Turn("user", QUESTION)], template.dialect.switches.variables("high")
        )
        prompt = self.vocabulary.spell(self.vocabulary.encode_parts(parts))
        self._asked = prompt[prompt.rindex(QUESTION.encode()) :]
        self._replies, self._stalls = notation.replies(), stalls

    def written(self, tokens):
        prompt, _, written = self.vocabulary.spell(tokens).partition(self._asked)
        self.learn(self._replies[b"Notes." in prompt])
        if self._stalls and b"Say" in written:
            threading.Event().wait()
        return written


def serve(redis, source, stalls):
    """A worker for each notation, under that name."""

    def work(worker):
        asyncio.run(worker.run(asyncio.Event()))

    # In turn. On threads, they would each load the vocabularies that they could share.
    settings = Settings(prefix_cache_mb=0)
    workers = [
        Worker(Performer(source, notation.with_small_vocabulary(), stalls), redis, name, settings)
        for name, notation in NOTATIONS.items()
    ]
    threads = [threading.Thread(target=work, args=(worker,)) for worker in workers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
