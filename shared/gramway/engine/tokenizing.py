"""What every kind of model does with token ids that a caller sends or asks for."""

from collections.abc import Sequence

from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.protocol import Described, Tokenize, Tokenized


def check_ids(tokens: Sequence[int], vocabulary: Vocabulary, place: str, advice: str = "") -> None:
    size = len(vocabulary.pieces)
    if tokens and not 0 <= min(tokens) <= max(tokens) < size:
        wrong = next(token for token in tokens if not 0 <= token < size)
        message = f"{place} has the token id {wrong}, and this model's go from 0 to {size - 1}."
        raise GramwayError(Code.INVALID_REQUEST, message + advice, place)


def encode_prompt(job: Tokenize, text: str, vocabulary: Vocabulary) -> list[int]:
    """Tokenize a text as a raw prompt, with no chat template."""
    plain: list[str | int] = [" " * vocabulary.adds_space + text] if text else []
    parts = list(vocabulary.parts(text)) if job.markers else plain
    return vocabulary.encode_parts(vocabulary.with_bos(parts) if job.add_special else parts)


def tokenized(job: Tokenize, tokens: Sequence[int], vocabulary: Vocabulary) -> Tokenized:
    check_ids(tokens, vocabulary, "tokens")
    pieces = [vocabulary.pieces[token] for token in tokens] if job.with_pieces else ()
    return Tokenized(tuple(tokens), tuple(pieces))


def described(vocabulary: Vocabulary, chat_template: str = "") -> Described:
    bos, eos = map(vocabulary.spelling, (vocabulary.bos, vocabulary.eos))
    return Described(bos, eos, chat_template)
