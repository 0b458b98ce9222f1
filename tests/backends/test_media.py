"""The conformance suite's cases for images: what every backend that can see must do."""

from dataclasses import dataclass
from io import BytesIO

import numpy as np
import pytest
import torch
import transformers

from gramway.engine.backend import Chunk
from gramway.engine.vision import Media, Tile
from gramway.protocol import Image, Regex
from tests.backends.test_conformance import SLOTS, assert_same, load
from tests.support import seeing
from tests.support.decoding import job, logits_of, on_disk, run
from tests.support.scripted import Scripted

RUNTIMES, FAMILIES = ("llamacpp", "mlx"), ("idefics3", "qwen3_vl", "gemma3")
BEFORE, AFTER, OTHER = list(range(40, 46)), list(range(90, 97)), list(range(200, 203))
WIDE, TALL = seeing.picture(96, 64), seeing.picture(64, 96, seed=1)
CASES = [("scripted", "")] + [(r, family) for r in RUNTIMES for family in FAMILIES]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def loaded(request):
    runtime, family = request.param
    if runtime == "scripted":
        return Scripted(SLOTS)
    backend = load(runtime, request.getfixturevalue("tiny_seeing")[family])
    assert backend.vision, backend.description.warnings
    return backend


@pytest.fixture
def backend(loaded):
    assert [loaded.truncate(slot, 0) for slot in range(SLOTS)] == [0] * SLOTS
    return loaded


@dataclass
class Run:
    tokens: list
    encoded: object = None
    whole: bool = False


def runs(backend, *parts):
    """Lists of tokens stay as they are, and a picture becomes its markers and its tiles."""
    found = []
    for part in parts:
        if isinstance(part, list):
            found.append(Run(part))
            continue
        tiles = list(backend.vision.encode(part, low_detail=False))
        for item in backend.vision.lay_out(*part.size, low_detail=False):
            is_tile = isinstance(item, Tile)
            found.append(
                Run([-1] * item.tokens, tiles.pop(0), item.whole) if is_tile else Run([item])
            )
        assert not tiles
    return found


def length(found):
    return sum(len(each.tokens) for each in found)


def chunks(slot, found, skip=0, most=64):
    """Those that follow the first `skip` tokens."""
    start = 0
    for each in found:
        step = len(each.tokens) if each.whole else most
        for at in range(max(skip - start, 0), len(each.tokens), step):
            tokens = each.tokens[at : at + step]
            if each.encoded is None:
                yield Chunk(slot, start + at, tokens, [len(tokens) - 1])
            else:
                yield Chunk(slot, start + at, tokens, media=Media(each.encoded, at))
        start += len(each.tokens)


def feed(backend, slot, found, skip=0, most=64):
    """Returns the last token's logits."""
    return [logits_of(backend, [chunk])[0] for chunk in chunks(slot, found, skip, most)][-1]


def afresh(backend, found):
    backend.truncate(0, 0)
    return feed(backend, 0, found)


def test_the_answer_depends_on_the_image(backend):
    wide, tall = (afresh(backend, runs(backend, BEFORE, each, AFTER)) for each in (WIDE, TALL))
    assert np.abs(wide - tall).max() > 0.1


def test_a_tile_in_pieces_equals_one_that_is_whole(backend):
    found = runs(backend, BEFORE, WIDE, OTHER, TALL, AFTER)
    assert_same(feed(backend, 1, found, most=3), afresh(backend, found))


def test_an_image_beside_text_and_another_image_equals_each_alone(backend):
    wanted = [
        runs(backend, BEFORE, WIDE, AFTER),
        runs(backend, TALL, OTHER),
        runs(backend, AFTER * 5),
    ]
    queues = [list(chunks(slot, found, most=3)) for slot, found in enumerate(wanted)]
    last = {}
    while batch := [queue.pop(0) for queue in queues if queue]:
        last |= zip((chunk.slot for chunk in batch), logits_of(backend, batch), strict=True)
    for slot, found in enumerate(wanted):
        assert_same(last[slot], afresh(backend, found))


@pytest.mark.parametrize("back", [1, len(AFTER), len(AFTER) + 3, 1000])
def test_a_slot_can_be_cut_after_inside_and_before_an_image(backend, back):
    found = runs(backend, BEFORE, WIDE, AFTER)
    whole = feed(backend, 1, found)
    wanted = max(length(found) - back, 2)
    assert (kept := backend.truncate(1, wanted)) <= wanted
    if backend.capabilities.truncates and back != len(AFTER) + 3:
        assert kept == wanted
    if (
        any(each.whole for each in found) and back == len(AFTER) + 3
    ):  # The engine never resumes one.
        kept = backend.truncate(1, len(BEFORE))
    assert_same(feed(backend, 1, found, skip=kept), whole)


def test_text_is_placed_rightly_in_a_slot_that_held_an_image(backend):
    feed(backend, 1, runs(backend, BEFORE, WIDE, AFTER))
    text = runs(backend, BEFORE, AFTER * 6)
    kept = backend.truncate(1, len(BEFORE))
    assert_same(feed(backend, 1, text, skip=kept, most=9), afresh(backend, text))


def test_a_fork_and_a_restored_state_go_on_after_an_image(backend):
    start = runs(backend, BEFORE, WIDE, OTHER)
    found = start + runs(backend, TALL, AFTER)
    feed(backend, 0, start)
    backend.fork(0, 1)
    backend.restore(2, backend.save(0))
    forked, restored = (feed(backend, slot, found, skip=length(start)) for slot in (1, 2))
    assert_same(forked, expected := afresh(backend, found))
    assert_same(restored, expected)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_positions_after_two_images_are_those_of_transformers(runtime, tiny_seeing):
    backend = load(runtime, folder := tiny_seeing["qwen3_vl"])
    found = runs(backend, BEFORE, WIDE, OTHER, TALL, AFTER)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    processor = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
    tokens = torch.tensor([[token for each in found for token in each.tokens]])
    expected = model(
        input_ids=tokens.where(tokens >= 0, model.config.image_token_id),
        mm_token_type_ids=(tokens < 0).int(),
        **processor([WIDE, TALL], return_tensors="pt"),
    ).logits[0, -1:]
    np.testing.assert_allclose(feed(backend, 0, found, most=7), expected.detach(), atol=0.05)


def test_low_detail_is_one_tile(backend):
    layout = backend.vision.lay_out(*WIDE.size, low_detail=True)
    assert sum(isinstance(item, Tile) for item in layout) == 1
    assert len(list(backend.vision.encode(WIDE, low_detail=True))) == 1


def image(picture):
    picture.save(file := BytesIO(), "PNG")
    return Image(file.getvalue(), *picture.size)


def test_the_engine_gives_the_same_answer_alone_batched_taken_over_and_from_disk(backend, tmp_path):
    def asking(picture, **fields):
        parts = image(picture), "What is it?"
        return job(parts, Regex("[a-z]{4}: [a-z ]{12}"), sampling={"temperature": 0}, **fields)

    def cleared():
        for slot in range(SLOTS):
            backend.truncate(slot, 0)
        return backend

    def disk():
        return on_disk(tmp_path, 1 << 26, 1 << 26, backend.description)

    (alone,) = run(asking(WIDE, speculation="jump"), backend=cleared(), prefixes=disk())
    batched, _, _ = run([asking(WIDE), asking(TALL), job(max_tokens=9)], backend=cleared())
    (rest,) = run(asking(WIDE), backend=cleared(), prefixes=disk(), published=alone.steps[:2])
    taken = [token for step in alone.steps[:2] for token in step.tokens]
    assert alone.tokens == batched.tokens == taken + rest.tokens
    assert (alone.finish, alone.cached) == ("stop", 0)
    assert rest.cached > 12


@pytest.mark.parametrize("size", [(1, 1), (600, 1), (3, 500)])
def test_any_shape_of_image_is_read(backend, size):
    (answer,) = run(job((image(seeing.picture(*size)), "?"), max_tokens=1), backend=backend)
    assert (answer.error, len(answer.tokens)) == (None, 1)
