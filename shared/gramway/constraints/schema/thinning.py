"""Choose which shapes to drop when a term splits one value into too many."""

from gramway.constraints.schema.terms import Object, Shape


def thin(shapes: list[Shape], found: list[list[Shape]]) -> list[list[Shape]]:
    """Drop the contrived objects. `found[i]` holds the shapes that `shapes[i]` was split into."""
    plain = [[s for s in new if not (isinstance(s, Object) and s.contrived)] for new in found]
    if not any(plain):
        return found
    return [_fewest(old, new) for old, new in zip(shapes, plain, strict=True)]


def unsplit(shapes: list[Shape], found: list[list[Shape]]) -> list[list[Shape]]:
    """The wide solver's `thin`, which must lose no value: a shape that was split is kept whole."""
    return [[old] if len(new) > 1 else new for old, new in zip(shapes, found, strict=True)]


def opens(old: Shape, new: Shape) -> bool:
    """Whether `new` mentions other members than `old`, which may be closed to those members."""
    if not isinstance(old, Object) or not isinstance(new, Object):
        return False
    return (old.named, old.every) != (new.named, new.every)


def _fewest(old: Shape, parts: list[Shape]) -> list[Shape]:
    if any(opens(old, part) for part in parts):
        return parts
    # Forbidding a name that the schema never mentions loses nothing, so one such part is enough.
    return [part for part in parts if _only_omits(old, part)][:1] or parts


def _only_omits(old: Shape, new: Shape) -> bool:
    if not isinstance(old, Object) or not isinstance(new, Object):
        return False
    if (old.required, old.least, old.most) != (new.required, new.least, new.most):
        return False
    return all(old.fields.get(name) is new.fields.get(name) for name in old.named)
