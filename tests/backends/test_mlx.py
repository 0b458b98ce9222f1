import gc
import io
import json
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import mlx.core as mx
import mlx_lm
import numpy as np
import pytest
import torch
import transformers
from mlx_lm.models import deepseek_v3, gemma2, llama, mamba, plamo3

import gramway_llamacpp
from gramway.engine.backend import BackendOptions
from gramway.engine.choosing.logprobs import log_softmax
from gramway.engine.choosing.mask import Mask
from gramway.engine.choosing.shortlist import sweep
from gramway.engine.identity import fingerprint
from gramway.engine.sizing import Size
from gramway.errors import SetupError
from gramway.probabilities import softmax
from gramway.protocol import Choice
from gramway_llamacpp.model import Model
from gramway_mlx import load
from gramway_mlx.groups import SMALLEST
from gramway_mlx.memory import BUFFER_POOL, Memory
from gramway_mlx.vocabulary import read_vocabulary
from tests.support.deciding import TEAM, decide, decision, scores
from tests.support.decoding import chunk_of, job, logits_of, run
from tests.support.processes import SMALL_MODEL

OPTIONS = BackendOptions(2, 256)
TOKENS = list(range(300, 310))
TEXT = 'It\'s 2048  12 km,\n\n  "naïve" 字 {"a": [1.5]} <|im_end|>'


def logits(backend, tokens=TOKENS):
    return logits_of(backend, [chunk_of(0, 0, tokens, len(tokens))])[0]


def test_the_two_backends_agree_on_the_small_model():
    name = f"{SMALL_MODEL}:F32"
    ours, theirs = load(name, OPTIONS), gramway_llamacpp.load(name, OPTIONS)
    assert fingerprint(ours) == fingerprint(theirs)
    assert ours.vocabulary.encode(TEXT) == theirs.vocabulary.encode(TEXT)
    assert ours.vocabulary.markers == theirs.vocabulary.markers
    tokens = ours.vocabulary.encode("The capital of France is Paris, and that of Italy is")
    a, b = (np.exp([log_softmax(row) for row in logits(each, tokens)]) for each in (ours, theirs))
    assert np.abs(a - b).max() < 0.001
    assert ours.vocabulary.pieces[a[-1].argmax()] == b" Rome"
    (a,), (b,) = (decide(each, decision(questions={"team": TEAM})) for each in (ours, theirs))
    assert softmax(scores(a), 1) == pytest.approx(softmax(scores(b), 1), abs=0.005)


def test_the_small_model_answers_under_a_mask():
    question = job("Capital of France?", Choice(("Oslo", "Paris")), sampling={"temperature": 0})
    (answer,) = run(question, backend=load(SMALL_MODEL, OPTIONS))
    assert (answer.text, answer.finish) == ("Paris", "stop")


def test_a_sentencepiece_vocabulary_reads_as_on_llama_cpp(sentencepiece):
    folder = str(sentencepiece[0])
    ours, theirs = load(folder, OPTIONS), gramway_llamacpp.load(f"{folder}:F32", OPTIONS)
    assert fingerprint(ours) == fingerprint(theirs)
    for field in ("markers", "controls", "ends", "adds_space", "bos", "eos"):
        assert getattr(ours.vocabulary, field) == getattr(theirs.vocabulary, field)
    for text in ("the weather", " in the é", "<s>"):
        assert ours.vocabulary.encode(text) == theirs.vocabulary.encode(text)


def test_rope_settings_are_read_where_transformers_now_saves_them(sentencepiece):
    folder, model, _ = sentencepiece
    backend, tokens = load(str(folder), OPTIONS), list(range(100, 160))
    expected = model(torch.tensor([tokens])).logits[0].detach().numpy()
    with ThreadPoolExecutor(1) as engine:  # Scaled RoPE holds an array that is not a weight.
        found = engine.submit(logits, backend, tokens).result()
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_text_model_does_not_import_mlx_vlm(tiny, monkeypatch):
    monkeypatch.delitem(sys.modules, "gramway_mlx.vision.tower", raising=False)
    monkeypatch.delitem(sys.modules, "mlx_vlm", raising=False)
    backend = load(str(tiny["hybrid"]), OPTIONS)
    assert backend.vision is None
    assert "mlx_vlm" not in sys.modules
    assert not any("images" in warning for warning in backend.description.warnings)


def test_a_byte_level_vocabulary_reads_as_in_a_gguf_made_elsewhere(llama_source):
    tokenizer = transformers.TokenizersBackend.from_pretrained("openai-community/gpt2")
    gguf = llama_source / "models" / "ggml-vocab-gpt-2.gguf"
    theirs = Model(gguf, vocabulary_only=True).vocabulary()
    ours = read_vocabulary(tokenizer, len(theirs.pieces) + 7, [])
    assert ours.pieces == [*theirs.pieces, *[b""] * 7]
    assert ours.encode(TEXT) == theirs.encode(TEXT)


@pytest.mark.parametrize(
    ("ends", "others"),
    [
        (["<|end|>"], ["<|user|>"]),
        (["<turn|>", "<eos>", "<|tool_response>"], ["<|turn>"]),
        (["<|return|>", "<|call|>"], ["<|end|>", "<|start|>"]),
        (["<|calls|>", "<|flush|>"], ["<|end|>"]),
    ],
    ids=["phi", "gemma-4", "gpt-oss", "solar"],
)
def test_each_familys_turn_ends_where_it_does_on_llama_cpp(sentencepiece, ends, others):
    folder, _, tokenizer = sentencepiece
    saved = json.loads((folder / "tokenizer.json").read_text())
    for token, text in enumerate(ends + others, tokenizer.get_vocab_size()):
        saved["added_tokens"].append(saved["added_tokens"][0] | {"id": token, "content": text})
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    ours, theirs = (each(str(folder), OPTIONS).vocabulary for each in (load, gramway_llamacpp.load))
    assert set(map(ours.spelling, ours.ends)) == {"</s>", "<turn>", *ends}
    assert ours.ends == theirs.ends


def test_a_quantized_checkpoint_loads_and_a_suffix_quantizes_alike(tiny, tmp_path):
    mlx_lm.convert(str(tiny["sliding"]), tmp_path / "q", quantize=True, q_group_size=32, q_bits=8)
    stored, made, exact = (
        load(name, OPTIONS)
        for name in (str(tmp_path / "q"), f"{tiny['sliding']}:q8_0", str(tiny["sliding"]))
    )
    assert "8-bit" in stored.description.summary
    np.testing.assert_allclose(logits(stored), logits(made), atol=1e-4)
    assert 0 < np.abs(logits(stored) - logits(exact)).mean() < 0.1
    assert made.description.weights != exact.description.weights
    with pytest.raises(SetupError, match="quantized already"):
        load(f"{tmp_path / 'q'}:Q4", OPTIONS)


def test_a_half_precision_state_is_restored_exactly(tiny):
    backend = load(f"{tiny['hybrid']}:bf16", OPTIONS)
    logits(backend)
    backend.restore(1, backend.save(0))
    live, restored = (
        logits_of(backend, [chunk_of(slot, len(TOKENS), [5], 1)])[0] for slot in (0, 1)
    )
    assert np.array_equal(live, restored)


@pytest.mark.parametrize("kind", ["sliding", "hybrid"])
def test_chunks_of_different_lengths_share_one_pass(tiny, kind, monkeypatch):
    backend, shapes = load(str(tiny[kind]), OPTIONS), []
    network = backend._network
    monkeypatch.setattr(
        backend, "_network", lambda x, cache: shapes.append(x.shape) or network(x, cache)
    )
    logits_of(backend, [chunk_of(0, 0, TOKENS, 1), chunk_of(1, 0, TOKENS[:3], 2)])
    assert shapes == [(2, len(TOKENS))]


def test_a_model_that_would_take_in_padding_is_given_none():
    mx.random.seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "state_size": 4, "time_step_rank": 2}
    settings = {"num_hidden_layers": 2, "conv_kernel": 4, "use_bias": False, "use_conv_bias": True}
    memory = Memory(mamba.Model(mamba.ModelArgs("mamba", vocab_size=320, **sizes, **settings)))
    logits_of(memory, [chunk_of(0, 0, TOKENS, 0), chunk_of(1, 0, TOKENS[:3], 0)])
    after, whole = logits_of(
        memory, [chunk_of(1, 3, TOKENS[3:4], 1), chunk_of(2, 0, TOKENS[:4], 1)]
    )
    np.testing.assert_allclose(after, whole, atol=1e-4)


def wide_cache(layers=1, head_dim=256, **more):
    """A network whose keys and values, of 2 KB a token in each layer, are most of its memory."""
    mx.random.seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "head_dim": head_dim, "vocab_size": 320}
    counts = {"num_hidden_layers": layers, "num_attention_heads": 1, "num_key_value_heads": 1}
    network = llama.Model(llama.ModelArgs("m", rms_norm_eps=1e-5, **sizes, **counts, **more))
    mx.eval(network.parameters())  # As loading does.
    return Memory(network)


def fill(memory, slot, length):
    for start in range(0, length, 250):
        memory.forward([chunk_of(slot, start, range(min(250, length - start)), 0)])


def active():
    mx.synchronize()
    gc.collect()
    return mx.get_active_memory()


@pytest.mark.parametrize("window", [None, 16])
def test_memory_follows_what_each_slot_holds(window):
    kinds = ["full_attention", "sliding_attention" if window else "full_attention"]
    memory = wide_cache(layers=2, layer_types=kinds, sliding_window=window)
    before, lengths = active(), [2000, 10, 10, 10]
    for slot, length in enumerate(lengths):
        fill(memory, slot, length)
    held, spare = active() - before, 2 * 4 * (SMALLEST + 16)
    assert held <= memory.footprint(Size(4, 2000, sum(lengths))).kv_cache
    assert 2000 < held / 2048 < 2000 + (512 if window else 2000) + spare
    memory.truncate(0, 10)
    assert (active() - before) / 2048 < spare
    for slot in range(4):
        memory.truncate(slot, 0)
    assert active() <= before


@pytest.mark.parametrize(
    "act",
    [
        lambda memory: memory.forward([chunk_of(slot, 200, [5], 1) for slot in (2, 0, 15)]),
        lambda memory: memory.forward([chunk_of(slot, 200, [5] * 20, 1) for slot in (2, 0)]),
        lambda memory: (memory.truncate(3, 0), memory.fork(0, 3)),
    ],
    ids=["step", "several passes", "fork"],
)
def test_a_group_is_written_in_place(act):
    memory = wide_cache(layers=2)  # Without logits, the last layer computes no attention.
    fill(memory, 0, 200)
    for slot in range(1, 16):
        memory.fork(0, slot)
    before = active()
    mx.reset_peak_memory()
    act(memory)
    assert mx.get_peak_memory() - before < 2 * memory.saved_size(0)


def test_a_step_has_as_many_operations_for_many_slots_as_for_few(monkeypatch):
    def operations(slots):
        memory, graph = wide_cache(), io.StringIO()
        for slot in range(slots):
            fill(memory, slot, 300 if slot % 2 else 3)
        monkeypatch.setattr(mx, "async_eval", lambda *arrays: mx.export_to_dot(graph, *arrays))
        memory.forward([chunk_of(slot, 300 if slot % 2 else 3, [5], 1) for slot in range(slots)])
        monkeypatch.undo()
        return graph.getvalue().count("shape=rectangle")

    assert 0 < operations(24) <= operations(4) + 8  # Spare rows add a few slices.


@pytest.mark.parametrize("window", [None, 40])
def test_slots_keep_their_tokens_as_they_move_between_groups(window):
    kinds = ["full_attention", "sliding_attention" if window else "full_attention"]
    memory, lone = (wide_cache(2, 8, layer_types=kinds, sliding_window=window) for _ in range(2))
    chance, held = random.Random(0), [[] for _ in range(20)]
    for _ in range(30):
        a, b = chance.sample(range(len(held)), 2)
        del held[a][memory.truncate(a, chance.randint(0, len(held[a]))) :]
        memory.truncate(b, 0)
        memory.fork(source := (b + 1) % len(held), b)
        held[b] = list(held[source])
        chunks = [
            chunk_of(slot, len(held[slot]), chance.choices(range(320), k=count), 1)
            for slot in chance.sample(range(len(held)), chance.choice([3, 16]))
            for count in [chance.choice([1, 7, 90])]
        ]
        found = logits_of(memory, chunks)
        for chunk in chunks:
            held[chunk.slot] += chunk.tokens
        lone.truncate(0, 0)
        (alone,) = logits_of(lone, [chunk_of(0, 0, held[chunks[0].slot], 1)])
        np.testing.assert_allclose(found[0], alone, atol=alone.std() / 1000)
    assert min(map(len, held)) < SMALLEST < max(map(len, held)) / 2


@pytest.mark.parametrize(
    ("module", "own"),
    [
        (deepseek_v3, {"kv_lora_rank": 16, "q_lora_rank": 16}),  # It computes more from its keys.
        (gemma2, {}),  # It can't take a mask with a row for each chunk.
        (plamo3, {"sliding_window": 4, "sliding_window_pattern": 2}),  # Its mask outreaches that.
    ],
    ids=["deepseek", "gemma2", "plamo3"],
)
def test_batched_equals_alone_where_attention_is_unusual(module, own):
    mx.random.seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "vocab_size": 320}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    settings = {"model_type": "m", "rms_norm_eps": 1e-5} | sizes | counts | own
    memory = Memory(module.Model(module.ModelArgs.from_dict(settings)))
    fill(memory, 2, 9)
    together = logits_of(memory, [chunk_of(2, 9, [5], 1), chunk_of(0, 0, TOKENS[:3], 1)])
    for rows, tokens in zip(together, ([*range(9), 5], TOKENS[:3]), strict=True):
        memory.truncate(1, 0)
        (alone,) = logits_of(memory, [chunk_of(1, 0, tokens, 1)])
        np.testing.assert_allclose(rows, alone, atol=alone.std() / 1000)


def test_freed_buffers_do_not_pile_up():
    wide_cache()
    for megabytes in range(20, 40):
        mx.eval(mx.zeros(megabytes << 20, mx.uint8))
    mx.synchronize()
    assert mx.get_cache_memory() <= BUFFER_POOL + (40 << 20)


@pytest.mark.parametrize("width", [320, 4096, 5000])
def test_rows_come_with_their_peaks_and_without_a_copy(width):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    network = llama.Model(
        llama.ModelArgs("m", num_hidden_layers=1, rms_norm_eps=1e-5, vocab_size=width, **sizes)
    )
    calls = []
    chunks = [chunk_of(1, 0, TOKENS, 2), chunk_of(0, 0, TOKENS * 2, 1), chunk_of(2, 0, TOKENS, 0)]
    found = Memory(network).forward(chunks, lambda: calls.append(None))
    assert ([len(rows) for rows in found], len(calls)) == ([2, 1, 0], 1)
    for row in (*found[0], *found[1]):
        assert np.array_equal(row.peaks, sweep(row.logits, Mask.everything(width).words))
        assert not row.logits.base.flags.owndata


@pytest.mark.parametrize(
    "given",
    [
        {"kv_type": "q8_0"},
        {"kv_layout": "split"},
        {"cpu_moe": True},
        {"tensor_split": (1, 1)},
        {"mtp": True},
    ],
)
def test_llama_cpps_flags_are_refused_before_any_download(given):
    flag = "--" + next(iter(given)).replace("_", "-")
    with pytest.raises(SetupError, match=f"{flag} needs --backend llamacpp"):
        load("./no/such/model", BackendOptions(**given))


def test_a_gpu_gets_the_size_that_its_memory_holds(tiny, monkeypatch):
    def size_with(memory, **given):
        about = {"device_name": "M9", "max_recommended_working_set_size": memory}
        monkeypatch.setattr(mx, "device_info", lambda: about)
        return load(str(tiny["dense"]), BackendOptions(**given)).capabilities

    monkeypatch.setattr("gramway_mlx.backend._on_gpu", lambda: True)
    ample, tight = size_with(8 << 30), size_with(1400 << 20)
    assert (ample.slots, ample.kv_tokens) == (64, 64 * 2048)
    assert 4 < size_with(1400 << 20, draft_model=str(tiny["dense"])).slots < tight.slots < 64
    with pytest.raises(SetupError, match=r"GPU has 315 MB free, and would need: weights 6 MB"):
        size_with(300 << 20)


def test_weights_are_known_by_content(tiny, tmp_path):
    copy = shutil.copytree(tiny["dense"], tmp_path / "renamed")
    before = load(str(copy), OPTIONS).description.weights
    assert before == load(str(tiny["dense"]), OPTIONS).description.weights
    data = bytearray((copy / "model.safetensors").read_bytes())
    data[-4] ^= 1
    (copy / "model.safetensors").write_bytes(data)
    assert load(str(copy), OPTIONS).description.weights != before


def test_what_cannot_be_loaded_is_refused_with_its_cause(tiny, tmp_path):
    def refusal(name):
        with pytest.raises(SetupError) as caught:
            load(str(name), replace(OPTIONS, slots=1))
        return str(caught.value)

    folder = shutil.copytree(tiny["dense"], tmp_path / "m")
    assert "--backend llamacpp" in refusal(folder / "model-F32.gguf")
    assert "not to IQ1_S" in refusal(f"{folder}:IQ1_S")
    (folder / "chat_template.jinja").unlink()
    assert load(str(folder), OPTIONS).chat_template == ""
    (folder / "chat_template.jinja").write_text("{% if %}")
    assert "chat template is broken" in refusal(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "unheard_of"}))
    assert "unheard_of not supported" in refusal(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "xlm-roberta"}))
    assert "is an embedding model" in refusal(folder)
    shutil.copy(tiny["dense"] / "config.json", folder)
    (folder / "modules.json").write_text("[]")
    assert "is an embedding model" in refusal(folder)
    (folder / "model.safetensors").unlink()
    assert "--backend llamacpp" in refusal(folder)
