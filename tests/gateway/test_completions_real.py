"""/v1/completions on SmolLM2-135M."""

import numpy as np
import torch
import transformers

from tests.support.processes import SMALL_MODEL

TEXT = "The capital of France is Paris. Café au lait costs 3 € there."


def test_a_prompts_logprobs_are_those_of_transformers(real):
    ids = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)(TEXT).input_ids
    assert real.http.post("/tokenize", json={"prompt": TEXT}).json()["tokens"] == ids
    model = transformers.AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    rows = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    theirs = [rows[at, token].item() for at, token in enumerate(ids[1:])]
    asked = {"prompt": TEXT, "echo": True, "logprobs": 0, "max_tokens": 0}
    (choice,) = real.openai.completions.create(model=SMALL_MODEL, **asked).choices
    errors = np.abs(np.subtract(choice.logprobs.token_logprobs[1:], theirs))
    assert errors.mean() < 0.25  # Q8_0 gives 0.1, and a shift by one token would give 5.
