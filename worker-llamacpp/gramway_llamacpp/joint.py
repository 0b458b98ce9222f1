"""Run Clef, a decision model, on llama.cpp. It takes tagged tokens, and scores each option."""

import ctypes
import math
from itertools import count
from typing import Any

import llama_cpp as lib

from gramway.engine.backend import BackendOptions
from gramway.engine.decisions.joint import DEFAULT_FORMAT_VERSION, TYPES, JointPrompt
from gramway.errors import SetupError
from gramway_llamacpp import native
from gramway_llamacpp.device import describe
from gramway_llamacpp.footprint import footprints
from gramway_llamacpp.model import Model
from gramway_llamacpp.parameters import common_parameters

ARCHITECTURE = "clef"
# llama.cpp sizes the head as if every token could be an option, so memory grows with the square of
# this.
DEFAULT_CONTEXT = 4096

# In enum llama_decision_order.
_QUESTION_TAGS, _OPTION_TAG = dict(zip(TYPES, count(1))), 4
# llama_batch_ext_set_decision_order is only exported from C++. These are its mangled names for the
# Itanium ABI and for MSVC.
_TAGGER_NAMES = (
    "_Z34llama_batch_ext_set_decision_orderP15llama_batch_exti20llama_decision_order",
    "?llama_batch_ext_set_decision_order@@YA_NPEAUllama_batch_ext@@HW4llama_decision_order@@@Z",
)


class Clef:
    def __init__(self, model: Model, options: BackendOptions) -> None:
        name = model.path.name
        self.vocabulary = model.vocabulary()
        self.template = model.metadata("tokenizer.chat_template.systemone")
        if not self.template:
            raise SetupError(f"{name} has no systemone template. Convert it again with llama.cpp.")
        version = model.metadata(f"{ARCHITECTURE}.decision.prompt_format_version")
        if version and not version.isdecimal():
            raise SetupError(f"{name} has {version!r} for its prompt format's version.")
        self.format_version = int(version or DEFAULT_FORMAT_VERSION)
        self.context = options.context or min(model.trained, DEFAULT_CONTEXT)
        self._tag = _tagger()
        parameters = common_parameters(model, options)
        parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = self.context
        parameters.embeddings, parameters.pooling_type = True, lib.LLAMA_POOLING_TYPE_NONE
        context = lib.llama_init_from_model(model.handle, parameters)
        batch = context and lib.llama_batch_ext_init(context)
        if not context or not batch:
            advice = "Try a smaller --context."
            raise SetupError(f"llama.cpp can't run {name}: {native.recent_errors()}. {advice}")
        self._context, self._batch = context, batch
        self.description = describe(model, options, footprints(context))

    def score(self, prompt: JointPrompt) -> list[list[float]]:
        if len(prompt.tokens) > self.context:  # llama.cpp would abort the process.
            raise ValueError(f"{len(prompt.tokens)} tokens don't fit a pass of {self.context}")
        batch = self._batch
        lib.llama_batch_ext_clear(batch)
        for position, token in enumerate(prompt.tokens):
            if lib.llama_batch_ext_add_token(batch, 0, token) != position:
                raise RuntimeError(f"llama.cpp refused token {token}")
            lib.llama_batch_ext_set_pos(batch, position, ctypes.byref(lib.llama_pos(position)))
            lib.llama_batch_ext_set_output_embd(batch, position, True)
        for question in prompt.questions:
            for position in question.instructions:
                self._tag(batch, position, _QUESTION_TAGS[question.type])
            for option in question.options:
                for position in option:
                    self._tag(batch, position, _OPTION_TAG)
        if status := lib.llama_process(self._context, lib.LLAMA_PROCESS_TYPE_ENCODE, batch):
            raise RuntimeError(f"llama.cpp failed to score ({status}): {native.recent_errors()}")
        # The first embeddings, of one number each, are the options' scores.
        rows = (lib.llama_get_embeddings_ith(self._context, row)[0] for row in count())
        scores = [[next(rows) for _ in question.options] for question in prompt.questions]
        if not all(math.isfinite(score) for row in scores for score in row):
            raise RuntimeError("llama.cpp gave a score that is not finite")
        return scores


def _tagger() -> Any:
    for name in _TAGGER_NAMES:
        if function := getattr(lib.llama_cpp._lib, name, None):
            function.argtypes = ctypes.c_void_p, ctypes.c_int32, ctypes.c_int
            function.restype = ctypes.c_bool
            return function
    raise SetupError("This build of llama.cpp doesn't export the call that Clef models need.")
