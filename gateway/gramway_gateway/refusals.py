"""The refusals that many fields share."""

from collections.abc import Mapping

from gramway.errors import Code, GramwayError


def invalid(field: str, problem: str) -> GramwayError:
    return GramwayError(Code.INVALID_REQUEST, f"{field} {problem}.", field)


def unsupported(field: str, what: str) -> GramwayError:
    return GramwayError(Code.UNSUPPORTED_FIELD, f"{what} is not supported. Remove {field}.", field)


def refuse_unless_harmless(body: object, harmless: Mapping[str, tuple[object, ...]]) -> None:
    """Refuse unsupported fields, except when set to null or to one of their `harmless` values."""
    for name, values in harmless.items():
        if getattr(body, name) not in (None, *values):
            raise unsupported(name, name)
