"""The limits on a request. Each field is also a flag, described by its `help`."""

from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


def setting(default: T, help: str) -> T:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class RequestLimits:
    """The limits that the gateway enforces."""

    max_body_bytes: int = setting(32 << 20, "The largest request body, in bytes.")
    max_constraint_bytes: int = setting(
        1 << 20, "The largest schema, grammar, regex or list of choices, in bytes."
    )
    max_n: int = setting(16, "The largest n, the number of answers to one request.")
    max_tools: int = setting(512, "The most tools in one request.")
    max_samples: int = setting(256, "The most sample texts in one check of a constraint.")
    max_questions: int = setting(400, "The most questions in one decision.")
    max_options: int = setting(255, "The most options in a choice question.")
    max_levels: int = setting(26, "The most levels in a score question.")
    max_inputs: int = setting(2048, "The most inputs in one request for embeddings.")
    max_prompts: int = setting(256, "The most prompts in one request for completions.")
    max_attachment_bytes: int = setting(50 << 20, "The most bytes in a request's images and PDFs.")
    max_images: int = setting(64, "The most images in one request, counting scanned pages.")
    max_pages: int = setting(100, "The most pages in one request's PDFs.")
    max_image_pixels: int = setting(70_000_000, "The most pixels in an image.")
    shrink_to_pixels: int = setting(2048 * 2048, "Larger images are shrunk to this many pixels.")
    max_attachment_seconds: float = setting(
        30.0, "The most seconds to fetch, or to decode, one image or PDF."
    )
    max_decoders: int = setting(2, "The most processes that decode images and PDFs at once.")
    max_file_bytes: int = setting(200 << 20, "The largest uploaded file, in bytes.")
    max_batch_rows: int = setting(50_000, "The most requests in one batch.")
    max_open_batches: int = setting(100, "The most unfinished batches that a key may have.")


@dataclass(frozen=True)
class ConstraintLimits:
    """The limits that the worker enforces."""

    max_schema_depth: int = setting(64, "How deeply a schema may nest, not counting $ref.")
    max_properties: int = setting(5_000, "The most properties in a schema, in all.")
    max_enum_values: int = setting(10_000, "The most enum values in a schema, in all.")
    max_compile_seconds: float = setting(10.0, "The most CPU seconds to compile one constraint.")
    max_mask_ms: float = setting(
        250.0, "The most CPU milliseconds to find the allowed tokens, on average for each token."
    )
