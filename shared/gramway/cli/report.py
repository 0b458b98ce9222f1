"""The lines that describe a model in the start-up banner, the log and `gramway inspect`."""

from collections.abc import Iterable

from msgspec.structs import asdict

from gramway.dialects.dialect import Dialect
from gramway.dialects.writing import write_calls
from gramway.protocol import SamplingDefaults, WorkerInfo


def size_report(worker: WorkerInfo) -> list[tuple[str, str]]:
    """Lines, each with its label."""
    lines = [("Slots", f"{worker.slots} answers at once, each within {worker.context} tokens")]
    if worker.kv_cache:
        tokens = f"{worker.kv_limit} tokens{', which the slots share' * bool(worker.kv_pool)}"
        lines.append(("KV cache", f"{tokens} ({worker.kv_cache})"))
    return lines + [("Memory", device) for device in worker.memory]


def sampling_report(worker: WorkerInfo) -> list[tuple[str, str]]:
    """A line, if the model's makers recommend other values than the standard ones."""
    if worker.makers_sampling == SamplingDefaults():
        return []
    values = spelled(worker.makers_sampling)
    if worker.sampling == worker.makers_sampling:
        return [("Sampling", f"{values}, as the model's makers recommend")]
    return [("Sampling", f"the model's makers recommend {values}: add --sampling model")]


def dialect_report(dialect: Dialect) -> list[tuple[str, str]]:
    """How the model thinks and calls tools, by example. A line break is shown as \\n."""
    closer = dialect.channels.thought_end.strip()
    call = write_calls(dialect.calls, [("weather", {"city": "Oslo"})]).strip().replace("\n", "\\n")
    syntax = "the generic syntax" if dialect.generic else "its own syntax"
    return [
        ("Dialect", f"thinking ends at {closer}" if closer else "no thinking"),
        ("", f"tool calls in {syntax}: {call}"),
    ]


def spelled(sampling: SamplingDefaults) -> str:
    """The values as text: always the temperature, and any other that isn't standard."""
    standard = asdict(SamplingDefaults()) | {"temperature": None}
    return ", ".join(f"{k} {v:g}" for k, v in asdict(sampling).items() if v != standard[k])


def labelled(lines: Iterable[tuple[str, str]], indent: str = "") -> str:
    return "".join(f"{indent}{label:8} {text}\n" for label, text in lines)
