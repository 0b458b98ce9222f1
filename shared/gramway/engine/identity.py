"""Hashes that identify a model: of its vocabulary and template, and of its weights."""

import hashlib
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from gramway.engine.backend import Backend
from gramway.engine.decisions.joint import TYPES, JointHead, JointTemplate
from gramway.engine.vocabulary import Vocabulary
from gramway.file_hashes import file_hash
from gramway.protocol import Fingerprint, Option, Question


def fingerprint(backend: Backend) -> Fingerprint:
    # GGUF files and Hugging Face folders may differ in a template's line endings.
    lines = backend.chat_template.strip().splitlines()
    return Fingerprint(_pieces(backend.vocabulary), digest(lines))


def joint_fingerprint(head: JointHead) -> Fingerprint:
    """The template's source differs between backends, so hash a prompt that it renders instead."""
    options = (Option("true"), Option("false", b'{"b": 1, "a": ["c"]}'))
    questions = [Question("q", type, b'"Is it?"', options) for type in TYPES]
    prompt = JointTemplate(head.template, head.vocabulary).render(b"[1]", questions, sys.maxsize)
    return Fingerprint(_pieces(head.vocabulary), digest([head.format_version, prompt.tokens]))


def content_hash(files: Iterable[Path], *settings: object) -> str:
    """A hash of what files hold, whatever their names, and of the settings that alter them.

    Calibration files hold these hashes, so the way of making them must not change.
    """
    return digest([sorted(map(file_hash, files)), *settings])


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value)).hexdigest()[:16]


def _pieces(vocabulary: Vocabulary) -> str:
    """Hash the vocabulary without its padding, whose length differs between model formats."""
    return digest({token: piece for token, piece in enumerate(vocabulary.pieces) if piece})
