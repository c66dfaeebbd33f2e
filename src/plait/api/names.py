"""Names in messages. They come from the user or from a model, so they print as plain text."""

from collections.abc import Iterable, Sequence

_MAX_LISTED = 12


def plain(text: str) -> str:
    """`text` with every character that a terminal might act on written as an escape."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def listing(names: Iterable[object]) -> str:
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - _MAX_LISTED} more" if len(quoted) > _MAX_LISTED else ""
    return ", ".join(quoted[:_MAX_LISTED]) + more


def describe_unknown(noun: str, unknown: Sequence[object], known: Sequence[str]) -> str:
    """For example: The model has no input 'imag' (did you mean 'image'?). Its inputs are ..."""
    import difflib

    by_folded = {name.casefold(): name for name in known}
    parts = []
    for name in unknown[:_MAX_LISTED]:
        close = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
        parts.append(repr(name) + (f" (did you mean {by_folded[close[0]]!r}?)" if close else ""))
    choices = f"Its {noun}s are {listing(known)}" if known else f"It has no {noun}s"
    return f"the model has no {noun} {', '.join(parts)}. {choices}."
