"""A Hugging Face tokenizer, as the engine's vocabulary."""

import json
from typing import Any

import xgrammar
from tokenizers import Tokenizer

from gramway.engine.vocabulary import Vocabulary

# Templates end a turn with these, and not every checkpoint lists them. llama.cpp stops there too.
TURN_ENDS = {
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>"),
    *("<|end|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>"),  # Phi, gpt-oss and Solar.
    *("<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>"),  # Gemma.
    *("[EOT]", "[EOS]", "[e~[", "<｜end▁of▁sentence｜>", "<end_of_utterance>", "<|ifm|im_end|>"),
}
# In a vocabulary with one of these pairs, <|end|> ends only one message of a turn, such as the
# thinking.
_OUTER_ENDS = ({"<|return|>", "<|call|>"}, {"<|calls|>", "<|flush|>"})


def read_vocabulary(tokenizer: Any, width: int, listed_ends: list[int]) -> Vocabulary:
    """`width` is that of the logits. `listed_ends` are the end tokens in the model's config."""
    decoded = xgrammar.TokenizerInfo.from_huggingface(
        tokenizer, vocab_size=width, stop_token_ids=[0]
    )
    pieces = [bytes(piece) for piece in decoded.decoded_vocab]
    added = {t: entry for t, entry in tokenizer.added_tokens_decoder.items() if t < width}
    for token, entry in added.items():
        if entry.special or decoded.vocab_type != xgrammar.VocabType.BYTE_FALLBACK:
            pieces[token] = entry.content.encode()
    ends = {t for t in (*listed_ends, tokenizer.eos_token_id) if t is not None and t < width}
    ends |= {token for token, entry in added.items() if entry.content in TURN_ENDS}
    if any(pair <= {entry.content for entry in added.values()} for pair in _OUTER_ENDS):
        ends -= {token for token, entry in added.items() if entry.content == "<|end|>"}
    spelled = {pieces[token].decode(errors="replace"): token for token in {*added, *ends}}
    plain = _without_additions(tokenizer.backend_tokenizer)

    def tokenize(text: str) -> list[int]:
        return list(plain.encode(text, add_special_tokens=False).ids)

    return Vocabulary(
        pieces=pieces,
        # Some vocabularies add runs of whitespace, which are ordinary text.
        markers={text: token for text, token in spelled.items() if len(text.strip()) > 1},
        controls=frozenset({token for token, entry in added.items() if entry.special} | ends),
        ends=frozenset(ends),
        tokenize=tokenize,
        bos=tokenizer.bos_token_id,
        eos=tokenizer.eos_token_id,
        adds_bos=tokenizer.encode("a")[0] == tokenizer.bos_token_id,
        adds_space=tokenizer.encode("a", add_special_tokens=False) != tokenize("a"),
        stripping=frozenset(token for token, entry in added.items() if entry.rstrip),
    )


def _without_additions(tokenizer: Tokenizer) -> Tokenizer:
    """A copy that puts no space before a text, and neither pads nor cuts it."""

    def neutral(step: dict[str, Any]) -> dict[str, Any]:
        match step.get("type"):
            case "Prepend":
                return {"type": "Sequence", "normalizers": []}
            case "Metaspace":
                return step | {"prepend_scheme": "never"}
            case "ByteLevel":
                return step | {"add_prefix_space": False}
        return step

    settings = json.loads(tokenizer.to_str(), object_hook=neutral)
    return Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": None}))
