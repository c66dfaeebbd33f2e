"""Chooses the representation of each list, dict and set, by its allocation site.

The plain forms come first: a dict with keys that are known, a list that holds copies of its items.
If the program then does what those cannot, it is traced again, and the expressions that made them
give a table (`tables.py`) or a row (`rows.py`).
"""

from collections.abc import Hashable

from plait.frontends.calls.guards import Restart
from plait.frontends.python import rows, tables
from plait.frontends.python.abstract_types import PathState
from plait.frontends.python.context import Context
from plait.frontends.python.objects import Box, Fields, HashDict, new_box
from plait.frontends.traced.values import Abstract


def new_table(context: Context, kind: type, factory: Abstract = None) -> Box:
    return new_box(context.trace, kind, tables.empty(context.trace, context.forms.removes, factory))


def new_dict(context: Context) -> Box:
    site = dict, context.trace.origin
    if site in context.forms.general:
        return new_table(context, HashDict)
    box = new_box(context.trace, dict, Fields((), ()))
    box.sites = frozenset([site])
    return box


def allow_removals(context: Context) -> None:
    if not context.forms.removes:
        context.forms.removes = True
        raise Restart


def settled(context: Context, value: Abstract, site: Hashable) -> Abstract:
    """Records the allocation site of a new list, and makes it a row if that site needs rows."""
    if not isinstance(value, Box) or value.type is not list:
        return value
    if value.sites or value.given or value.is_frozen:
        return value
    trace, value.sites = context.trace, frozenset([site])
    if site not in context.forms.general or PathState(trace, trace.state).is_named(value):
        return value
    if site not in context.pools:
        context.pools[site] = rows.new_pool(trace)
    return rows.adopt(trace, context.pools[site], trace.load(value))
