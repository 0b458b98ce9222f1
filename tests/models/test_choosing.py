"""Which file a name means, and what is refused before any weights are downloaded."""

import random

import gguf
import pytest

import gramway_llamacpp
import gramway_mlx
from gramway.engine.backend import BackendOptions
from gramway.engine.sizing import HOST
from gramway.errors import SetupError
from gramway.models.headers import without_weights
from gramway.names import served_name
from gramway_llamacpp import native
from gramway_llamacpp.resolve import fetch, resolve
from tests.support.checkpoints import configure, sentencepiece_llama

GPT_OSS = ["eagle3-gpt-oss-20b-BF16", "eagle3-gpt-oss-20b-Q8_0", "gpt-oss-20b-MXFP4"]
GEMMA = [
    *("MTP/gemma-Q8_0-MTP", "MTP/gemma-F16", "mtp-gemma", "imatrix_unsloth", "mmproj-F16"),
    *("gemma-Q4_K_M", "gemma-UD-Q4_K_M", "gemma-UD-Q4_K_XL", "gemma-UD-Q8_K_XL", "gemma-Q8_0-MTP"),
]
DRAFTS = ["DFlash-m-Q8_0", "dspark-m-Q8_0", "m-eagle3-Q8_0", "m.imatrix", "m-Q5_K_S"]
SMALL = BackendOptions(1, 256)


@pytest.fixture
def weights(sentencepiece):
    return resolve(str(sentencepiece[0])).read_bytes()


@pytest.mark.parametrize(
    ("stems", "suffix", "chosen"),
    [
        (GPT_OSS, "", "gpt-oss-20b-MXFP4"),
        (GPT_OSS, ":mxfp4", "gpt-oss-20b-MXFP4"),
        (GEMMA, "", "gemma-Q4_K_M"),
        (GEMMA, ":UD-Q4_K_XL", "gemma-UD-Q4_K_XL"),
        (GEMMA, ":q4_k_xl", "gemma-UD-Q4_K_XL"),
        (GEMMA, ":ud-q4_k_m", "gemma-UD-Q4_K_M"),
        (GEMMA, ":gemma-Q8_0-MTP.gguf", "gemma-Q8_0-MTP"),
        (DRAFTS, "", "m-Q5_K_S"),
        (["a-UD-Q4_K_M", "b-Q4_K_M"], ":Q4_K_M", "b-Q4_K_M"),
        (["Qwen3.5-9B-MTP-Q4_K_M", "mmproj-Q8_0"], "", "Qwen3.5-9B-MTP-Q4_K_M"),
        (["imatrix", "m-imatrix-IQ4_XS"], "", "m-imatrix-IQ4_XS"),
        (["m-Q8_0-imatrix", "m-Q8_0"], "", "m-Q8_0"),
        (["m-MTP-Q8_0", "m-Q4_K_M"], "", "m-Q4_K_M"),
        (["draft/small-Q8_0", "m-Q4_K_M"], "", "m-Q4_K_M"),
        (["m[1]-Q8_0", "m1-Q4_0"], "", "m[1]-Q8_0"),
    ],
)
def test_a_name_downloads_the_model_and_nothing_else(hub, weights, stems, suffix, chosen):
    hub.add("a/b", {f"{stem}.gguf": weights if stem == chosen else b"other" for stem in stems})
    with hub:
        assert resolve(f"a/b{suffix}").name == f"{chosen}.gguf"
        assert hub.downloaded() == [f"{chosen}.gguf"]
        hub.down = True
        assert resolve(f"a/b{suffix}").read_bytes() == weights
    assert served_name(f"a/b{suffix}") == "a/b"


def test_every_shard_is_downloaded_and_the_first_is_loaded(hub, sentencepiece):
    source = gguf.GGUFReader(resolve(str(sentencepiece[0])))
    (folder := hub.folder("a/b") / "UD-Q8_K_XL").mkdir(parents=True)
    writer = gguf.GGUFWriter(folder / "m-UD-Q8_K_XL.gguf", "llama", split_max_tensors=12)
    for name, field in source.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in source.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    with hub:
        assert "00001-of" in gramway_llamacpp.load("a/b:UD-Q8_K_XL", SMALL).description.summary
    assert hub.downloaded() == [f"UD-Q8_K_XL/m-UD-Q8_K_XL-0000{n}-of-00002.gguf" for n in (1, 2)]


@pytest.mark.parametrize(
    ("stems", "suffix", "cause"),
    [
        (GPT_OSS, ":Q8_0", r"has no Q8_0 file\. It has: MXFP4\."),
        (GEMMA, ":F16", "has no F16 file. It has: Q4_K_M, UD-Q4_K_M, UD-Q4_K_XL, UD-Q8_K_XL"),
        (["m-MTP-BF16", "m-UD-Q8_K_XL"], ":BF16", "has no BF16 file. It has: UD-Q8_K_XL"),
        (GPT_OSS[:2], "", "only drafts or side files"),
        (["m-Q8_0"], "", "m-Q8_0.gguf of a/b: it is not a GGUF"),
    ],
)
def test_a_name_with_no_such_model_says_what_there_is(hub, stems, suffix, cause):
    hub.add("a/b", {f"{stem}.gguf": b"something else" for stem in stems})
    with hub, pytest.raises(SetupError, match=cause):
        resolve(f"a/b{suffix}")
    assert hub.downloaded() == []


@pytest.mark.parametrize(
    ("old", "new", "options", "cause"),
    [
        (b"llama", b"llamb", SMALL, "a/b/m.gguf.*unknown model architecture"),
        (b"ffn_up", b"ffn_op", SMALL, "ffn_up.weight' not found"),
        (b"messages[0]", b"messages[0[", SMALL, "chat template is broken"),
        (b"", b"", BackendOptions(64, 8192), "There is no room"),
        (b"", b"", BackendOptions(mtp=True), "no next-token layers"),
    ],
)
def test_a_gguf_is_refused_before_it_is_downloaded(
    hub, weights, monkeypatch, old, new, options, cause
):
    monkeypatch.setattr(native, "free_memory", lambda gpus: {HOST: 10**8})
    hub.add("a/b", {"m.gguf": weights.replace(old, new)})
    with hub, pytest.raises(SetupError, match=cause):
        gramway_llamacpp.load("a/b", options)
    assert hub.downloaded() == []


@pytest.mark.parametrize(
    ("package", "suffix", "settings", "cause"),
    [
        (gramway_llamacpp, "", {"model_type": "x", "architectures": ["X"]}, "X is not supported"),
        (gramway_llamacpp, "", {"quantization": {"bits": 4}}, "quantized for MLX"),
        (gramway_llamacpp, "", {"num_hidden_layers": 3}, "a/b.*blk.2.* not found"),
        (gramway_llamacpp, ":UD-Q4_K_XL", {}, "and not to UD-Q4_K_XL"),
        (gramway_llamacpp, ":Q4_0", {"quantization_config": {"quant_method": "mxfp4"}}, "already"),
        (gramway_mlx, "", {"model_type": "unheard_of"}, "unheard_of not supported"),
        (gramway_mlx, "", {"model_file": "own.py"}, "which Gramway never runs"),
        (gramway_mlx, "", {"num_hidden_layers": 3}, "Missing"),
    ],
)
def test_a_checkpoint_is_refused_before_it_is_downloaded(hub, package, suffix, settings, cause):
    configure(sentencepiece_llama(hub.folder("a/b"))[0], **settings)
    with hub, pytest.raises(SetupError, match=cause):
        package.load(f"a/b{suffix}", SMALL)
    assert hub.downloaded() == []


def test_a_gated_or_unknown_repository_is_explained(hub, weights):
    hub.add("a/b", {"m.gguf": weights})
    hub.gated.add("a/b")
    for name, status in (("a/b", 401), ("a/c", 404)):
        with hub, pytest.raises(SetupError, match=f"{status}.*HF_TOKEN"):
            resolve(name)


def test_a_header_ends_where_the_weights_begin(sentencepiece):
    path = resolve(str(sentencepiece[0]))
    data, start = path.read_bytes(), gguf.GGUFReader(path).data_offset
    chunks = (data[at : at + 100] for at in range(0, len(data), 100))
    assert start - 32 < len(without_weights("m.gguf", chunks)) <= start
    assert len(b"".join(chunks)) >= len(data) - start - 100


def test_a_damaged_header_is_refused_or_read_to_some_end(weights):
    generator, refused = random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(weights[:20_000])
        damaged[generator.randrange(2000)] = generator.randrange(256)
        try:
            assert damaged.startswith(without_weights("m.gguf", iter([damaged])))
        except ValueError:
            refused += 1
    assert 0 < refused < 200


@pytest.mark.parametrize(
    ("stems", "chosen"),
    [
        (["m-Q8_0", "mmproj-F32", "mmproj-BF16", "mmproj-F16"], "mmproj-F16"),
        (["m-Q8_0", "mmproj-m-Q8_0", "mmproj-other-f16"], "mmproj-m-Q8_0"),
        (["Q8_0/m-Q8_0", "m.mmproj-f16", "other/mmproj-F16"], "m.mmproj-f16"),
        (["m-Q8_0", "._mmproj-F16"], None),
    ],
)
def test_a_repositorys_image_encoder_comes_with_its_model(hub, weights, stems, chosen):
    hub.add("a/b", dict.fromkeys([f"{stem}.gguf" for stem in stems], weights))
    with hub:
        found = fetch("a/b", sees=True)
    assert (found.projector and found.projector.stem) == chosen
    assert len(hub.downloaded()) == 1 + bool(chosen)


@pytest.mark.parametrize(
    ("others", "chosen"),
    [
        (["m-Q4_K_M", "mmproj-model-f16"], "mmproj-model-f16"),
        (["other-Q8_0", "mmproj-model-f16"], None),
        (["other-Q8_0", "mmproj-other-f16", "mmproj-m-Q8_0"], "mmproj-m-Q8_0"),
    ],
)
def test_a_file_gets_the_encoder_beside_it_unless_that_may_be_another_models(
    tmp_path, others, chosen
):
    for stem in ("m-Q8_0", *others):
        (tmp_path / f"{stem}.gguf").touch()
    found = fetch(str(tmp_path / "m-Q8_0.gguf"), sees=True)
    assert (found.projector and found.projector.stem) == chosen


def test_a_model_whose_encoder_is_broken_or_unwanted_reads_only_text(tiny_seeing, tmp_path):
    (tmp_path / "m-F32.gguf").symlink_to(tiny_seeing["idefics3"] / "model-F32.gguf")
    (tmp_path / "mmproj-F16.gguf").write_bytes(b"GGUF, cut short")
    broken = gramway_llamacpp.load(str(tmp_path), SMALL)
    unwanted = gramway_llamacpp.load(str(tmp_path), BackendOptions(1, 256, text_only=True))
    assert (broken.vision, unwanted.vision, unwanted.description.warnings) == (None, None, ())
    assert "read only text: llama.cpp can't load mmproj-F16.gguf" in broken.description.warnings[0]
