"""A thinking block's signature, which carries the thinking when the block omits it.

It isn't signed or encrypted, and needn't be: a caller may ask to see the thinking, or write its
own.
"""

from base64 import b64decode, b64encode

# A signature is the base64 of this and then the omitted text in UTF-8. Some clients require base64.
_FORMAT = b"gramway-thinking-1:"


def holding(omitted: str) -> str:
    return b64encode(_FORMAT + omitted.encode()).decode()


def omitted_text(signature: str) -> str | None:
    """None for a signature that another server made."""
    try:
        data = b64decode(signature, validate=True)
        return data.removeprefix(_FORMAT).decode() if data.startswith(_FORMAT) else None
    except ValueError:
        return None
