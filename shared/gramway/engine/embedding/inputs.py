"""Turn the inputs of a job into tokens that fit the model, or refuse the job."""

from collections.abc import Sequence

from gramway.engine.cancellation import stop_if_cancelled
from gramway.engine.embedding.model import Embedder
from gramway.engine.tokenizing import check_ids
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.protocol import Embed

# The most characters of one text that are tokenized, for each token of the context.
MOST_CHARACTERS = 256

_OWN_TOKENS = " They must come from its own tokenizer. If your client made them, have it send text."


def tokens_of(job: Embed, model: Embedder) -> list[Sequence[int]]:
    """Each input's tokens. Text gets the model's special tokens, and ids are taken as they are."""
    context, found = min(model.context, job.context or model.context), []
    for index, given in enumerate(job.inputs):
        stop_if_cancelled()
        place = f"input[{index}]"
        opening: Sequence[int] = model.opening if isinstance(given, str) else ()
        closing: Sequence[int] = model.closing if isinstance(given, str) else ()
        room = context - len(opening) - len(closing)
        if isinstance(given, str):
            tokens, is_whole = _first_tokens(model.vocabulary, given, context)
        else:
            check_ids(given, model.vocabulary, place, _OWN_TOKENS)
            tokens, is_whole = list(given), True
        fits = is_whole and len(tokens) <= room
        if not (fits or job.truncate):
            count = len(tokens) + context - room
            size = f"{count:,}" if is_whole else f"{len(given):,} characters"
            raise GramwayError(
                Code.CONTEXT_LENGTH_EXCEEDED,
                f"This model's maximum context length is {context:,} tokens, and {place} has "
                f'{size}. Split it, or send "truncate": true to embed only its start.',
                place,
            )
        if not (whole := (*opening, *tokens[:room], *closing)):
            raise GramwayError(Code.INVALID_REQUEST, f"{place} is empty.", place)
        found.append(whole)
    return list(found)


def _first_tokens(vocabulary: Vocabulary, text: str, wanted: int) -> tuple[list[int], bool]:
    """Tokenize a text, or only its start if it is huge. Also returns whether that was all of it.

    Tokenizing a huge text whole could take gigabytes. But the start may have to be long, since
    these tokenizers drop whitespace and make one token of a long unknown word.
    """
    for length in (32 * wanted, MOST_CHARACTERS * wanted):
        tokens = vocabulary.encode(text[:length])
        if length >= len(text) or len(tokens) > 4 * wanted:
            break
    return tokens, length >= len(text)
