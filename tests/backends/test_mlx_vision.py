"""The MLX backend on images, against transformers' own processors and models."""

import json
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_vlm
import numpy as np
import pytest
import torch
import transformers
from mlx import nn
from mlx.utils import tree_flatten

from gramway.engine.backend import BackendOptions, Chunk
from gramway.engine.vision import Media, Tile
from gramway.errors import SetupError
from gramway.models.can_see import can_see
from gramway_mlx import load, preview, pull
from gramway_mlx.config import respelled
from gramway_mlx.vision.families import FAMILIES
from gramway_mlx.vision.tower import settings_for_mlx_vlm
from tests.support import seeing
from tests.support.checkpoints import configure
from tests.support.decoding import chunk_of, logits_of
from tests.support.seeing import picture

OPTIONS = BackendOptions(4, 1024)
WIDE, TALL = picture(90, 50), picture(40, 75, seed=1)
BEFORE, BETWEEN, AFTER = [30, 31, 32], [40, 41], list(range(50, 58))
PROMPT = [BEFORE, WIDE, BETWEEN, TALL, AFTER]
MAIN = ["idefics3", "qwen3_vl", "qwen3_5", "gemma3", "gemma4"]  # Each keeps state in its own way.


@dataclass
class Subject:
    family: str
    folder: Path
    backend: Any
    model: Any  # These two are transformers'.
    processor: Any

    def chunks(self, slot, parts, start=0, longest=1000):
        """Those that feed lists of tokens and images. The last wants all its logits."""
        vision, runs = self.backend.vision, []
        for part in parts:
            if isinstance(part, list):
                runs.append((part, None))
                continue
            encoded = iter(list(vision.encode(part, low_detail=False)))
            for item in vision.lay_out(*part.size, low_detail=False):
                if isinstance(item, int):
                    runs.append(([item], None))
                    continue
                tile, step = next(encoded), item.tokens if item.whole else longest
                for offset in range(0, item.tokens, step):
                    runs.append(([-7] * min(step, item.tokens - offset), Media(tile, offset)))
        found = []
        for tokens, media in runs:
            rows = range(len(tokens)) if tokens is parts[-1] else ()
            found.append(Chunk(slot, start, tokens, rows, media))
            start += len(tokens)
        return found

    def feed(self, chunks):
        return [logits_of(self.backend, [chunk]) for chunk in chunks][-1][0]

    def expected(self, parts):
        """The logits of the last part."""
        images = [part for part in parts if not isinstance(part, list)]
        given = dict(self.process(images)) if images else {}
        for unused in ("rows", "cols", "num_crops", "num_soft_tokens_per_image"):
            given.pop(unused, None)
        tokens = [t for part in parts for t in (part if isinstance(part, list) else self.ids(part))]
        ids = torch.tensor([tokens])
        kinds = (ids == self.model.config.image_token_id).long()
        if self.family.startswith(("qwen", "gemma")):
            given["token_type_ids" if self.family == "gemma3" else "mm_token_type_ids"] = kinds
        with torch.no_grad():
            logits = self.model(input_ids=ids, use_cache=False, **given).logits
        return logits[0, -len(parts[-1]) :].numpy()

    def process(self, images, **settings):
        if self.family in ("idefics3", "smolvlm"):
            images, settings = [images], settings | {"return_row_col_info": True}
        if self.family == "mistral3":
            settings["patch_size"] = 16
        return self.processor(images, return_tensors="pt", **settings)

    def ids(self, image, **settings):
        """The tokens that transformers' processor puts in an image's place."""
        given, tokenizer = self.process([image], **settings), tokenizer_in(self.folder)
        text = _PLACEHOLDERS[FAMILIES[self.family].__name__](given, self.processor, tokenizer)
        return tokenizer.encode(text, add_special_tokens=False)


@cache
def tokenizer_in(folder):
    return transformers.TokenizersBackend.from_pretrained(folder)


def _idefics3(given, processor, tokenizer):
    whole = transformers.Idefics3Processor(processor, tokenizer, image_seq_len=4)
    return whole.replace_image_token(given, 0)


def _qwen(given, processor, tokenizer):
    pads = "<|image_pad|>" * (int(given.image_grid_thw.prod()) // 4)
    return f"<|vision_start|>{pads}<|vision_end|>"  # The chat template writes the outer two.


def _gemma3(given, processor, tokenizer):
    return f"\n\n<start_of_image>{'<image_soft_token>' * 16}<end_of_image>\n\n"


def _gemma4(given, processor, tokenizer):
    return f"<|image>{'<|image|>' * int(given.num_soft_tokens_per_image[0])}<image|>"


def _pixtral(given, processor, tokenizer, side):
    rows, columns = (int(pixels) // side for pixels in given.image_sizes[0])
    return "[IMG_BREAK]".join(["[IMG]" * columns] * rows) + "[IMG_END]"


_PLACEHOLDERS = {
    "Idefics3": _idefics3,
    "Qwen": _qwen,
    "Gemma3": _gemma3,
    "Gemma4": _gemma4,
    "Mistral3": partial(_pixtral, side=16),
    "Pixtral": partial(_pixtral, side=8),
}


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    @cache
    def build(family):
        folder = tmp_path_factory.mktemp("seeing") / family
        model, processor = seeing.save(family, folder, seeing.byte_tokenizer())
        return Subject(family, folder, load(str(folder), OPTIONS), model, processor)

    return build


@pytest.fixture
def subject(subjects, family):
    found = subjects(family)
    assert found.backend.vision, found.backend.description.warnings
    for slot in range(OPTIONS.slots):
        found.backend.truncate(slot, 0)
    return found


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=expected.std() / 500)


@pytest.mark.parametrize("family", FAMILIES)
def test_text_after_two_images_gives_transformers_logits(subject):
    expected = subject.expected(PROMPT)
    assert_close(subject.feed(subject.chunks(0, PROMPT)), expected)
    other = subject.expected([BEFORE, picture(*WIDE.size, seed=2), *PROMPT[2:]])
    assert np.abs(other - expected).max() > expected.std() / 20  # So the image matters.


@pytest.mark.parametrize("family", MAIN)
def test_tiles_in_pieces_and_beside_other_slots_give_the_same_logits(subject):
    prompts = [PROMPT, [TALL, BETWEEN, AFTER], [*([token] for token in range(60, 90)), AFTER]]
    waiting = [subject.chunks(slot, parts, longest=3) for slot, parts in enumerate(prompts)]
    last = [chunks.pop() for chunks in waiting]
    while batch := [chunks.pop(0) for chunks in waiting if chunks]:
        subject.backend.forward(batch)
    for found, parts in zip(logits_of(subject.backend, last), prompts, strict=True):
        assert_close(found, subject.expected(parts))


@pytest.mark.parametrize("family", MAIN)
def test_a_fork_and_a_restored_state_go_on_from_anywhere(subject):
    backend, chunks = subject.backend, subject.chunks(0, PROMPT, longest=3)
    expected = subject.expected(PROMPT)
    last_tile = max(i for i, chunk in enumerate(chunks) if chunk.media)
    for done, place in ((0, last_tile), (last_tile, len(chunks) - 1)):
        subject.feed(chunks[done:place])
        backend.fork(0, 1)
        backend.restore(2, backend.save(0))
        for slot in (1, 2):
            assert_close(subject.feed([replace(c, slot=slot) for c in chunks[place:]]), expected)
            backend.truncate(slot, 0)
    assert_close(subject.feed(chunks[-1:]), expected)


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl"])
def test_a_slot_goes_on_from_any_cut(subject):
    chunks, expected = subject.chunks(0, PROMPT, longest=2), subject.expected(PROMPT)
    subject.feed(chunks)
    for place in range(1, len(chunks), 1 + len(chunks) // 16):
        assert subject.backend.truncate(0, chunks[place].start) == chunks[place].start
        assert_close(subject.feed(chunks[place:]), expected)
    subject.backend.truncate(0, len(BEFORE))
    text_only = subject.feed([chunk_of(0, len(BEFORE), AFTER, len(AFTER))])
    assert_close(text_only, subject.expected([BEFORE, AFTER]))


@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl", "gemma3", "gemma4", "mistral3"])
def test_an_image_of_any_shape_fills_the_tiles_that_its_size_foretold(subject):
    chance, vision = random.Random(0), subject.backend.vision
    odd = [(32, 32), (32, 1024), (1024, 32)]  # The engine pads what is smaller or thinner.
    for size in odd + [(chance.randint(32, 300), chance.randint(32, 300)) for _ in range(3)]:
        for low_detail in {False, subject.family == "idefics3"}:
            layout = vision.lay_out(*size, low_detail=low_detail)
            tiles = [part.tokens for part in layout if isinstance(part, Tile)]
            encoded = list(vision.encode(picture(*size), low_detail=low_detail))
            assert [len(each.inputs) for each in encoded] == tiles
            assert all(each.nbytes and mx.isfinite(each.inputs).all() for each in encoded)
            assert len(tiles) == 1 or not low_detail


@pytest.mark.parametrize("family", ["idefics3"])
def test_low_detail_is_transformers_image_without_splitting(subject):
    layout = subject.backend.vision.lay_out(*WIDE.size, low_detail=True)
    pads = [subject.model.config.image_token_id] * 4
    tokens = [t for part in layout for t in (pads if isinstance(part, Tile) else [part])]
    assert tokens == subject.ids(WIDE, do_image_splitting=False)


@pytest.mark.parametrize("family", ["qwen3_vl"])
def test_a_photograph_takes_no_more_tokens_than_on_llama_cpp(subject, tmp_path):
    folder = shutil.copytree(subject.folder, tmp_path / "copy")
    settings = {"patch_size": 8, "min_pixels": 1024, "max_pixels": 1 << 24}  # Qwen2.5's spelling.
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    _, tile, _ = load(str(folder), OPTIONS).vision.lay_out(4000, 3000, low_detail=False)
    assert 3900 < tile.tokens <= 4096


@pytest.mark.parametrize("family", ["qwen3_vl", "mistral3"])
def test_images_are_encoded_on_new_threads_while_passes_run(subject):
    expected = subject.expected(PROMPT)
    for _ in range(2):
        with ThreadPoolExecutor(1) as encoding, ThreadPoolExecutor(1) as engine:
            chunks = encoding.submit(subject.chunks, 0, PROMPT)
            while not chunks.done():
                subject.backend.truncate(1, 0)
                subject.feed([chunk_of(1, 0, AFTER, 1)])
            assert_close(engine.submit(subject.feed, chunks.result()).result(), expected)
            engine.submit(subject.backend.truncate, 0, 0).result()


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl"])
def test_other_precisions_and_mlx_vlms_own_checkpoints_see_alike(subject, tmp_path):
    expected = subject.expected(PROMPT)
    save_as_mlx_vlm_does(subject.folder, tmp_path / "q8")
    for name in (f"{subject.folder}:F16", f"{subject.folder}:Q8", str(tmp_path / "q8")):
        other = replace(subject, backend=load(name, OPTIONS))
        error = np.abs(other.feed(other.chunks(0, PROMPT)) - expected).mean()
        assert 0 < error < expected.std() / 10


@pytest.mark.parametrize("family", ["gemma4"])
def test_a_quantized_tower_gives_about_the_same_embeddings(subject, tmp_path):
    save_as_mlx_vlm_does(subject.folder, tmp_path / "q8")
    exact, rough = (
        np.array(next(backend.vision.encode(WIDE, low_detail=False)).inputs)
        for backend in (subject.backend, load(str(tmp_path / "q8"), OPTIONS))
    )
    assert 0 < np.abs(rough - exact).mean() < exact.std() / 20


def save_as_mlx_vlm_does(source, folder):
    """With its names for the weights, all quantized to 8 bits where their sizes allow."""
    shutil.copytree(source, folder)
    config = json.loads((folder / "config.json").read_text())
    configure(folder, **settings_for_mlx_vlm(respelled(config)))
    model = mlx_vlm.utils.load_model(folder)

    def fits(path, part):
        return hasattr(part, "to_quantized") and part.weight.shape[-1] % 32 == 0

    nn.quantize(model, 32, 8, class_predicate=fits)
    weights = dict(tree_flatten(model.parameters()))
    mx.eval(weights)
    mx.save_safetensors(folder / "model.safetensors", weights, {"format": "mlx"})
    shutil.copy(source / "config.json", folder)
    configure(folder, quantization={"group_size": 32, "bits": 8})


@pytest.fixture
def without_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx_vlm", None)


@pytest.mark.parametrize("family", ["qwen3_5"])
def test_without_the_extra_a_model_reads_text_and_says_what_to_install(subject, without_extra):
    blind = replace(subject, backend=load(str(subject.folder), OPTIONS))
    assert blind.backend.vision is None
    assert "make mlx-vision" in blind.backend.description.warnings[-1]
    assert blind.backend.description.weights == subject.backend.description.weights
    chunks = [chunk_of(0, 0, AFTER, 3)]
    assert np.array_equal(blind.feed(chunks), subject.feed(chunks))


@pytest.mark.parametrize("family", ["idefics3"])
def test_a_repository_is_previewed_without_its_weights_and_pulled_whole(subject, hub):
    shutil.copytree(subject.folder, hub.folder("makers/seer"))
    with hub:
        with preview("makers/seer", OPTIONS) as found:
            (taken,) = found.needs().memory.values()
        assert (taken.weights, hub.downloaded()) == (4 * subject.model.num_parameters(), [])
        assert load(pull("makers/seer"), OPTIONS).vision


@pytest.mark.parametrize("family", ["idefics3"])
def test_without_the_extra_smolvlm_is_refused_before_any_download(subject, hub, without_extra):
    shutil.copytree(subject.folder, hub.folder("makers/seer"))
    with hub, pytest.raises(SetupError, match="make mlx-vision"):
        load("makers/seer", OPTIONS)
    assert not hub.downloaded()
    assert load(str(subject.folder), replace(OPTIONS, text_only=True)).vision is None


@pytest.mark.parametrize("family", ["gemma3"])
def test_make_up_can_tell_which_models_need_the_extra(subject, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    names = f"{subject.folder}:Q4", str(tmp_path), "./no/such/model"
    assert list(map(can_see, names)) == [True, False, False]


@pytest.mark.parametrize("family", ["gemma3"])
def test_a_model_whose_encoder_does_not_load_reads_text_and_says_why(subject, tmp_path):
    folder = shutil.copytree(subject.folder, tmp_path / "copy")
    (folder / "preprocessor_config.json").unlink()
    backend = load(str(folder), OPTIONS)
    assert backend.vision is None
    assert "can't see images. Its image encoder did not load" in backend.description.warnings[-1]


@pytest.mark.parametrize("family", ["pixtral"])
def test_a_family_that_is_not_known_reads_text_and_says_so(subject, tmp_path):
    folder = shutil.copytree(subject.folder, tmp_path / "copy")
    configure(folder, vision_config={"model_type": "clip_vision_model"})
    backend = load(str(folder), OPTIONS)
    assert backend.vision is None
    assert "has no image encoder for llava" in backend.description.warnings[-1]
