"""A GGUF file, loaded: its metadata and its vocabulary."""

import ctypes
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import llama_cpp as lib

from gramway.engine.backend import BackendOptions
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import SetupError
from gramway_llamacpp import native

END_TOKENS_KEY = "gramway.end_token_ids"  # Written by our converter, from generation_config.json.
_SPACE_KEY = "tokenizer.ggml.add_space_prefix"
_CONTROL = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_UNKNOWN
_USER_DEFINED = lib.LLAMA_TOKEN_ATTR_USER_DEFINED
# Matches blk.0.ffn_up_exps, but not a shared expert, whose name ends in shexp.
_EXPERTS = rb"\.ffn_(up|down|gate)\w*exps"
_SAMPLING_KEYS = {  # A request's field, and its GGUF key after "general.sampling.".
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}
_ON_CPU = BackendOptions(gpu_layers=0)


class _Placement(ctypes.Structure):
    """A llama_model_tensor_buft_override: the buffer for tensors whose names match a pattern."""

    _fields_ = [("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p)]


class Model:
    def __init__(
        self,
        path: Path,
        options: BackendOptions = _ON_CPU,
        *,
        vocabulary_only: bool = False,
        outline: bool = False,
        adds_space: bool = False,
    ) -> None:
        """With `outline`, no weights are read, and contexts only count the memory they would take.

        With `adds_space`, the tokenizer puts SentencePiece's leading space before each text.
        """
        native.initialise()
        # A prompt is tokenized in parts, so `Vocabulary` adds SentencePiece's leading space itself,
        # where it belongs.
        overrides = (lib.llama_model_kv_override * 2)()
        overrides[0].key, overrides[0].tag = _SPACE_KEY.encode(), lib.LLAMA_KV_OVERRIDE_TYPE_BOOL
        parameters = lib.llama_model_default_params()
        parameters.kv_overrides = None if adds_space else overrides
        parameters.load_mtp = options.mtp
        parameters.n_gpu_layers, parameters.vocab_only = options.gpu_layers, vocabulary_only
        if outline:
            parameters.no_alloc, parameters.load_mode = True, lib.LLAMA_LOAD_MODE_NONE
        # The list ends with an empty entry, and must stay alive as long as the model.
        if options.cpu_moe:
            self._placements = (_Placement * 2)(_Placement(_EXPERTS, native.cpu_buffer_type()))
            parameters.tensor_buft_overrides = ctypes.addressof(self._placements)
        if shares := options.tensor_split:
            self._shares = (ctypes.c_float * max(lib.llama_max_devices(), len(shares)))(*shares)
            parameters.tensor_split = self._shares
        handle = lib.llama_model_load_from_file(bytes(path), parameters)
        vocab = handle and lib.llama_model_get_vocab(handle)
        if not handle or not vocab:
            raise SetupError(f"llama.cpp can't load {path}: {native.recent_errors()}")
        self.path, self.handle, self._vocab = path, handle, vocab
        self.gpus = native.gpus_of(handle) if options.gpu_layers else []
        self.size: int = lib.llama_model_size(handle)  # The bytes of its weights.
        # The context that it was trained for.
        self.trained: int = lib.llama_model_n_ctx_train(handle)
        # The sliding window in tokens, or 0 if it has none.
        self.window: int = lib.llama_model_n_swa(handle)
        self.next_token_layers: int = lib.llama_model_n_layer_nextn(handle)

    def close(self) -> None:
        lib.llama_model_free(self.handle)

    def metadata(self, key: str) -> str:
        return _text(partial(lib.llama_model_meta_val_str, self.handle, key.encode()))

    def chat_template(self, options: BackendOptions) -> str:
        return options.chat_template or self.metadata("tokenizer.chat_template")

    def sampling(self) -> dict[str, str]:
        """The sampling values that the model's authors recommend."""
        found = {name: self.metadata(f"general.sampling.{k}") for name, k in _SAMPLING_KEYS.items()}
        return {name: value for name, value in found.items() if value}

    def temperatures(self) -> dict[str, float]:
        prefix, found = f"{self.metadata('general.architecture')}.decision.temperature.", {}
        for index in range(lib.llama_model_meta_count(self.handle)):
            key = _text(partial(lib.llama_model_meta_key_by_index, self.handle, index))
            if key.startswith(prefix):
                text = self.metadata(key)
                if not re.fullmatch(r"\d+(\.\d+)?", text) or not float(text):
                    raise SetupError(f"{self.path.name} has {text!r} for {key}, not a temperature.")
                found[key.removeprefix(prefix)] = float(text)
        return found

    def description(self) -> str:
        kind = lib.llama_ftype_name(lib.llama_model_ftype(self.handle)).decode()
        return f"{lib.llama_model_n_params(self.handle) / 1e6:,.0f}M parameters, {kind}"

    def is_f32(self) -> bool:
        return bool(lib.llama_model_ftype(self.handle) == lib.LLAMA_FTYPE_ALL_F32)

    def has_experts(self) -> bool:
        count = self.metadata(f"{self.metadata('general.architecture')}.expert_count")
        return count not in ("", "0")

    def is_stateful(self) -> bool:
        """Whether any of its layers has a recurrent state."""
        handle = self.handle
        return bool(lib.llama_model_is_recurrent(handle) or lib.llama_model_is_hybrid(handle))

    def vocabulary(self) -> Vocabulary:
        vocab = self._vocab
        tokens = range(lib.llama_vocab_n_tokens(vocab))
        attributes = [lib.llama_vocab_get_attr(vocab, token) for token in tokens]
        pieces = [self.piece(token) for token in tokens]
        ends = {token for token in tokens if lib.llama_vocab_is_eog(vocab, token)}
        ends.update(map(int, self.metadata(END_TOKENS_KEY).split()))
        controls = {token for token in tokens if attributes[token] & _CONTROL} | ends
        added = (t for t in tokens if t in controls or attributes[t] & _USER_DEFINED)
        spelled = {pieces[token].decode(errors="replace"): token for token in added}
        sentencepiece = lib.llama_vocab_type(vocab) == lib.LLAMA_VOCAB_TYPE_SPM
        bos, eos = lib.llama_vocab_bos(vocab), lib.llama_vocab_eos(vocab)
        return Vocabulary(
            pieces=pieces,
            # Some vocabularies add runs of whitespace, which are ordinary text.
            markers={text: token for text, token in spelled.items() if len(text.strip()) > 1},
            controls=frozenset(controls),
            ends=frozenset(ends),
            tokenize=self._tokenize,
            bos=bos if bos >= 0 else None,
            eos=eos if eos >= 0 else None,
            adds_bos=lib.llama_vocab_get_add_bos(vocab),
            adds_space=sentencepiece and self.metadata(_SPACE_KEY) != "false",
            stripping=frozenset(t for t in tokens if attributes[t] & lib.LLAMA_TOKEN_ATTR_RSTRIP),
        )

    def piece(self, token: int, room: int = 64) -> bytes:
        out = ctypes.create_string_buffer(room)
        size = lib.llama_token_to_piece(self._vocab, token, out, room, 0, True)
        return out.raw[:size] if size >= 0 else self.piece(token, -size)

    def _tokenize(self, text: str) -> list[int]:
        data = text.encode()
        out = (lib.llama_token * (3 * len(data) + 1))()  # A space may become three bytes.
        count = lib.llama_tokenize(self._vocab, data, len(data), out, len(out), False, False)
        return out[:count]


def _text(read: Callable[[Any, int], int]) -> str:
    """Call a function that fills a buffer as snprintf does."""
    out = ctypes.create_string_buffer(max(read(ctypes.create_string_buffer(1), 1), 0) + 1)
    read(out, len(out))
    return out.value.decode(errors="replace")
