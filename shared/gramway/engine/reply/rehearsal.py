"""Follow a given text as if the model had written it, through the same masks and reader."""

from collections import deque
from dataclasses import dataclass

from gramway.engine.grammar.compiler import Compiler
from gramway.engine.prompt.template import ChatTemplate
from gramway.engine.prompt.tokens import tokenize
from gramway.engine.reply.form import Forms
from gramway.engine.reply.reply import Reply
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.protocol import Delta, Generate, JsonSchema


@dataclass(frozen=True)
class Rehearsed:
    prompt: str
    admitted: bool  # Whether a model could have written the text and ended its turn there.
    deltas: tuple[Delta, ...]  # What was read from the text, up to the point where it was refused.


class Rehearsal:
    def __init__(self, template: ChatTemplate, vocabulary: Vocabulary, compiler: Compiler) -> None:
        self._template, self._vocabulary, self._compiler = template, vocabulary, compiler
        self._forms = Forms(template.dialect, vocabulary, compiler)
        tokens = enumerate(vocabulary.pieces)
        self._bytes = {piece[0]: token for token, piece in tokens if len(piece) == 1}

    def run(self, job: Generate, text: str) -> Rehearsed:
        vocabulary = self._vocabulary
        parts = self._template.render_job(job, schema_in_prompt=False)
        prompt = tokenize(parts, vocabulary, None).tokens
        reply = Reply(self._forms.of(job, prompt))
        admitted = self._write(reply, text)
        reply.end(whole=admitted)
        try:
            reply.transcript.read()
            answer = "".join(each.text for each in reply.transcript.deltas if each.kind == "answer")
            if admitted and isinstance(job.constraint, JsonSchema) and reply.ending == "stop":
                self._compiler.validate(job.constraint, answer)
        except GramwayError as error:
            if error.code != Code.CONSTRAINT_VIOLATED:
                raise
            admitted = False
        shown = vocabulary.spell(prompt).decode(errors="replace")
        return Rehearsed(shown, admitted, reply.transcript.take()[0])

    def _write(self, reply: Reply, text: str) -> bool:
        vocabulary = self._vocabulary
        tokens = deque(vocabulary.encode_markers(text))
        while tokens and tokens[0] not in vocabulary.ends:
            piece = vocabulary.pieces[token := tokens.popleft()]
            if _allows(reply, token):
                reply.accept(token)
            elif len(piece) > 1 and all(byte in self._bytes for byte in piece):
                # Where a token is refused, a model could still write its text with shorter ones.
                tokens.extendleft(self._bytes[byte] for byte in reversed(piece))
            else:
                tokens.appendleft(token)
                break
        may_end = reply.must_end(exact=True) or _allows(reply, min(vocabulary.ends))
        # Generation stops when only the turn's fixed ending is left, so that part may be unwritten.
        unwritten = vocabulary.spell(each for each in tokens if each not in vocabulary.ends)
        return may_end and self._template.dialect.channels.answer_tail.encode().endswith(unwritten)


def _allows(reply: Reply, token: int) -> bool:
    if reply.thought and reply.thought.due:
        return token == reply.thought.due[0]
    mask = reply.mask()
    return (mask is None or token in mask) and reply.allows(token)
