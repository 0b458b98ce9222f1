"""API keys, and who may call a gateway that has none."""

import hmac
import re
from collections.abc import Mapping
from hashlib import sha256
from ipaddress import ip_address
from pathlib import Path

from gramway.dispatch import Caller
from gramway.errors import Code, GramwayError, SetupError
from gramway_gateway.origins import Origins
from gramway_gateway.settings import Settings

_KEY = re.compile(r"[!-~]+")
_OPTION = re.compile(r"(?i)(rate|concurrency)=(\d{1,9})|(name)=(.+)|(flex)")


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._keyless = Caller("", settings.key_rate, settings.key_concurrency)
        lines = [("--api-key", [key]) for key in settings.api_key]
        lines += _lines(settings.api_key_file) if settings.api_key_file else ()
        self._callers = dict(self._read(place, *words) for place, words in lines)
        self.origins = Origins(settings.allow_origin, has_keys=bool(self._callers))
        if not (self._callers or settings.allow_keyless or _is_loopback(settings.host)):
            raise SetupError(
                f"Anyone who can reach {settings.host} could use this gateway. "
                "Give it an --api-key, or say --allow-keyless."
            )

    def caller(self, headers: Mapping[str, str]) -> Caller:
        if not self._callers:
            self._refuse_other_sites(headers)
            return self._keyless
        scheme, _, key = headers.get("authorization", "").partition(" ")
        given = _hash(key.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", ""))
        if found := [c for known, c in self._callers.items() if hmac.compare_digest(known, given)]:
            return found[0]
        message = (
            "The API key is missing or unknown. Send it as Authorization: Bearer KEY, "
            "or give it to a gramway command with --api-key."
        )
        raise GramwayError(Code.INVALID_API_KEY, message)

    def _refuse_other_sites(self, headers: Mapping[str, str]) -> None:
        """A browser names the page's origin, unless the site has pointed its own name here."""
        host, origin = headers.get("host", ""), headers.get("origin")
        name = re.sub(r":\d+$", "", host).strip("[]")
        if "." in name and not _is_loopback(name) and not self._settings.allow_keyless:
            message = "With no --api-key, call it as localhost, or start it with --allow-keyless."
            raise GramwayError(Code.FOREIGN_ORIGIN, message)
        if origin is not None and origin.partition("://")[2] != host and origin not in self.origins:
            message = "Another site's pages can't use this gateway unless --allow-origin names it."
            raise GramwayError(Code.FOREIGN_ORIGIN, message)

    def _read(self, place: str, key: str, *options: str) -> tuple[str, Caller]:
        matches = [match for option in options if (match := _OPTION.fullmatch(option))]
        if not _KEY.fullmatch(key) or len(matches) < len(options):
            advice = "a key in ASCII, then any of name=NAME, rate=N, concurrency=N and flex"
            raise SetupError(f"{place} must hold {advice}.")
        given = {(m[1] or m[3] or m[5]).lower(): m[2] or m[4] for m in matches}
        return _hash(key), Caller(
            _hash(f"name {given['name']}" if "name" in given else f"key {key}")[:32],
            int(given.get("rate", self._keyless.rate)),
            int(given.get("concurrency", self._keyless.concurrency)),
            "flex" in given,
        )


def _lines(path: Path) -> list[tuple[str, list[str]]]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError):
        raise SetupError(f"Can't read {path} as UTF-8 text.") from None
    words = (re.sub(r"(^|\s)#.*", "", line).split() for line in lines)
    if found := [(f"{path}, line {number},", each) for number, each in enumerate(words, 1) if each]:
        return found
    raise SetupError(f"{path} has no keys.")


def _hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
