"""Race `gramway extract` against a loop on llama-server: python -m benchmarks.extract --help"""

import json
import re
import statistics
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

import click
import psutil

from benchmarks import clients, inputs
from benchmarks.hollow import hollow_model
from benchmarks.race import CONTEXT, built_llama_server, llama_server
from gramway.backends import DEFAULT_MODEL
from gramway.engine.prompt.showing import instruction
from gramway.protocol import JsonSchema
from gramway.tables import read_table, write_table
from gramway_llamacpp.resolve import resolve
from tests.support import processes

LOOP_THREADS = 4


def workload(name, rows, seed):
    """Requests that share a system message and a schema, each with a text of its own."""
    bodies = inputs.structured(seed)
    own = (body for body in bodies if body["response_format"]["json_schema"]["name"] == name)
    return list(islice(own, rows))


def schema_of(body):
    return json.dumps(body["response_format"]["json_schema"]["schema"])


def as_extract_asks(body):
    """With the list of fields that `extract` adds to the system message, and greedy."""
    system, user = body["messages"]
    fields = instruction(JsonSchema(schema_of(body).encode()))
    system = system | {"content": f"{system['content']}\n\n{fields}"}
    return body | {"messages": [system, user], "temperature": 0}


def extract(bodies, model, threads, flags):
    """Valid rows, the seconds that they took, and the seconds of the whole command."""
    first = bodies[0]
    with tempfile.TemporaryDirectory() as name:
        rows, schema, output = (Path(name, each) for each in ("in.csv", "s.json", "out.csv"))
        write_table(rows, ["text"], ([body["messages"][1]["content"]] for body in bodies))
        schema.write_text(schema_of(first))
        command = [*processes.GRAMWAY, "extract", rows, "--schema", schema, "--output", output]
        command += ["--system", first["messages"][0]["content"], "--url", ""]
        command += ["--max-tokens", first["max_tokens"], "--model", model, "--backend", "llamacpp"]
        command += ["--context", CONTEXT, "--threads", threads, *flags]
        began = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        whole = time.perf_counter() - began
        if not (timed := re.search(r" in ([\d.]+) s", done.stderr)):
            raise click.ClickException(f"extract stopped:\n{done.stderr[-2000:]}")
        return sum(not row.cells["error"] for row in read_table(output)), float(timed[1]), whole


def loop(bodies, server):
    """The same three figures. The whole includes the server's start."""
    began = time.perf_counter()
    with server as url:
        ready = time.perf_counter()
        answers = clients.keep_open(url, map(as_extract_asks, bodies), LOOP_THREADS)
        ended = time.perf_counter()
    return sum(each.is_valid for each in answers), ended - ready, ended - began


@click.command(context_settings={"show_default": True})
@click.option("--model", default=DEFAULT_MODEL, help='As for `gramway up`, or "hollow".')
@click.option("--work", multiple=True, type=click.Choice(inputs.WRITERS), default=["triage"])
@click.option("--rows", default=200, type=click.IntRange(1))
@click.option("--runs", default=3, type=click.IntRange(1))
@click.option("--threads", default=psutil.cpu_count(logical=False), type=click.IntRange(1))
@click.option("--llama-server", "binary", type=click.Path(exists=True), help="Or it is built.")
@click.argument("flags", nargs=-1)
def race(model, work, rows, runs, threads, binary, flags):
    """Give the same rows, prompts and schema to `gramway extract`, and to four threads that ask
    llama-server with four slots. Both start cold, and the medians are printed. FLAGS, after --,
    go to `extract`."""
    path = str(hollow_model() if model == "hollow" else resolve(model))
    binary = binary or built_llama_server()
    print(f"{'Valid rows a second':32}{'extract':>10}{'loop':>10}{'Ratio':>8}")
    for name in work:
        sides = [], []
        for seed in range(runs):
            bodies = workload(name, rows, seed)
            sides[0].append(extract(bodies, path, threads, flags))
            sides[1].append(loop(bodies, llama_server(binary, path, LOOP_THREADS, threads)))
        for index, label in enumerate(("once loaded", "with loading"), 1):
            ours, theirs = (
                statistics.median(run[0] / run[index] for run in each) for each in sides
            )
            figures = f"{ours:10.2f}{theirs:10.2f}{ours / (theirs or 1e-9):8.2f}"
            print(f"{f'{name}, {label}':32}{figures}", flush=True)
        valid = [sum(run[0] for run in each) for each in sides]
        print(f"{f'{name}, valid of {rows * runs}':32}{valid[0]:10}{valid[1]:10}")


if __name__ == "__main__":
    race()
