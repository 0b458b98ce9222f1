"""Limits in CPU time, and calls that go on past them."""

import threading
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from gramway.engine.grammar import watchdog
from gramway.engine.grammar.check import begun_with, check
from gramway.engine.grammar.compiler import Compiler
from gramway.engine.grammar.matcher import Matcher
from gramway.engine.grammar.sandbox import OverrunError
from gramway.errors import Code, GramwayError
from gramway.limits import ConstraintLimits
from gramway.protocol import Check, Gbnf, Regex, Turn
from tests.support.decoding import job, run
from tests.support.processes import until
from tests.support.scripted import VOCABULARY, Scripted

LETTERS = Regex("[a-z]+")


@pytest.fixture
def spin(monkeypatch):
    """Stands for a native call that doesn't return. It does when the test ends."""

    def spin(*_):
        while not over.is_set():
            sum(range(1000))
        raise RuntimeError

    over = threading.Event()
    monkeypatch.setattr(watchdog, "STUCK_AFTER", 0.05)
    yield spin
    over.set()


@pytest.fixture
def compiler():
    with closing(Compiler(VOCABULARY, ConstraintLimits(max_compile_seconds=0.2))) as compiler:
        yield compiler


def test_a_check_is_not_charged_for_waiting(compiler, monkeypatch):
    after = Matcher.after
    monkeypatch.setattr(Matcher, "after", lambda *given: time.sleep(0.15) or after(*given))
    assert check(Check(LETTERS, ("a" * 30,)), compiler).stopped_at == (None,)


def test_a_mask_is_not_charged_for_the_models_passes(monkeypatch):
    class Costly(Scripted):
        def logits(self, tokens):
            end = time.thread_time() + 0.02
            while time.thread_time() < end:
                pass
            return super().logits(tokens)

    mask = Matcher.mask
    monkeypatch.setattr(Matcher, "mask", lambda matcher: time.sleep(0.2) or mask(matcher))
    jobs = [job("hi", Regex("[0-9]{2}")), job("say:" + "x" * 40)]
    assert [each.error for each in run(jobs, backend=Costly(), max_mask_ms=10)] == [None, None]


@pytest.mark.parametrize("text", ["published", "forced", "given"])
def test_text_that_is_matched_all_at_once_earns_its_time(monkeypatch, text):
    def costly(*given):
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass
        return follow(*given)

    follow, published = Matcher._follow, ()
    if text == "published":
        asked = job("hi", Regex("[0-9]{150}"))
        published = run(asked)[0].steps[:-1]
    elif text == "forced":
        asked = job("hi", Regex("7{150}"))
    else:
        turns = Turn("user", "hi"), Turn("assistant", "7" * 640)
        asked = replace(job("hi", Regex("[0-9]{641}")), turns=turns, continues=True)
    monkeypatch.setattr(Matcher, "_follow", costly)
    assert run(asked, published=published, max_mask_ms=25)[0].error is None


@pytest.mark.parametrize("where", ["sample", "continued text", "compile"])
def test_a_stuck_call_fails_its_job_and_is_not_made_again(compiler, spin, monkeypatch, where):
    def attempt(constraint):
        if where == "sample":
            return check(Check(constraint, ("a",)), compiler)
        return begun_with(compiler.compile(constraint), "a", compiler)

    with monkeypatch.context() as patch:
        native = "xgrammar.GrammarCompiler.compile_grammar"
        patch.setattr(*((native,) if where == "compile" else (Matcher, "after")), spin)
        with pytest.raises(GramwayError, match="--max-compile-seconds"):
            attempt(Gbnf("root ::= [a-z]+"))
    until(compiler.watchdog.count_stuck)
    with pytest.raises(GramwayError, match="earlier request") as refused:
        attempt(Gbnf("root ::= [a-z]+ # The same grammar."))
    assert refused.value.code == Code.CONSTRAINT_TOO_SLOW
    assert attempt(Gbnf("root ::= [a-y]+"))


def test_a_call_that_ends_soon_after_its_limit_is_forgotten():
    def work():
        while not over.is_set():
            sum(range(1000))

    over, dog = threading.Event(), watchdog.Watchdog()
    with pytest.raises(OverrunError):
        dog.run("grammar", 0.01, work)
    over.set()
    assert (dog.count_stuck(), dog.refusal("grammar")) == (0, None)


def test_a_process_that_is_not_replaced_stops_gathering_threads(compiler, spin, monkeypatch):
    monkeypatch.setattr(watchdog, "MOST_STUCK", 1)
    known = compiler.compile(LETTERS)
    with pytest.raises(OverrunError):
        compiler.watchdog.run("another", 0.01, spin)
    until(compiler.watchdog.count_stuck)
    with pytest.raises(GramwayError, match="threads are stuck"):
        compiler.compile(Regex("[0-9]+"))
    assert compiler.compile(LETTERS) is known
