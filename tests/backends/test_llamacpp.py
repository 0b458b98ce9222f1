import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from gramway.engine.backend import BackendOptions
from gramway.engine.prompt.template import ChatTemplate
from gramway.engine.sizing import HOST, Size, summary
from gramway.errors import SetupError
from gramway.names import served_name
from gramway.protocol import Turn
from gramway_llamacpp import load, native
from gramway_llamacpp.device import check_placement
from gramway_llamacpp.fit import fit
from gramway_llamacpp.footprint import footprints
from gramway_llamacpp.model import Model
from gramway_llamacpp.parameters import batch_size, kv_layout
from gramway_llamacpp.resolve import resolve
from gramway_llamacpp.sight import Sight
from tests.support.checkpoints import TEXT, mixture_of_experts
from tests.support.decoding import chunk_of, job, logits_of, on_disk, run
from tests.support.masks import schema
from tests.support.processes import SMALL_MODEL


def test_a_converted_model_computes_what_transformers_does(sentencepiece):
    folder, model, tokenizer = sentencepiece
    backend = load(f"{folder}:F32", BackendOptions())
    template = ChatTemplate(backend.chat_template, backend.vocabulary)
    _, text = template.render([Turn("user", TEXT + " é")], {})
    tokens = backend.vocabulary.encode(text)
    assert tokens == tokenizer.encode(TEXT + " é").ids
    expected = model(torch.tensor([tokens])).logits[0].detach().numpy()
    (logits,) = logits_of(backend, [chunk_of(0, 0, tokens, len(tokens))])
    np.testing.assert_allclose(logits, expected, atol=0.05)
    assert backend.vocabulary.ends == {2, 3}


def test_a_sentencepiece_model_answers_under_a_mask(sentencepiece):
    backend = load(str(sentencepiece[0]), BackendOptions())
    shape = {
        "properties": {"the é": {"type": "string", "maxLength": 9}},
        "required": ["the é"],
        "type": "object",
    }
    answers = run(job("hi", schema(shape, extra=False), n=4), backend=backend)
    assert all(len(json.loads(answer.text)["the é"]) <= 9 for answer in answers)


def test_a_model_is_converted_once_and_again_when_it_changes(sentencepiece):
    folder = sentencepiece[0]
    first = resolve(str(folder))
    stamp = first.stat().st_mtime_ns
    assert resolve(str(folder)).stat().st_mtime_ns == stamp
    (folder / "config.json").write_text((folder / "config.json").read_text() + "\n")
    assert resolve(str(folder)) != first
    assert resolve(f"{folder}:q4_0").stat().st_size < first.stat().st_size


def test_the_small_model_tokenizes_as_its_own_tokenizer_does():
    vocabulary = Model(resolve(SMALL_MODEL), vocabulary_only=True).vocabulary()
    text = 'It\'s 2048 km,\n\n  "naïve" 字 {"a": [1.5]}'
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    assert vocabulary.encode(text) == tokenizer.encode(text)


def planned(folder, **given):
    """The size and the host's footprint that a model would have."""
    options = BackendOptions(**given)
    size, taken = fit(Model(resolve(str(folder)), options, outline=True), options, Sight())
    return size, taken[HOST]


@pytest.mark.parametrize("kind", ["dense", "sliding", "hybrid", "recurrent"])
def test_the_memory_that_is_foreseen_is_what_is_taken(tiny, kind):
    backend = load(str(tiny[kind]), BackendOptions(3, 1024))
    assert backend.description.memory == summary(footprints(backend._context.handle))
    foreseen, taken = (
        planned(tiny[kind], slots=3, context=1024)[1],
        footprints(backend._context.handle)[HOST],
    )
    assert foreseen.kv_cache == taken.kv_cache > 0
    assert foreseen.compute == pytest.approx(taken.compute, rel=0.01)
    assert foreseen.weights == pytest.approx(taken.weights, rel=0.01)


def test_the_cache_costs_what_its_pool_its_type_and_its_windows_need(tiny):
    def cache(kind, **given):
        return planned(tiny[kind], slots=4, context=2048, **given)[1].kv_cache

    token = 2 * 32 * 4  # A key and a value of 32 numbers in f32, in one layer.
    assert cache("dense") == cache("dense", kv_layout="split") == 2 * token * 4 * 2048
    assert cache("dense", kv_tokens=2048) == cache("dense") / 4
    assert cache("dense", kv_type="f16") == cache("dense") / 2
    assert cache("dense", kv_type="q8_0") == cache("dense") * 34 / 128
    assert cache("sliding") == token * (4 * 2048 + 5 * 256)  # llama.cpp rounds windows up to 256.


def test_room_is_left_for_a_draft_model_and_next_token_layers(tiny):
    dense, sliding = (planned(tiny[kind])[1] for kind in ("dense", "sliding"))
    assert planned(tiny["dense"], draft_model=str(tiny["sliding"]))[1] == dense + sliding
    assert planned(tiny["mtp"], mtp=True)[1].kv_cache > 1.9 * planned(tiny["mtp"])[1].kv_cache


@pytest.mark.parametrize("kv_type", ["f16", "bf16", "q8_0", "q4_0"])
def test_a_rounder_cache_gives_nearly_the_same_logits(tiny, kv_type):
    exact, rounded = (
        logits_of(load(str(tiny["dense"]), options), [chunk_of(0, 0, range(40, 60), 20)])[0]
        for options in (BackendOptions(), BackendOptions(kv_type=kv_type))
    )
    assert 0 < np.abs(exact - rounded).mean() < (0.3 if kv_type == "q4_0" else 0.03)


def test_prefix_files_are_kept_apart_by_the_caches_type_and_layout(tiny, tmp_path, caplog):
    def cached(**given):
        backend = load(str(tiny["dense"]), replace(BackendOptions(2, 256), **given))
        prefixes = on_disk(tmp_path, 1 << 30, model=backend.description)
        asked = job("one long opening, " * 9, max_tokens=1)
        return run(asked, backend=backend, prefixes=prefixes)[0].cached > 0

    kinds = [{}, {"kv_type": "q8_0"}, {"kv_layout": "split"}, {"kv_layout": "split", "slots": 3}]
    assert [cached(**kind) for kind in kinds * 2] == [False] * 4 + [True] * 4
    assert cached(slots=3, kv_tokens=300)
    assert "not reused" not in caplog.text


def test_a_cache_larger_than_the_machine_is_refused(tiny, monkeypatch):
    monkeypatch.setattr(native, "free_memory", lambda gpus: {HOST: 10**9})
    numbers = r"64 slots of 32,768 tokens\. The machine has 1\.0 GB.* KV cache 1\.1 GB"
    with pytest.raises(SetupError, match=rf"{numbers}.*--kv-tokens.*--kv-type q8_0"):
        load(str(tiny["dense"]), BackendOptions(64, 32768))
    assert planned(tiny["dense"], slots=64, context=32768, kv_tokens=65536)[0] == Size(
        64, 32768, 65536
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"cpu_moe": True}, "--cpu-moe needs a GPU"),
        ({"tensor_split": (3, 1)}, "--tensor-split needs a GPU"),
        ({"mtp": True}, "has no next-token layers"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(tiny, given, cause):
    with pytest.raises(SetupError, match=cause):
        load(str(tiny["dense"]), BackendOptions(gpu_layers=0, **given))


def test_weights_are_placed_only_where_they_can_be():
    options = BackendOptions(cpu_moe=True, tensor_split=(3, 1))
    check_placement(options, 2, has_experts=True)
    with pytest.raises(SetupError, match="--cpu-moe needs a mixture of experts"):
        check_placement(options, 2, has_experts=False)
    with pytest.raises(SetupError, match="a share for each GPU: 3, and not 2"):
        check_placement(options, 3, has_experts=True)


def test_cpu_moe_moves_the_experts_and_nothing_else(llama_source, tmp_path, caplog):
    path = mixture_of_experts(tmp_path, llama_source)
    with caplog.at_level("DEBUG", "llama.cpp"):
        model = Model(path, BackendOptions(cpu_moe=True))
    moved = set(re.findall(r"tensor (\S+) .* overridden", caplog.text))
    parts = ("up", "gate", "down")
    assert moved == {f"blk.{i}.ffn_{part}_exps.weight" for i in (0, 1) for part in parts}
    assert model.has_experts()


@pytest.mark.parametrize(
    ("gpus", "given", "layout", "batch"),
    [
        ([], {"slots": 8}, "unified", 64),
        (["MTL0"], {"slots": 8}, "unified", 512),
        (["CUDA0"], {}, "unified", 2048),
        (["CUDA0"], {"slots": 8}, "split", 2048),
        (["CUDA0"], {"slots": 8, "kv_tokens": 9000}, "unified", 2048),
        (["CUDA0"], {"slots": 8, "kv_layout": "unified"}, "unified", 2048),
    ],
)
def test_only_cuda_takes_llama_servers_defaults(gpus, given, layout, batch):
    assert (kv_layout(BackendOptions(**given), gpus), batch_size(gpus, 0)) == (layout, batch)
    assert batch_size(gpus, window=1024) == min(batch, 512)


def test_a_folders_gguf_is_chosen_by_quantization(tmp_path):
    names = [
        "m-BF16.gguf",
        "m-Q4_K_M-00002-of-00002.gguf",
        "m-Q4_K_M-00001-of-00002.gguf",
        "m.q8_0.gguf",
        "mmproj-F16.gguf",
    ]
    for name in names:
        (tmp_path / name).touch()
    assert resolve(str(tmp_path)).name == "m.q8_0.gguf"
    assert resolve(f"{tmp_path}:q4_k_m").name == "m-Q4_K_M-00001-of-00002.gguf"
    with pytest.raises(SetupError, match="has no F16"):
        resolve(f"{tmp_path}:F16")
    with pytest.raises(SetupError, match="can't load"):
        load(str(tmp_path), BackendOptions())
    assert served_name(str(tmp_path / "m-BF16.gguf")) == "m-BF16"
    assert served_name("owner/repo:Q4_K_M") == "owner/repo"
