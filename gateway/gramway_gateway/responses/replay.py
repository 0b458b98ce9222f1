"""Encrypt thinking for a client to send back later, with a key that all gateways share."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from hashlib import sha256

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from gramway.errors import Code, GramwayError
from gramway_gateway.context import Gateway

# Encrypted thinking is this prefix, then a Fernet token. The Fernet key is the SHA-256 of
# --replay-key and the caller's owner id.
FORMAT = "gw1."


class Replay:
    """Encrypts and decrypts thinking for one request's caller."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._fernet: MultiFernet | None = None

    async def seal(self, text: str) -> str:
        return FORMAT + (await self._keys()).encrypt(text.encode()).decode()

    async def open(self, sealed: str, field: str) -> str:
        keys, token = await self._keys(), sealed.removeprefix(FORMAT).encode()
        with suppress(InvalidToken, ValueError):
            # Several base64 strings can decode to the same bytes. Any but the canonical one was
            # altered.
            if sealed.startswith(FORMAT) and urlsafe_b64encode(urlsafe_b64decode(token)) == token:
                return keys.decrypt(token).decode()
        message = f"{field} was altered, or was sealed under another key. Leave that item out."
        raise GramwayError(Code.INVALID_ENCRYPTED_CONTENT, message, field)

    async def _keys(self) -> MultiFernet:
        if not self._fernet:
            keys = self._gateway.settings.replay_key or [await self._gateway.store.secret()]
            owned = (f"{key}{self._gateway.caller.owner}".encode() for key in keys)
            digests = (urlsafe_b64encode(sha256(each).digest()) for each in owned)
            self._fernet = MultiFernet(map(Fernet, digests))
        return self._fernet
