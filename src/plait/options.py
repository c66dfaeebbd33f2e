"""Options of one model."""

from dataclasses import dataclass, fields
from typing import Any, Self

CONTROLS = ("auto", "actors", "native")
WEIGHTS = ("float16", "bfloat16", "int8", "int4")
PRECISIONS = ("bfloat16",)


@dataclass(frozen=True)
class Options:
    """What the keyword arguments of `plait.load` set. docs/api.md describes each."""

    device: str = "cpu"
    strict: bool = False
    threads: int | None = None
    fuse: bool = True
    control: str = "auto"
    tune: bool = False
    exact: bool = False
    tf32: bool = False
    cache: bool = True
    memory_limit: int | None = None
    timeout: float | None = None
    max_depth: int = 100_000
    weights: str | None = None
    precision: str | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(field.type, type) and not isinstance(value, field.type):
                raise TypeError(f"`{field.name}` must be a {field.type.__name__}, not {value!r}")
        if self.threads is not None and (type(self.threads) is not int or self.threads < 1):
            raise ValueError(f"`threads` must be a positive int or None, not {self.threads!r}")
        if self.control not in CONTROLS:
            choices = ", ".join(map(repr, CONTROLS))
            raise ValueError(f"`control` must be one of {choices}, not {self.control!r}")
        for name, known in (("weights", WEIGHTS), ("precision", PRECISIONS)):
            if (value := getattr(self, name)) not in (None, *known):
                choices = ", ".join(map(repr, known))
                raise ValueError(f"`{name}` must be {choices} or None, not {value!r}")
        if self.exact and self.precision:
            raise ValueError("`exact` forbids the rounding that `precision` allows. Pass only one.")
        if (limit := self.memory_limit) is not None and (type(limit) is not int or limit < 1):
            raise ValueError(f"`memory_limit` must be a positive int or None, not {limit!r}")
        if self.timeout is not None and not _is_positive(self.timeout):
            raise ValueError(f"`timeout` must be a positive number or None, not {self.timeout!r}")
        if not _is_positive(self.max_depth):
            raise ValueError(f"`max_depth` must be a positive int, not {self.max_depth!r}")

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in known:
                raise TypeError(f"unknown option `{name}`; the options are {', '.join(known)}")
        return cls(**keywords)


def _is_positive(number: object) -> bool:
    return isinstance(number, int | float) and not isinstance(number, bool) and number > 0
