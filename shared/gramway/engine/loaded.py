"""The kinds of model that a backend's package may load."""

from gramway.engine.backend import Backend
from gramway.engine.decisions.joint import JointHead
from gramway.engine.embedding.model import Embedder

Loaded = Backend | JointHead | Embedder
