"""The plans of a stateful model, which write into stores, and their place in the disk cache.

They share the model's own weights, in memory and on disk. Only compiling imports the passes.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, cast

from plait.api import codec
from plait.api.compiled import Compiled
from plait.api.dispatch import Dispatcher
from plait.api.plan_cache import is_enabled, with_weights
from plait.kernelbuild.store import EntryKind, default_store
from plait.records import dataclass
from plait.runtime.flow import AnyPlan

Extent: TypeAlias = int | tuple[int, int]
"""The length of an axis: a number, or the position and the axis of an input that has it."""


class StepPlans(NamedTuple):
    """`transforms.stores.InStores`, compiled. A group is its stores and its axis."""

    groups: tuple[tuple[tuple[tuple[int, ...], ...], int], ...]
    measure: AnyPlan
    step: AnyPlan


@dataclass(frozen=True)
class Steps:
    """What has been compiled for one way to carry a model's state."""

    blank: tuple[tuple[Extent, ...] | None, ...]  # of each carried input before the first call
    plans: tuple[StepPlans, ...]
    grows: bool  # if not, more plans are of no use


class StepCache:
    """The disk cache's entry for one model's `Steps`."""

    def __init__(self, model: Dispatcher, carry: Mapping[int, int], last_row: int | None) -> None:
        self._model, self._details = model, json.dumps([list(carry.items()), last_row])

    def read(self) -> Steps | None:
        if not is_enabled(self._model.request):
            return None
        if (block := default_store().read(EntryKind.PLANS, self._key())) is None:
            return None
        blank, stored, grows = cast(tuple[Any, ...], codec.decode(block))
        own = self._model_weights() if stored else {}
        plans = []
        for groups, measure, step in stored:
            weights = tuple(own.get(w) if isinstance(w, str) else w for w in step.weights)
            if any(weight is None for weight in weights):
                return None
            plans.append(StepPlans(groups, measure, replace(step, weights=weights)))
            others = tuple(w for w in step.weights if not isinstance(w, str))
            with self._model.lock():
                self._model.weights.hold(replace(step, weights=others))
        return Steps(blank, tuple(plans), grows)

    def write(self, steps: Steps) -> None:
        """A weight that the model has is stored as its name."""
        if not is_enabled(self._model.request):
            return
        names = {id(weight): name for name, weight in self._model_weights().items()}

        def named(plan: AnyPlan) -> AnyPlan:
            weights: Any = tuple(names.get(id(weight), weight) for weight in plan.weights)
            return replace(plan, weights=weights)

        stored = tuple((plans.groups, plans.measure, named(plans.step)) for plans in steps.plans)
        parts = codec.encode(cast(Compiled, (steps.blank, stored, steps.grows)))
        default_store().write(EntryKind.PLANS, self._key(), parts)

    def _model_weights(self) -> dict[str, Any]:
        """Those of its first variant, which every process has."""
        own = {id(w) for variant in self._model.compiled.variants[:1] for w in variant.plan.weights}
        with self._model.lock():
            return {name: w for name, w in self._model.weights.by_content().items() if id(w) in own}

    def _key(self) -> str:
        source = self._model.source
        return with_weights(f"steps {self._details} {self._model.request.code_key(source)}", source)
