"""Learn a model's dialect by rendering its chat template.

The template is given conversations whose texts are made-up words, such as "Zqanswer" (see `probe`).
Whatever appears between those words came from the template, so it is what the model was trained to
write.
"""

from dataclasses import replace

from gramway.dialects import known
from gramway.dialects.dialect import NAME, Dialect
from gramway.dialects.learning.calls import learn_calls
from gramway.dialects.learning.channels import learn_channels
from gramway.dialects.learning.history import learn_shapes, with_repairs
from gramway.dialects.learning.probe import Probe, Render
from gramway.dialects.learning.switches import learn_switches
from gramway.dialects.learning.thinking import learn_thinking
from gramway.dialects.markers import Markers


def learn(source: str, render: Render, markers: Markers) -> Dialect:
    probe = learn_shapes(Probe(source, render, markers))
    thinking = learn_thinking(probe)
    syntax = learn_calls(probe, thinking) if probe.history.writes_calls else None
    if not syntax:
        listed = (each for sign, each in known.CALLS.items() if sign in source)
        syntax = next(listed, None) if probe.history.shows_tools else None
        probe = probe.trying(writes_calls=False, shows_tools=syntax is not None)
    calls, generic = syntax or known.GENERIC, syntax is None
    probe = with_repairs(replace(probe, syntax=calls), generic=generic)
    channels = learn_channels(probe, thinking)
    calls = known.as_written(calls)
    openers = tuple(filter(None, dict.fromkeys(_opener(each, markers) for each in calls.first)))
    switches = learn_switches(probe, channels)
    return Dialect(channels, calls, openers, generic, probe.history, switches)


def _opener(pattern: str, markers: Markers) -> str:
    """The text that announces a call: the pattern's first marker, or else all before the name.

    It is empty if the call begins with bare JSON or a space, as an ordinary answer might.
    """
    before_name = pattern.partition(NAME)[0]
    is_bare = before_name.startswith(("{", "[{", " "))
    return markers.leading(pattern) or ("" if is_bare else before_name.strip())
