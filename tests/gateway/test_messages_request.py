"""What a Messages request shows the model, and what is refused."""

import copy
import json
import random

import pytest

from gramway.errors import GramwayError
from gramway.protocol import Call, Turn
from gramway_gateway import wire
from gramway_gateway.media.attachment import Attachment, FileId
from gramway_gateway.messages.request import MessagesRequest
from gramway_gateway.settings import Rules
from tests.support.calling import LOCK

CALL = {"type": "tool_use", "id": "t", "name": "lock", "input": {"on": True}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
NOTE = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Note"}}
TOOL = {"name": "lock", "input_schema": LOCK}


def text(text):
    return {"type": "text", "text": text}


def result(content, **fields):
    return {"type": "tool_result", "tool_use_id": "t", "content": content, **fields}


def said(*messages):
    return {"messages": [{"role": role, "content": content} for role, content in messages]}


def job(fields):
    body, _ = wire.parse(json.dumps(said(("user", "hi")) | fields).encode(), MessagesRequest)
    return body.job(Rules())


def test_messages_of_one_role_are_joined_and_results_follow_their_calls():
    fields = said(
        ("system", "Third"),
        ("user", "One"),
        ("user", [text("Two")]),
        ("assistant", [{"type": "thinking", "thinking": "Hmm", "signature": "other's"}]),
        ("assistant", [text("Sure"), CALL]),
        ("user", [text("And then"), result([text("Jammed")], is_error=True)]),
    )
    assert job(fields | {"system": [text("First"), text("Second")]}).turns == (
        Turn("system", "First\nSecond\nThird"),
        Turn("user", "One\nTwo"),
        Turn("assistant", "Sure", None, "Hmm", (Call("t", "lock", b'{"on": true}'),)),
        Turn("tool", "Error:\nJammed", "lock", answers="t"),
        Turn("user", "And then"),
    )


def test_a_start_and_the_rest_that_the_model_wrote_are_one_text():
    asked = job(said(("user", "Days?"), ("assistant", "Wednes"), ("assistant", [text("day, Th")])))
    assert asked.given == "Wednesday, Th"


def test_a_wrong_enum_value_in_a_result_is_answered_with_the_right_ones():
    wrong = result([IMAGE | {"source": {"type": "path"}}])
    with pytest.raises(GramwayError, match='must be "base64", "content", "file"') as refusal:
        job(said(("assistant", [CALL]), ("user", [wrong])))
    assert refusal.value.param == "messages[1].content[0].content[0].source.type"


def test_a_system_message_for_one_turn_is_shown_until_the_users_next():
    once = {"role": "system", "content": "Once", "clear_at": "next_user_message"}
    asked = [{"role": "user", "content": "a"}, once]
    assert job({"messages": asked}).turns[-1] == Turn("system", "Once")
    assert job({"messages": [*asked, asked[0]]}).turns == (Turn("user", "a\na"),)


def test_documents_and_search_results_are_shown_with_what_describes_them():
    blocks = {"type": "document", "source": {"type": "content", "content": [text("A"), text("B")]}}
    found = {"type": "search_result", "title": "Page", "source": "wiki/1", "content": [text("C")]}
    (turn,) = job(said(("user", [NOTE | {"title": "T", "context": "Old"}, blocks, found]))).turns
    assert turn.content == "T\nOld\nNote\nA\nB\nPage\nwiki/1\nC"


def test_attachments_keep_their_order_and_their_places():
    upload = {"type": "document", "source": {"type": "file", "file_id": "file-1"}}
    fields = said(("assistant", [CALL]), ("user", [result([IMAGE, text("Seen")]), upload]))
    _, tool, user = job(fields).turns
    assert tool.given == (Attachment("AAAA", "messages[1].content[0].content[0].source"), "Seen")
    assert user.given == (Attachment(FileId("file-1"), "messages[1].content[1].source"),)


def test_a_tool_keeps_its_examples_and_its_strictness():
    tool = TOOL | {"description": "Locks.", "input_examples": [{"on": True}], "strict": True}
    (offered,) = job({"tools": [tool]}).tools.offered
    assert offered.description == 'Locks.\nExample input: {"on": true}'
    assert offered.input.strict


SEARCHED = {"type": "web_search_tool_result", "tool_use_id": "s", "content": {"type": "error"}}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0]"),
        ({"tools": [{"name": "lock", "parameters": LOCK}]}, "tools[0].input_schema"),
        ({"tools": [TOOL | {"allowed_callers": ["code"]}]}, "tools[0].allowed_callers"),
        ({"tools": [TOOL], "tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"mcp_servers": [{"name": "x"}]}, "mcp_servers"),
        ({"context_management": {"edits": [{"type": "compact"}]}}, "context_management.edits[0]"),
        ({"output_config": {"schema": LOCK}}, "output_config"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "output_config.format"),
        ({"output_format": {"type": "json_object"}, "regex": "a"}, "regex"),
        ({"thinking": {"type": "on"}}, "thinking.type"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"system": [IMAGE]}, "system[0]"),
        (said(("user", None)), "messages[0].content"),
        (said(("assistant", "")), "messages"),
        (said(("user", "a"), ("assistant", [CALL])), "messages"),
        (said(("user", [result("a")])), "messages"),
        (said(("user", [CALL])), "messages[0].content[0]"),
        (said(("assistant", [SEARCHED])), "messages[0].content[0]"),
        (said(("user", [result({"a": 1})])), "messages[0].content[0].content"),
        (said(("user", [result([result("a")])])), "messages[0].content[0].content[0]"),
        (said(("user", [result("a", status="running")])), "messages[0].content[0].status"),
        (said(("user", [{"type": "text"}])), "messages[0].content[0].text"),
        (said(("user", [IMAGE | {"source": "AAAA"}])), "messages[0].content[0].source"),
        (
            said(("user", [NOTE | {"citations": {"enabled": True}}])),
            "messages[0].content[0].citations",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_its_place(fields, param):
    with pytest.raises(GramwayError) as caught:
        job(fields)
    assert (caught.value.code.status, caught.value.param) == (400, param)


def slots(value):
    """Each container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def test_a_request_with_any_value_changed_makes_a_job_or_is_refused():
    thought = {"type": "thinking", "thinking": "", "signature": "AAAA"}
    whole = said(("user", [NOTE]), ("assistant", [thought, CALL]), ("user", [result([IMAGE])])) | {
        "system": [text("a")],
        "tools": [TOOL | {"input_examples": [{}]}],
        "tool_choice": {"type": "tool", "name": "lock"},
        "thinking": {"type": "enabled", "budget_tokens": 5},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    values = [None, "", "é", "content", -1, True, [], {}, *(at[key] for at, key in slots(whole))]
    chosen, statuses = random.Random(0), set()
    for _ in range(1500):
        changed = copy.deepcopy(whole)
        container, key = chosen.choice(list(slots(changed)))
        container[key] = chosen.choice(values)
        try:
            statuses.add(job(changed) and 200)
        except GramwayError as error:
            statuses.add(error.code.status)
    assert statuses == {200, 400}
