"""What the rules for times and for records share: their tables, and calls on plain values."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from plait.frontends.numpy import lookup
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import is_static
from plait.frontends.numpy.encoded.values import Encoded, encoded_in, refusal
from plait.frontends.numpy.table import ENTRIES, ROUTINES, resolve
from plait.frontends.numpy.tensors import Untranslated
from plait.frontends.quiet import no_warnings
from plait.frontends.traced.errors import BUILT_IN
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, DynamicList, python_type

_F = TypeVar("_F", bound=Callable[..., Any])


class Rules(dict[str, Callable[..., Abstract]]):
    """An allow-list of functions. A rule takes the trace, its function's name, and the arguments.

    Arguments that do not fit its signature are refused.
    """

    def __call__(self, names: str) -> Callable[[_F], _F]:
        """`names` are as in `table.Family`."""

        def register(rule: _F) -> _F:
            self.update({f"ndarray{x}" if x[0] == "." else x: rule for x in names.split()})
            return rule

        return register

    def apply(
        self, trace: Trace, name: str, args: Sequence[Abstract], kwargs: Mapping[str, Abstract]
    ) -> Abstract:
        if name not in self:
            raise refusal(f"`{name}`")
        try:
            inspect.signature(self[name]).bind(trace, name, *args, **kwargs)
        except TypeError:
            raise refusal(f"these arguments of `{name}`") from None
        return self[name](trace, name, *args, **kwargs)


def on_plain(trace: Trace, name: str, /, *args: Abstract, **kwargs: Abstract) -> Abstract:
    """Calls a function of the table on ticks or words."""
    if any(encoded_in((args, kwargs))) or not {"out", "dtype"}.isdisjoint(kwargs):
        raise refusal(f"these arguments of `{name}`")
    try:
        entry = ENTRIES.get(name) or ROUTINES[name]
        return lookup.translated(trace, entry, resolve(name), args, kwargs)
    except Untranslated as error:
        raise refusal(f"`{name}` with {error}") from None


def ask(function: Callable[..., Any], /, *args: Abstract, **kwargs: Abstract) -> Any:
    """What NumPy gives for samples of the arguments. If it raises, Python is left to do so."""
    try:
        with no_warnings(), np.errstate(all="ignore"):
            return function(*map(_sample, args), **{k: _sample(x) for k, x in kwargs.items()})
    except (*BUILT_IN, RuntimeError) as error:
        raise refusal(f"what NumPy rejects ({error})") from None


def _sample(value: Abstract) -> Any:
    if isinstance(value, str | bytes) and any(x in str(value).lower() for x in ("now", "today")):
        raise refusal("a reading of the clock")
    if type(value) in (tuple, list):
        return type(value)(map(_sample, value))
    if isinstance(value, DynamicList):
        return [_sample(value.item)]
    if isinstance(value, Encoded | Array):
        zeros = np.zeros((1,) * value.ndim, value.dtype)
        if not issubclass(kind := python_type(value), np.generic):
            return zeros.view(kind)
        return np.datetime64("NaT") if value.dtype.name == "datetime64" else zeros[()]
    return value if is_static(value) else python_type(value)(1)
