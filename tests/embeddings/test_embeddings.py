"""/v1/embeddings on the real MiniLM, served beside a chat model."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner

import gramway_llamacpp
from gramway.cli import main
from gramway.engine.backend import BackendOptions
from gramway.engine.embedding.inputs import tokens_of
from gramway.errors import SetupError
from gramway.protocol import Embed
from tests.support import batching, checkpoints
from tests.support.collector import Scrape
from tests.support.embedding import MINILM, TEXTS, cosines, embedding_worker, mean_pooled
from tests.support.fleet import Fleet
from tests.support.processes import until

CLS, SEP = 101, 102
TOO_LONG = "A long story about nothing much. " * 60


@pytest.fixture(scope="module")
def both():
    with Fleet() as fleet:
        stack = fleet.gateway("--max-inputs", "300")
        fleet.worker()
        with embedding_worker(stack):
            yield stack


def post(stack, input, **fields):
    return stack.http.post("/v1/embeddings", json={"input": input, **fields})


def vectors(stack, input, **fields):
    reply = post(stack, input, **fields).raise_for_status().json()
    assert [entry["index"] for entry in reply["data"]] == list(range(len(reply["data"])))
    return np.array([entry["embedding"] for entry in reply["data"]])


def test_the_vectors_are_those_of_sentence_transformers(both):
    texts = [*TEXTS, "नमस्ते दुनिया, आप कैसे हैं?", "x" * 150, "a [SEP] b [CLS]"]
    reply = both.openai.embeddings.create(model=MINILM, input=texts)
    ours = [entry.embedding for entry in reply.data]
    cut = vectors(both, [TOO_LONG, " " * 50_000 + TOO_LONG * 1000], truncate=True)
    assert cosines([*ours, *cut], mean_pooled([*texts, TOO_LONG, TOO_LONG])).min() > 0.9999
    assert np.linalg.norm(ours, axis=1) == pytest.approx(1, abs=1e-5)
    assert reply.model == MINILM


def test_a_gguf_gives_the_same_vectors_with_llama_cpps_tokenizer(both):
    model = gramway_llamacpp.load(gramway_llamacpp.pull(MINILM), BackendOptions(threads=1))
    ours = model.embed(tokens_of(Embed(tuple(TEXTS)), model))
    assert cosines(ours, vectors(both, TEXTS)).min() > 0.9999


def test_every_form_of_input_and_output_agrees(both):
    asked = {"model": MINILM, "prompt": "Hello, world"}
    tokens = both.http.post("/tokenize", json=asked).json()["tokens"]
    assert (tokens[0], tokens[-1], len(tokens)) == (CLS, SEP, 5)
    (wanted,) = vectors(both, "Hello, world")
    for input in (["Hello, world"], tokens, [tokens]):
        assert vectors(both, input).tolist() == [wanted.tolist()]
    reply = post(both, [tokens, "Hi"], encoding_format="base64").json()
    decoded = np.frombuffer(base64.b64decode(reply["data"][0]["embedding"]), "<f4")
    assert decoded == pytest.approx(wanted, abs=1e-3)
    assert reply["usage"] == {"prompt_tokens": 8, "total_tokens": 8}


def test_fewer_dimensions_are_the_first_ones_normalized_again(both):
    (whole,), (short,) = vectors(both, "Hello"), vectors(both, "Hello", dimensions=64)
    assert short == pytest.approx(whole[:64] / np.linalg.norm(whole[:64]), abs=1e-6)


def test_requests_that_share_passes_get_their_own_vectors(both):
    texts = [f"Ticket number {number}" for number in range(12)]
    alone = [vectors(both, text)[0] for text in texts]
    with ThreadPoolExecutor(13) as pool:
        large = pool.submit(vectors, both, [TEXTS[-1]] * 8)
        together = [found[0] for found in pool.map(lambda text: vectors(both, text), texts)]
    assert cosines(together, alone).min() > 0.9999
    assert cosines(large.result(), vectors(both, TEXTS[-1])).min() > 0.9999


@pytest.mark.parametrize(
    ("fields", "code", "param", "words"),
    [
        ({"input": ["a", TOO_LONG]}, "context_length_exceeded", "input[1]", "has 422"),
        ({"input": TOO_LONG * 3000}, "context_length_exceeded", "input[0]", "0 characters"),
        ({"input": "f" * 4_000_000}, "context_length_exceeded", "input[0]", "0 characters"),
        ({"input": [[5] * 257]}, "context_length_exceeded", "input[0]", "length is 256 tokens"),
        ({"input": [[5], [90_000]]}, "invalid_request", "input[1]", "have it send text"),
        ({"input": [[5], []]}, "invalid_request", "input[1]", "is empty"),
        ({"input": []}, "invalid_request", "input", "empty list"),
        ({"input": ["a", 5]}, "invalid_request", "input", "mixes"),
        ({"input": ["a", None]}, "invalid_request", "input[1]", "null"),
        ({"input": ["a"] * 301}, "limit_exceeded", "input", "--max-inputs"),
        ({"input": "a", "dimensions": 385}, "invalid_request", "dimensions", "only 384"),
        ({"input": "a", "model": "m"}, "unsupported_by_model", "model", f"Use {MINILM}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(both, fields, code, param, words):
    reply = both.http.post("/v1/embeddings", json=fields)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"], error["param"]) == (400, code, param)
    assert words in error["message"]


def test_each_kind_of_request_finds_its_model_unnamed(both):
    assert both.post("say:hi").json()["model"] == "m"
    assert post(both, "hi").json()["model"] == MINILM
    assert both.http.post("/tokenize", json={"content": "h"}).json()["tokens"] == [ord("h")]
    assert "/v1/embeddings" in both.post(model=MINILM).json()["error"]["message"]
    listed = both.http.get(f"/v1/models/{MINILM}").json()
    assert listed["capabilities"] == ["embeddings"]
    assert (listed["dimensions"], listed["context_length"]) == (384, 256)
    shown = CliRunner().invoke(main, ["status", "--url", both.url]).output
    assert re.search(rf"{MINILM} .* embeddings", shown)


def test_a_batch_embeds_its_rows_and_a_bad_one_fails_alone(both):
    bodies = {
        "floats": {"input": TEXTS[:2]},
        "base64": {"input": TEXTS[0], "model": MINILM, "encoding_format": "base64"},
        "long": {"input": TOO_LONG},
    }
    lines = [json.dumps({"custom_id": id, "body": body}) for id, body in bodies.items()]
    batch = batching.ended(both, batching.submit(both, lines, "/v1/embeddings"))
    done, (failed,) = batching.results(both, batch)
    replies = {row["custom_id"]: row["response"]["body"] for row in done}
    found = [entry["embedding"] for entry in replies["floats"]["data"]]
    found.append(np.frombuffer(base64.b64decode(replies["base64"]["data"][0]["embedding"]), "<f4"))
    assert cosines(found, vectors(both, [*TEXTS[:2], TEXTS[0]])).min() > 0.9999
    assert (failed["custom_id"], failed["error"]["code"]) == ("long", "context_length_exceeded")
    assert batch.usage.input_tokens == sum(r["usage"]["prompt_tokens"] for r in replies.values())


def test_embeddings_are_counted(both):
    def counted():
        scrape, model = Scrape(both), {"gen_ai_request_model": MINILM}
        done = {"gen_ai_operation_name": "embeddings", "gramway_outcome": "completed"}
        requests = scrape("gramway_requests_total", gramway_constraint="none", **done)
        return np.array([requests, scrape("gramway_tokens_total", **model)])

    before = counted()
    post(both, ["one two", "three"])
    until(lambda: (counted() - before).tolist() == [1, 7], 10)


def test_a_job_survives_its_worker(both):
    with ThreadPoolExecutor(1) as pool, embedding_worker(both, "twin", dies=True) as first:
        asked = pool.submit(vectors, both, TEXTS[:3], model="twin")
        first.join(60)
        assert first.exitcode == 1
        with embedding_worker(both, "twin"):
            assert cosines(asked.result(), vectors(both, TEXTS[:3], model=MINILM)).min() > 0.9999
    until(lambda: both.http.get("/v1/models/twin").status_code == 404)


def test_inspect_describes_the_vectors(both):
    shown = CliRunner().invoke(main, ["inspect", MINILM, "--backend", "llamacpp"]).output
    assert "F16" in shown
    assert "384 dimensions, mean pooling, normalized" in shown
    assert "32 slots of 256 tokens" in shown
    assert "Sampling" not in shown


def save_for_sentence_transformers(folder, pooling, *further):
    names = ["Transformer", "Pooling", *further]
    paths = ["", *(f"{number}_{name}" for number, name in enumerate(names) if number)]
    modules = [{"path": p, "type": f"models.{n}"} for p, n in zip(paths, names, strict=True)]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))


def test_a_language_model_is_pooled_by_its_last_token_however_long_the_input(own_cache, tmp_path):
    config = checkpoints.CONFIGS["dense"]()
    torch.manual_seed(0)
    reference = transformers.LlamaForCausalLM(config)
    reference.save_pretrained(folder := tmp_path / "tiny")
    transformers.TokenizersBackend.from_pretrained(checkpoints.SMALL_MODEL).save_pretrained(folder)
    save_for_sentence_transformers(folder, {"pooling_mode": "lasttoken"})
    model = gramway_llamacpp.load(f"{folder}:F32", BackendOptions(threads=1, kv_type="q8_0"))
    assert str(model.shape) == "32 dimensions, last pooling, not normalized"
    assert model.description.warnings == ("--kv-type has no effect on an embedding model.",)
    for inputs in ([range(100, 1200)], [range(7, 30), range(50, 53)]):
        theirs = [reference.model(torch.tensor([own])).last_hidden_state[0, -1] for own in inputs]
        assert model.embed(inputs) == pytest.approx(torch.stack(theirs).detach().numpy(), abs=0.02)
    for pooling, further, cause in (
        ({"pooling_mode_max_tokens": True}, (), "pools by max_tokens"),
        ({"pooling_mode": ["mean", "cls"]}, (), "pools by mean and cls"),
        ({"pooling_mode": "mean"}, ("Dense",), "Pooling, Dense"),
        ([], (), "can't be read"),
    ):
        save_for_sentence_transformers(folder, pooling, *further)
        with pytest.raises(SetupError, match=cause):
            gramway_llamacpp.load(f"{folder}:F32", BackendOptions(threads=1))
