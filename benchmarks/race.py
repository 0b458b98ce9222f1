"""Race Gramway against llama-server on this machine: python -m benchmarks.race --help"""

import shutil
import statistics
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import click
import httpx
import psutil

from benchmarks import clients, inputs
from benchmarks.hollow import hollow_model
from gramway.backends import DEFAULT_MODEL
from gramway_llamacpp.resolve import resolve
from tests.support import processes, sdist

GREEDY, SAMPLED = {"temperature": 0}, {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0}
WORK = {
    "structured": (inputs.structured, GREEDY),
    "structured-sampled": (inputs.structured, SAMPLED),
    "chat": (inputs.chat, GREEDY),
    "chat-sampled": (inputs.chat, SAMPLED),
}
CONTEXT = 1024  # Tokens for each slot, which is enough for any of the requests.


def built_llama_server():
    """From the source that Gramway's own llama.cpp was built from, so both run the same kernels."""
    source = sdist.unpack("")
    if not (binary := source / "build" / "bin" / "llama-server").exists():
        if not shutil.which("cmake"):
            raise click.ClickException("Building llama-server needs cmake. Or give --llama-server.")
        print("Building llama-server. It takes some minutes, once.", flush=True)
        off = [f"-DLLAMA_{part}=OFF" for part in ("USE_PREBUILT_UI", "OPENSSL", "BUILD_TESTS")]
        gpus = shutil.which("nvidia-smi") and subprocess.getoutput("nvidia-smi -L")
        cuda = ["-DGGML_CUDA=ON"] if shutil.which("nvcc") and "GPU 0" in (gpus or "") else []
        processes.run("cmake", "-B", "build", "-DCMAKE_BUILD_TYPE=Release", *off, *cuda, cwd=source)
        jobs = f"-j{psutil.cpu_count()}"
        processes.run("cmake", "--build", "build", jobs, "--target", "llama-server", cwd=source)
    return binary


@contextmanager
def gramway(model, slots, threads, flags, context=CONTEXT):
    sizes = "--slots", str(slots), "--context", str(context), "--threads", str(threads)
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.up(Path(folder, "log"), "--model", model, *sizes, *flags) as (url, _),
    ):
        yield url


@contextmanager
def llama_server(binary, model, slots, threads, flags=(), context=CONTEXT):
    url = f"http://127.0.0.1:{(port := processes.free_port())}"
    sizes = "-np", slots, "-c", slots * context, "-t", threads, "--port", port, *flags
    with tempfile.TemporaryFile("w+") as log:
        command = [binary, "-m", model, *map(str, sizes)]
        with processes.process(command, stdout=log, stderr=log) as child:
            processes.until(
                lambda: child.poll() is not None or httpx.get(f"{url}/health").is_success, 600
            )
            if child.poll() is not None:
                log.seek(0)
                raise click.ClickException(f"llama-server stopped:\n{log.read()[-2000:]}")
            yield url


def rate(url, work, at_once, seconds, seed):
    """Valid answers a second if they are structured, or else tokens. Also their mean length."""
    requests, sampling = WORK[work]
    bodies = (body | sampling for body in requests(seed))
    answers = clients.keep_open(url, bodies, at_once, seconds)
    # The clients' mean time in requests, since some are idle while the last ones finish.
    busy = sum(each.ended - each.began for each in answers) / at_once
    tokens = sum(each.usage["completion_tokens"] for each in answers)
    done = tokens if requests is inputs.chat else sum(each.is_valid for each in answers)
    return done / busy, tokens / len(answers)


def numbers(_context, _parameter, text):
    return [click.IntRange(1, 256).convert(each, _parameter, _context) for each in text.split(",")]


@click.command(context_settings={"show_default": True})
@click.option("--model", default=DEFAULT_MODEL, help='As for `gramway up`, or "hollow".')
@click.option("--clients", "counts", default="1,8,32,64", callback=numbers)
@click.option("--work", multiple=True, type=click.Choice(WORK), default=["structured", "chat"])
@click.option("--threads", default=psutil.cpu_count(logical=False), type=click.IntRange(1))
@click.option("--seconds", default=10.0, help="For which each run starts requests.")
@click.option("--llama-server", "binary", type=click.Path(exists=True), help="Or it is built.")
@click.argument("flags", nargs=-1)
def race(model, counts, work, threads, seconds, binary, flags):
    """Start each server in turn, three times, with the same file, slots and threads, and print the
    medians. There are as many slots as clients, and at least 4. FLAGS, after --, go to Gramway."""
    path = str(hollow_model() if model == "hollow" else resolve(model))
    binary = binary or built_llama_server()
    print(f"{'':19}Clients{'Gramway':>20}{'llama-server':>20}  Ratio   (tokens in an answer)")
    for at_once in counts:
        slots, found = max(at_once, 4), {name: ([], []) for name in work}
        for run in range(3):
            servers = (
                gramway(path, slots, threads, flags),
                llama_server(binary, path, slots, threads),
            )
            for side, server in enumerate(servers):
                with server as url:
                    for seed, name in enumerate(work, 10 * run):
                        rate(url, name, 3, 0.5, f"warming {seed}")
                        found[name][side].append(rate(url, name, at_once, seconds, seed))
        for name, sides in found.items():
            medians = [[*map(statistics.median, zip(*runs, strict=True))] for runs in sides]
            (ours, our_length), (theirs, their_length) = medians
            unit = "tokens/s" if WORK[name][0] is inputs.chat else "answers/s"
            figures = f"{ours:10.2f} {unit:9}{theirs:10.2f} {unit:9}{ours / (theirs or 1e-9):7.2f}"
            print(
                f"{name:19}{at_once:7}{figures}   ({our_length:.0f}, {their_length:.0f})",
                flush=True,
            )


if __name__ == "__main__":
    race()
