"""Load whatever mlx-lm loads, at the precision that the model's name asks for."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map_with_path
from mlx_lm import utils
from transformers import AutoTokenizer, TokenizersBackend

from gramway.engine.backend import DEFAULT_CONTEXT, BackendOptions
from gramway.engine.identity import content_hash
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import SetupError
from gramway.models.files import checkpoint_among
from gramway.models.sources import Source, find
from gramway.names import served_name, split_quantization
from gramway_mlx import idefics3
from gramway_mlx.config import respelled
from gramway_mlx.vocabulary import read_vocabulary

WEIGHTS = "model*.safetensors"
HEAD_CONFIG, HEAD_WEIGHTS = "joint_head_config.json", "joint_head.safetensors"
FLOATS = {"F32": mx.float32, "F16": mx.float16, "BF16": mx.bfloat16}

_MORE_TEMPLATES = "additional_chat_templates/*.jinja"
_OWN_CODE = "it needs code from its own repository, which Gramway never runs."
# llama.cpp's names, such as Q4_K_M. Only the number of bits is used.
_QUANTIZED = re.compile(r"Q([234568])(?:_\w+)?")


@dataclass(frozen=True)
class Model:
    network: Any
    tokenizer: Any
    config: dict[str, Any]
    kind: str  # Its precision.
    summary: str
    folder: Path

    @cached_property
    def weights(self) -> str:
        """A hash of all that shapes an answer, as for a GGUF. A calibration is tied to it."""
        folder = self.folder
        files = [*folder.glob(WEIGHTS), folder / "config.json", *folder.glob("tokenizer.json")]
        return content_hash(files, self.kind, str(self.tokenizer.chat_template))

    @property
    def decides(self) -> bool:
        """Whether it is a decision model, with a joint head."""
        return (self.folder / HEAD_CONFIG).exists()

    @cached_property
    def dtype(self) -> mx.Dtype:
        """The data type of the activations. Only for a vision model."""
        return self.embed(mx.array([0])).dtype

    def embed(self, tokens: mx.array) -> mx.array:
        """The input embeddings of some tokens. Only for a vision model."""
        embeddings: mx.array = self.network.language_model.model.embed_tokens(tokens)
        return embeddings

    def chat_template(self, options: BackendOptions) -> str:
        named = options.chat_template or self.tokenizer.chat_template or ""
        return str(named.get("default", "") if isinstance(named, dict) else named)

    def trained_context(self) -> int:
        trained = self._setting("max_position_embeddings") or self._setting("n_positions")
        return int(trained or DEFAULT_CONTEXT)

    def vocabulary(self, width: int) -> Vocabulary:
        ends = self._setting("eos_token_id")
        listed = [ends] if isinstance(ends, int) else ends or []
        return read_vocabulary(self.tokenizer, width, listed)

    def _setting(self, name: str) -> Any:
        return self.config.get(name) or self.config.get("text_config", {}).get(name)


def load_model(model: str, vet: Callable[[Model], object] = id) -> Model:
    loaded = _read(model, fetch(model, vet))
    # Evaluate all of the state, not only the weights. An array that is still lazy, such as a scaled
    # RoPE's frequencies, can't be computed on another thread.
    mx.eval(loaded.network.state)
    # Otherwise macOS may page the weights out between passes.
    utils.maybe_set_recommended_wired_limit()
    return loaded


def fetch(model: str, vet: Callable[[Model], object] = id) -> Path:
    """Download a model. First `vet` is called with an outline of it, and may raise to refuse it."""
    source, files = _choose(model)
    if not source.on_disk(files):
        with source.outline(files) as folder:
            vet(_read(model, folder))
    return source.fetch(files)


@contextmanager
def outline(model: str) -> Iterator[tuple[Model, str]]:
    """Yield an *outline* of a model, and where the model is.

    An outline's weights may be an empty sparse file, so it must not be computed with.
    """
    source, files = _choose(model)
    where = source.on_disk(files) or f"the safetensors of {source.name}, not yet downloaded"
    with source.outline(files) as folder:
        yield _read(model, folder), str(where)


def _choose(model: str) -> tuple[Source, list[str]]:
    name, precision = split_quantization(model)
    if precision and precision not in FLOATS and not _QUANTIZED.fullmatch(precision):
        known = "F32, F16, BF16, Q8, Q6, Q5, Q4, Q3 or Q2"
        raise SetupError(f"MLX converts to {known}, and not to {precision}.")
    if Path(name).expanduser().is_file():
        raise SetupError(
            f"MLX loads a folder, and {name} is a file. For a GGUF, use --backend llamacpp."
        )
    source = find(name)
    if not any(fnmatch(file, WEIGHTS) for file in source.files):
        has_gguf = any(file.lower().endswith(".gguf") for file in source.files)
        advice = " It has GGUF files, which need --backend llamacpp." * has_gguf
        raise SetupError(f"{name} has no safetensors weights for MLX.{advice}")
    if "modules.json" in source.files:  # sentence-transformers' list of a model's parts.
        raise _embedding_model(name)
    templates = [file for file in source.files if fnmatch(file, _MORE_TEMPLATES)]
    return source, checkpoint_among(source.files) + templates


def _read(model: str, folder: Path) -> Model:
    """MLX reads the weights only when they are first computed with."""
    name, precision = split_quantization(model)
    try:
        network, config = _load_network(name, folder)
        # AutoTokenizer would rebuild a tokenizer.json by its class's rules, which may differ.
        reader = TokenizersBackend if (folder / "tokenizer.json").exists() else AutoTokenizer
        tokenizer = reader.from_pretrained(folder, trust_remote_code=False)
    except SetupError:
        raise
    except Exception as error:  # Each architecture fails in its own way.
        reason = _OWN_CODE if "trust_remote_code" in str(error) else str(error)[:500]
        raise SetupError(f"MLX can't load {name}: {reason}") from None
    if precision:
        if "quantization" in config:
            raise SetupError(f"{name} is quantized already. Leave out :{precision}.")
        config = _convert(network, config, precision)
    kind, size = _kind(network, config), utils.get_total_parameters(network) / 1e6
    summary = f"{served_name(name).rpartition('/')[2]} ({size:,.0f}M parameters, {kind})"
    return Model(network, tokenizer, config, kind, summary, folder)


def _load_network(name: str, folder: Path) -> tuple[Any, dict[str, Any]]:
    config = respelled(utils.load_config(folder))
    how: dict[str, Any] = {}
    if "bert" in config["model_type"]:
        raise _embedding_model(name)
    if config["model_type"] in idefics3.MODEL_TYPES:
        how["get_model_classes"] = lambda config: (idefics3.Model, idefics3.ModelArgs)
    return utils.load_model(folder, lazy=True, model_config=config, trust_remote_code=False, **how)


def _embedding_model(name: str) -> SetupError:
    problem = f"{name} is an embedding model, which the MLX backend can't serve."
    return SetupError(f"{problem} Use --backend llamacpp.")


def _convert(network: Any, config: dict[str, Any], precision: str) -> dict[str, Any]:
    if bits := _QUANTIZED.fullmatch(precision):
        return dict(utils.quantize_model(network, config, 32, int(bits[1]))[1])
    castable = getattr(network, "cast_predicate", lambda path: True)

    def cast(path: str, array: mx.array) -> mx.array:
        is_float = mx.issubdtype(array.dtype, mx.floating)
        return array.astype(FLOATS[precision]) if is_float and castable(path) else array

    network.update(tree_map_with_path(cast, network.parameters()))
    return config


def _kind(network: Any, config: dict[str, Any]) -> str:
    if "quantization" in config:
        return f"{config['quantization']['bits']}-bit"
    arrays = dict(tree_flatten(network.parameters())).values()
    return str(max(arrays, key=lambda array: array.size).dtype).removeprefix("mlx.core.")
