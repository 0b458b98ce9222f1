"""A *dialect* is the way that a family of models writes thinking, answers and tool calls.

For example, Qwen 3 thinks between <think> tags and writes a call as JSON between <tool_call> tags.
`dialect` describes all that as data, and `learning` works it out by rendering the model's chat
template. Then `conversation` uses it to write prompts, `grammar` to constrain tool calls, and
`reader` to parse them.
"""
