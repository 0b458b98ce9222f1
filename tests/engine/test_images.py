import threading
from io import BytesIO

import PIL.Image
import pytest
from msgspec.structs import replace

from gramway.engine.prompt.tokens import tokenize
from gramway.engine.scheduling.encoder import Encoder
from gramway.errors import Code, GramwayError
from gramway.protocol import Image, Regex, Turn
from tests.support.deciding import decide, decision, scores
from tests.support.decoding import engine_on, job, on_disk, preflight_on, run
from tests.support.processes import until
from tests.support.scripted import TILE, UNREADABLE, VOCABULARY, Eyes, Scripted


def image(*colours, size=None):
    """Stripes, each as wide as a tile."""
    picture = PIL.Image.new("RGB", size or (512 * len(colours), 64))
    for number, colour in enumerate(colours):
        picture.paste(colour, (512 * number, 0, 512 * (number + 1), picture.height))
    picture.save(file := BytesIO(), "PNG")
    return Image(file.getvalue(), *picture.size, place="messages[0].content[1]")


RED, BLUE, FLAG = image("red"), image("blue"), image("blue", "white", "red")
GREEDY = {"temperature": 0}


def asking(*parts, **fields):
    return job(parts, **{"sampling": GREEDY, "max_tokens": 60} | fields)


@pytest.mark.parametrize(("batch", "whole"), [(64, False), (5, False), (5, True), (1, False)])
def test_the_model_sees_each_image_where_it_stands(batch, whole):
    backend = Scripted(batch=batch)
    backend.vision.whole = whole
    both = [asking("say:a", RED, "b", FLAG, RED), asking("say:", BLUE, BLUE)]
    assert [answer.text for answer in run(both, backend=backend)] == [
        "a[255,0,0]b[0,0,255][255,255,255][255,0,0][255,0,0]",
        "[0,0,255][0,0,255]",
    ]


@pytest.mark.parametrize("speculation", ["off", "jump", "lookup", "auto"])
def test_an_answer_about_an_image_is_the_same_however_it_is_sped_up(speculation):
    constraint = Regex(r"(\[\d+,\d+,\d+\]){3}")
    asked = asking("say:", FLAG, constraint=constraint, speculation=speculation)
    penalised = replace(asked, sampling=replace(asked.sampling, repetition_penalty=1.01))
    texts = {answer.text for answer in run(asked, penalised)}
    assert texts == {"[0,0,255][255,255,255][255,0,0]"}


def test_a_second_question_neither_encodes_nor_reads_the_image_again():
    backend = Scripted()
    _, second, other = run(asking(FLAG, "a"), asking(FLAG, "b"), asking(RED, "b"), backend=backend)
    assert second.cached > 3 * TILE > TILE > other.cached
    assert backend.vision.encoded == 3 + 1


def test_an_image_is_encoded_once_for_prompts_that_differ_before_it_but_once_for_each_key():
    backend = Scripted()
    run([asking("a", FLAG), asking("b", FLAG)], asking("c", FLAG), backend=backend)
    assert backend.vision.encoded == 3
    run(
        asking("a", RED, owner="one"),
        asking("a", RED, owner="two"),
        backend=(backend := Scripted()),
    )
    assert backend.vision.encoded == 2


def test_an_image_is_found_in_the_prefix_cache_on_disk(tmp_path):
    asked, backend = asking("say:", FLAG), Scripted()
    (first,) = run(asked, prefixes=on_disk(tmp_path))
    (again,) = run(asked, backend=backend, prefixes=on_disk(tmp_path))
    assert (again.text, backend.vision.encoded) == (first.text, 0)


def test_another_stream_ends_while_an_image_is_still_being_encoded():
    backend, may_go_on = Scripted(), threading.Event()
    backend.vision.before_tile = lambda: may_go_on.wait(60)
    preflight = preflight_on(backend)
    (seeing,) = preflight.prepare(asking("say:", RED)).sequences
    (talking,) = preflight.prepare(asking("say:hello")).sequences
    report = talking.report

    def report_and_release():
        step = report()
        if talking.finish:
            may_go_on.set()
        return step

    talking.report = report_and_release
    with engine_on(backend) as complete:
        jobs = iter([seeing]), iter([talking])
        assert list(complete(*jobs)) == [jobs[1], jobs[0]]
    assert (seeing.answer, talking.answer) == ("[255,0,0]", "hello")


@pytest.mark.parametrize(
    ("picture", "has_stopped", "encoded"),
    [(RED, False, 1), (RED, True, 1), (FLAG, False, 3), (FLAG, True, 1 + 3)],
    ids=range(4),
)
def test_a_retry_takes_over_the_encoding_that_was_cancelled(picture, has_stopped, encoded):
    eyes, has_begun, may_go_on = Eyes(), threading.Event(), threading.Event()
    eyes.before_tile = lambda: (has_begun.set(), may_go_on.wait(60))
    encoder, wanted = Encoder(eyes), [("", tokenize([picture], VOCABULARY, eyes).tiles[0])]
    encoder.want(wanted)
    has_begun.wait(60)
    encoder.want(())
    if has_stopped:
        may_go_on.set()
        encoder.close()
    (encoding,) = encoder.want(wanted)
    may_go_on.set()
    until(lambda: encoding.is_whole)
    assert eyes.encoded == encoded
    assert len({tile.tobytes() for tile in encoding.tiles}) == picture.width // 512


def test_no_tile_is_read_while_the_rest_of_its_image_is_being_encoded():
    eyes, may_go_on = Eyes(), threading.Event()
    eyes.before_tile = lambda: eyes.encoded and may_go_on.wait(60)
    (encoding,) = Encoder(eyes).want([("", tokenize([FLAG], VOCABULARY, eyes).tiles[0])])
    until(lambda: encoding.tiles)
    assert encoding.tile(0) is None
    may_go_on.set()
    until(lambda: encoding.tile(0) is not None)


def test_an_image_that_fails_to_encode_fails_only_its_job():
    broken, sound = run([asking("say:", image("red", UNREADABLE)), asking("say:", RED)])
    assert broken.error.code == Code.INTERNAL_ERROR
    assert sound.text == "[255,0,0]"


def test_another_worker_goes_on_with_an_answer_about_an_image():
    asked = asking("say:", FLAG, speculation="off")
    (whole,) = run(asked)
    (rest,) = run(asked, published=whole.steps[:7])
    assert (
        "".join(d.text for step in whole.steps[:7] for d in step.deltas) + rest.text == whole.text
    )


def test_a_tiny_image_gets_a_margin():
    (answer,) = run(asking("say:", image("red", size=(1, 1))))
    assert answer.text == "[255,255,255]"


def test_images_count_toward_the_context():
    preflight = preflight_on(Scripted(context=40))
    assert preflight.count(asking(FLAG)) - preflight.count(asking("")) == 3 * (TILE + 1)
    with pytest.raises(GramwayError, match=r'length is 40 tokens.*take 36 of those.*"low"'):
        preflight.prepare(asking(FLAG))


def test_a_text_model_says_that_it_cannot_see():
    (backend := Scripted()).vision = None
    with pytest.raises(GramwayError, match=r"can't see messages\[0\].content\[1\]") as refusal:
        preflight_on(backend).prepare(asking("hi", RED))
    assert refusal.value.code == Code.UNSUPPORTED_BY_MODEL


def test_an_image_that_the_template_drops_is_refused():
    (backend := Scripted()).chat_template = (
        "{% for m in messages[-1:] %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
        "<|start|>assistant\n"
    )
    turns = Turn("user", (RED,)), Turn("assistant", "ok"), Turn("user", "And?")
    with pytest.raises(GramwayError, match="leaves out"):
        preflight_on(backend).prepare(replace(job(), turns=turns))


def test_a_template_that_escapes_its_text_still_shows_an_image():
    backend = Scripted()
    backend.chat_template = backend.chat_template.replace(
        "m.content", "(m.content | tojson(ensure_ascii=True))[1:-1]"
    )
    assert run(asking("say:", RED), backend=backend)[0].text == "[255,0,0]"


def test_a_decision_depends_on_its_image():
    asked = [replace(decision(), images=(each,)) for each in (RED, BLUE, RED)]
    red, blue, again = map(scores, decide(backend := Scripted(), *asked))
    assert red == again != blue
    assert backend.vision.encoded == 2
