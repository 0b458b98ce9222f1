"""Compile constraints for one vocabulary, keep the recent ones, and validate finished answers."""

import hashlib
import threading
from collections.abc import Sequence
from functools import partial

import xgrammar
from cachetools import LRUCache, cached
from cachetools.keys import hashkey

from gramway import constraints
from gramway.constraints import schema
from gramway.constraints.faults import blaming
from gramway.constraints.schema.options import Listed, Path, listed
from gramway.dialects import grammar
from gramway.dialects.grammar import Calls
from gramway.engine.grammar.matcher import Compiled
from gramway.engine.grammar.sandbox import OverrunError, Sandbox
from gramway.engine.grammar.turns import take_turn
from gramway.engine.grammar.watchdog import Watchdog
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.limits import ConstraintLimits
from gramway.protocol import Constraint, Gbnf, JsonSchema, Tool

CACHE_BYTES = 128 << 20
# For XGrammar's own cache, of the masks of rules that several grammars share.
MASK_CACHE_BYTES = 64 << 20


class Compiler:
    """Its methods block, and any thread may call them."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        limits: ConstraintLimits,
        refused: Sequence[str] = (),
        lowering: Sandbox | None = None,
        validating: Sandbox | None = None,
    ) -> None:
        """`refused` has the digests of grammars on which earlier worker processes got stuck.

        `lowering` is where constraints are turned into grammars, and `validating` is where answers
        are checked. With two sandboxes, a finished answer never waits behind a slow constraint.
        """
        self._vocabulary, self.limits, self.watchdog = vocabulary, limits, Watchdog(refused)
        self._lowering, self._validating = lowering or Sandbox(), validating or Sandbox()
        self._lowering.warm_up()
        # No UTF-8 text has the byte 0xFF. With it as a prefix, a control token can't match a
        # grammar's text, only a rule that names the token.
        pieces = [
            b"\xff" * (token in vocabulary.controls) + piece
            for token, piece in enumerate(vocabulary.pieces)
        ]
        self._xgrammar = xgrammar.GrammarCompiler(
            xgrammar.TokenizerInfo(pieces, stop_token_ids=sorted(vocabulary.ends)),
            max_threads=1,
            cache_limit_bytes=MASK_CACHE_BYTES,
            enable_dynamic_compilation=True,
        )
        spelled = (
            (vocabulary.spelling(t), t)
            for t, p in enumerate(vocabulary.pieces)
            if p[:1] + p[-1:] == b"<>"
        )
        self._bracketed = dict(spelled)
        self._recent: LRUCache[object, Compiled] = LRUCache(CACHE_BYTES, getsizeof=_size)
        # Compiles without waiting for a turn (see `turns`), as Gramway's own small grammars may.
        self.compile_own = cached(self._recent, condition=threading.Condition())(self._compile)

    def compile(self, constraint: Constraint | Calls) -> Compiled:
        if hashkey(constraint) not in self._recent:
            self.watchdog.check_room()
            take_turn.get()()
        compiled = self.compile_own(constraint)
        self.watchdog.check(compiled.digest)
        return compiled

    def validate(self, constraint: JsonSchema, answer: str) -> None:
        try:
            fault = self._validating.call(
                self.limits.max_compile_seconds, schema.violation, constraint.source, answer
            )
        except OverrunError:
            message = (
                "The answer could not be validated within its memory or --max-compile-seconds."
            )
            raise GramwayError(Code.CONSTRAINT_TOO_SLOW, message) from None
        if fault:
            raise GramwayError(Code.CONSTRAINT_VIOLATED, fault)

    def validate_call(self, tool: Tool, input: str) -> None:
        with blaming(tool.name):
            if isinstance(tool.input, JsonSchema):
                self.validate(tool.input, input)
            elif not self.compile(tool.input).start().completed_by(input):
                raise GramwayError(Code.CONSTRAINT_VIOLATED, "The input breaks its format.")

    def options(self, constraint: JsonSchema, paths: Sequence[Path]) -> list[Listed]:
        """The enum values that a schema allows at each path.

        They are empty if that takes too long.
        """
        try:
            seconds = self.limits.max_compile_seconds
            return self._validating.call(seconds, listed, constraint, self.limits, paths)
        except (OverrunError, GramwayError):
            return [()] * len(paths)

    def close(self) -> None:
        self._lowering.close()
        self._validating.close()

    def _compile(self, constraint: Constraint | Calls) -> Compiled:
        seconds = self.limits.max_compile_seconds
        try:
            return self._build(self._lower(constraint, seconds), seconds)
        except OverrunError:
            message = (
                f"The constraint did not compile within {seconds:g} s (--max-compile-seconds)."
            )
            raise GramwayError(Code.CONSTRAINT_TOO_COMPLEX, f"{message} Simplify it.") from None

    def _build(self, lowered: constraints.Lowered, seconds: float) -> Compiled:
        digest = hashlib.sha256(lowered.exact.encode()).hexdigest()[:32]
        self.watchdog.check(digest)
        forms = filter(None, (lowered.exact, lowered.wide))
        builds = (partial(self._xgrammar.compile_grammar, form) for form in forms)
        exact, *wide = self.watchdog.run(digest, seconds, *builds)
        return Compiled(lowered, self._vocabulary, exact, wide[0] if wide else None, digest)

    def _lower(self, constraint: Constraint | Calls, seconds: float) -> constraints.Lowered:
        if isinstance(constraint, JsonSchema | Calls):
            self._validating.warm_up()  # It gets ready while the model writes the answer.
        if isinstance(constraint, Calls):
            return self._lowering.call(seconds, grammar.lower, constraint, self.limits)
        named = self._bracketed if isinstance(constraint, Gbnf) else {}
        tokens = constraints.TokenNames(len(self._vocabulary.pieces), named)
        return self._lowering.call(seconds, constraints.lower, constraint, tokens, self.limits)


def _size(compiled: Compiled) -> int:
    """An estimate, with room for the masks that a grammar gathers as it is used."""
    per_character = 80 if compiled.lowered.guard else 40
    return min(per_character * len(compiled.lowered.exact) + (256 << 10), CACHE_BYTES)
