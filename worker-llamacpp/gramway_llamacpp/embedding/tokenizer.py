"""An embedding model's tokenizer: its checkpoint's own if it has one, and otherwise llama.cpp's.

llama.cpp's WordPiece differs from the original. For example, it drops the vowel signs of Hindi.
"""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import llama_cpp as lib
import tokenizers

from gramway.engine.vocabulary import Vocabulary
from gramway.errors import SetupError
from gramway.models.embedding import Recipe
from gramway_llamacpp.model import Model

Tokenize = Callable[[str], list[int]]

_SAMPLE = "a"


def tokenizer_of(model: Model, recipe: Recipe) -> tuple[Vocabulary, Sequence[int], Sequence[int]]:
    """The vocabulary, and the special tokens that go before and after each text."""
    vocabulary = model.vocabulary()
    if recipe.tokenizer:
        tokenize, framed = _from_checkpoint(recipe.tokenizer)
    else:
        tokenize, framed = _from_gguf(model, vocabulary.tokenize)
    bare = tokenize(_SAMPLE)
    start = next(at for at in range(len(framed) + 1) if framed[at : at + len(bare)] == bare)
    wanted = (lambda text: tokenize(text.lower())) if recipe.lowercases else tokenize
    return replace(vocabulary, tokenize=wanted), framed[:start], framed[start + len(bare) :]


def _from_checkpoint(path: Path) -> tuple[Tokenize, list[int]]:
    """Return a tokenize function, and the tokens of `_SAMPLE` with the special tokens added."""
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # The library has no type of its own for this.
        raise SetupError(f"{path} can't be read: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # This makes it treat special tokens in a text as plain text.
    tokenizer.encode_special_tokens = True

    def tokenize(text: str) -> list[int]:
        # Only the batch form lets other threads run meanwhile.
        return list(tokenizer.encode_batch([text], add_special_tokens=False)[0].ids)

    return tokenize, tokenizer.encode(_SAMPLE).ids


def _from_gguf(model: Model, tokenize: Tokenize) -> tuple[Tokenize, list[int]]:
    vocab, out = lib.llama_model_get_vocab(model.handle), (lib.llama_token * 16)()
    count = lib.llama_tokenize(vocab, _SAMPLE.encode(), len(_SAMPLE), out, len(out), True, False)
    is_wordpiece = lib.llama_vocab_type(vocab) == lib.LLAMA_VOCAB_TYPE_WPM
    if is_wordpiece and tokenize("é") == tokenize("e"):
        # To strip accents, llama.cpp keeps only the first part of a decomposed character. That
        # would lose most of a Korean syllable, so decompose the text first.
        return (lambda text: tokenize(unicodedata.normalize("NFD", text))), out[:count]
    return tokenize, out[:count]
