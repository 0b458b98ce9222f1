"""Learn the variables with which a template switches thinking on and off, and sets its effort."""

from gramway.dialects import known
from gramway.dialects.dialect import EFFORTS, Channels, Switches
from gramway.dialects.learning.probe import QUESTION, Mode, Probe, says


def learn_switches(probe: Probe, channels: Channels) -> Switches:
    def prompt(mode: Mode) -> str:
        return probe.whole([says("user", QUESTION)], mode, tools=False, prompt=True)

    toggles: tuple[str, ...] = ("enable_thinking",)
    with_thinking = prompt({"thinking": True})
    if with_thinking and with_thinking != prompt({"thinking": False}):
        toggles += ("thinking",)
    trained = next((row for sign, row in known.EFFORTS.items() if sign in probe.source), EFFORTS)
    prompts = {effort: prompt(Switches(toggles).variables(effort)) for effort in trained}
    taken = [effort for effort, text in prompts.items() if text]
    # Some templates turn thinking off when they don't know the effort.
    thinking = [effort for effort in taken if channels.start(prompts[effort]).thought]
    efforts = [each for each in taken if each in thinking or each == "none" or not thinking]
    return Switches(toggles, tuple(efforts))
