"""Tools for tests, and calls to them in the generic form."""

import json

LOCK = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
DIM = {"type": "object", "properties": {"level": {"enum": [1, 2, 3]}}, "required": ["level"]}
DOUBLED = {"type": "string", "pattern": r"^(.+)\1$"}  # No mask can hold a backreference.
UNMASKED = {"type": "object", "properties": {"a": DOUBLED}}
FLAT = [
    {"type": "function", "name": "lock", "parameters": LOCK, "strict": True},
    {"type": "function", "name": "dim", "description": "Dims.", "parameters": DIM, "strict": False},
]


def nested(*tools):
    return [{"type": t["type"], t["type"]: {k: t[k] for k in t if k != "type"}} for t in tools]


def say(*calls):
    objects = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in calls)
    return "say:" + "\n".join(f"<tool_call>\n{each}\n</tool_call>" for each in objects)


BOTH = say(("lock", {"on": True}), ("dim", {"level": 2}))
