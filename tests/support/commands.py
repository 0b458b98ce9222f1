"""Check the commands in a shell script against the real ones, without running them."""

import re
import shlex
from itertools import dropwhile, groupby, pairwise

import click

from gramway.cli import main
from tests.support.processes import ROOT

_OPERATORS = "();<>|&\n"


def check(script):
    """Raises if a `gramway` command, flag or value, a make target or a benchmark doesn't exist."""
    for words in _commands(script):
        if words[0] == "make":
            _check_make(words[1:])
        for at, (before, word) in enumerate(pairwise(["exec", *words])):
            if before in ("exec", "--", "-m", "$") and word.rpartition("/")[2] == "gramway":
                _check_gramway(main, words[at + 1 :])
            if before == "-m" and word.startswith("benchmarks."):
                assert (ROOT / f"{word.replace('.', '/')}.py").exists()


def _commands(script):
    script = re.sub(r"(?ms)<<-?'?(\w+)'?(.*?\n).*?^\1$", r"\2", script)  # Here-documents.
    script = re.sub(r"(?m)(^|\s)# .*", "", script).replace("\\\n", " ")
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    for is_operator, group in groupby(lexer, _is_operator):
        words = list(dropwhile(lambda word: re.match(r"[A-Z_]+=", word), group))
        if words and not is_operator:
            yield words


def _is_operator(word):
    return bool(word) and not word.strip(_OPERATORS)


def _check_make(words):
    targets = [word for word in words if "=" not in word and not word.startswith("-")]
    for target in targets:
        assert re.search(rf"(?m)^{re.escape(target)}:", (ROOT / "Makefile").read_text()), target
    for word in words:
        if targets == ["up"] and word.startswith("ARGS="):
            _check_gramway(main, ["up", *shlex.split(word.removeprefix("ARGS="))])


def _check_gramway(command, arguments):
    context = click.Context(command)
    values, rest, _ = command.make_parser(context).parse_args(arguments)
    for parameter in command.params:
        value = values.get(parameter.name)
        names_a_file = isinstance(parameter.type, click.Path | click.File)
        if isinstance(value, str | list) and "$" not in str(value) and not names_a_file:
            parameter.type_cast_value(context, value)
    if rest:
        assert rest[0] in getattr(command, "commands", ()), f"{command.name} takes no {rest[0]}"
        _check_gramway(command.commands[rest[0]], rest[1:])
