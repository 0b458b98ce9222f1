"""The standard string formats, as patterns.

The model may write a format's usual `forms`, all of which the validator accepts. `outline` is a
looser pattern that every string of the format matches. It serves `not`: a string that doesn't match
it certainly lacks the format.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    forms: tuple[str, ...]  # Whole-text patterns. Under a `maxLength`, only the first is used.
    outline: str = "[^]*"
    # A limit on the first form's length, which keeps it within the format's own.
    longest: int | None = None


_HEX = "[0-9A-Fa-f]"
_LEAP_YEAR = r"(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)"
_DAY = (
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?!02)(?:0[1-9]|1[0-2])-(?:29|30)"
    r"|(?:0[13578]|1[02])-31)"
)
_DATE = rf"(?:(?!0000)\d{{4}}-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,9}})?(?:Z|[+-]{_CLOCK})"

_N = r"\d{1,9}"
_HOURS = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DURATION = f"P(?:(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)(?:{_HOURS})?|{_HOURS}|{_N}W)"

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"


def _ipv6() -> str:
    group = f"{_HEX}{{1,4}}"
    forms = [f"(?:{group}:){{7}}{group}", f"::(?:[Ff]{{4}}:)?{_IPV4}"]
    for before in range(8):
        head = f"{group}(?::{group}){{{before - 1}}}" if before else ""
        tail = f"(?:{group}(?::{group}){{0,{6 - before}}})?" if before < 7 else ""
        forms.append(f"{head}::{tail}")
    return f"(?:{'|'.join(forms)})"


# No two hyphens in a row, since they can mark a Punycode name (xn--), which must be valid.
_LABEL = "[A-Za-z0-9]+(?:-[A-Za-z0-9]+)*"
_HOST = rf"{_LABEL}(?:\.{_LABEL})*"
_LONG_HOST = rf"(?=[^.]{{1,63}}\.){_LABEL}\.(?=.{{1,63}}$){_HOST}"
_WORD = r"[\w!#$%&'*+/=?^`{|}~-]+"
_EMAIL = rf"{_WORD}(?:\.{_WORD})*@{_LABEL}(?:\.{_LABEL})+"


def _uri(letters: str = "") -> tuple[str, str, str]:
    """An absolute URI, one whose host is an IPv6 address, and a reference of either kind."""

    def run(extra: str) -> str:
        return rf"(?:[\w.~!$&'()*+,;={extra}{letters}-]|%{_HEX}{_HEX})*"

    path = f"(?:/{run(':@/')})?"
    end = rf"(?:\?{run(':@/?')})?(?:#{run(':@/?')})?"
    authority = rf"//(?:{run(':')}@)?{run('')}(?::\d*)?{path}"
    absolute = f"[A-Za-z][A-Za-z0-9+.-]*:(?:{authority}|(?!//){run(':@/')}){end}"
    relative = f"(?:{authority}|(?!//){run('@')}{path}){end}"
    return absolute, rf"[a-z]+://\[{_ipv6()}\](?::\d*)?{path}{end}", f"{absolute}|{relative}"


_URI, _IPV6_URI, _URI_REFERENCE = _uri()
_IRI, _, _IRI_REFERENCE = _uri(r"\u00a0-\ud7ff")
_SCHEME = r"[A-Za-z][^:/]*:[^ ]*"
_POINTER = "(?:/(?:[^~/]|~[01])*)*"
_VARIABLE = r"\w+(?:\*|:[1-9]\d{0,3})?"
_TEMPLATE = (
    rf"(?:[\w!#$&()*+,./:;=?@\[\]~-]|%{_HEX}{_HEX}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
)

_REGEX_CLASS = r"\[\^?(?:a-z|A-Z|0-9|[\w .,@]|\\[dws.-])+\]"
_REGEX_ATOM = rf"(?:[\w .,:;@#%/=<>!'\x22-]|\\[dDwWsS.\\/+*?()\[\]{{}}|^$]|{_REGEX_CLASS})"
_REGEX_COUNT = r"(?:[*+?]|\{[1-9]?\d,?\}|\{[01],[1-9]\d?\})?"
_REGEX_FLAT = rf"(?:{_REGEX_ATOM}{_REGEX_COUNT}|[|^$])*"
_REGEX = rf"{_REGEX_FLAT}(?:\((?:\?:)?{_REGEX_FLAT}\){_REGEX_COUNT}{_REGEX_FLAT})*"

FORMATS = {
    "date": Format((_DATE,), r"\d{4}-\d\d-\d\d"),
    "time": Format((_TIME,), r"\d\d:\d\d:\d\d[^]+"),
    "date-time": Format((f"{_DATE}T{_TIME}",), r"\d{4}-\d\d-\d\d[^]\d\d:[^]+"),
    "duration": Format((_DURATION,), "[Pp][^]+"),
    "email": Format((_EMAIL,), "[^]*@[^]*", longest=65),
    "idn-email": Format((_EMAIL,), "[^]*@[^]*", longest=65),
    "hostname": Format((_HOST, _LONG_HOST), "[A-Za-z0-9.-]+", longest=63),
    "idn-hostname": Format((_HOST, _LONG_HOST), longest=63),
    "ipv4": Format((_IPV4,), r"\d+\.\d+\.\d+\.\d+"),
    "ipv6": Format((_ipv6(),), "[0-9A-Fa-f.]*:[0-9A-Fa-f.:]*"),
    "uri": Format((_URI, _IPV6_URI), _SCHEME),
    "uri-reference": Format((_URI_REFERENCE, _IPV6_URI), "[^ ]*"),
    "iri": Format((_IRI, _IPV6_URI), _SCHEME),
    "iri-reference": Format((_IRI_REFERENCE, _IPV6_URI), "[^ ]*"),
    "uuid": Format((f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",), "[0-9A-Fa-f-]{36}"),
    "uri-template": Format((_TEMPLATE,)),
    "json-pointer": Format((_POINTER,), _POINTER),
    "relative-json-pointer": Format((rf"(?:0|[1-9]\d{{0,8}})(?:#|{_POINTER})",), r"\d[^]*"),
    "regex": Format((_REGEX,)),
}
