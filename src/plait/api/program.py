"""The compiled program: what a model, a jitted function and a PyTorch subgraph have in common."""

import logging
import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Generic, TypeVar
from weakref import WeakValueDictionary

from plait.api.compiled import WeightPool
from plait.api.plan_cache import read_plan, write_plan
from plait.api.request import Request
from plait.devices.registry import backend_for
from plait.kernelbuild.tally import Count, total
from plait.runtime import Executable
from plait.runtime.executable import Hosts
from plait.runtime.flow import AnyPlan

if TYPE_CHECKING:
    from plait.ir.graph import Module

MAX_LIVE_VARIANTS = 64  # each holds linked code, and a call may have to try them all

_Variant = TypeVar("_Variant")


class CompiledProgram(Generic[_Variant]):
    """A program's variants, the plans that they run, and the weights that those share.

    A front end says what a variant is, and how a call finds one. `variants` is replaced whole, so
    calls read it without the lock. They try the oldest first, so a given call gets the same bits
    while its variant is kept. A call in flight holds its variant, even if that is dropped.
    """

    permanent = 0
    """How many of the oldest variants are never dropped."""

    def __init__(self, request: Request, name: str = "", advice: str = "") -> None:
        """If it has a `name`, it logs once that it drops variants, with the `advice`."""
        self.request = request
        self.variants: tuple[_Variant, ...] = ()
        self.weights = WeightPool()
        self._name, self._advice = name, advice
        self._plans: WeakValueDictionary[str, AnyPlan] = WeakValueDictionary()  # by digest
        # One for each process: a child of fork must not wait for a thread that it does not have.
        self._locks: dict[int, threading.RLock] = {}

    def lock(self) -> threading.RLock:
        """Held by whoever compiles, or changes the variants or the weights."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def keep(self, *new: _Variant) -> None:
        """Adds variants, and drops the oldest if there are too many."""
        variants = (*self.variants, *new)
        excess = max(len(variants) - MAX_LIVE_VARIANTS, 0)
        if excess and self._name:
            message = "%s has needed over %d variants, so the oldest are dropped. %s"
            logging.getLogger("plait").warning(message, self._name, MAX_LIVE_VARIANTS, self._advice)
            self._name = ""
        self.variants = variants[: self.permanent] + variants[self.permanent + excess :]

    def known_plan(self, digest: str) -> AnyPlan | None:
        """The plan of the module that has this digest, from a variant or from the disk cache."""
        if (plan := self._plans.get(digest)) is None and (plan := read_plan(digest, self.request)):
            plan = self._plans[digest] = self.weights.shared(plan)
        return plan

    def plan_for(self, module: "Module", sizes: Mapping[str, int], digest: str | None) -> AnyPlan:
        """Finds or compiles a module's plan. With no digest, it is not cached."""
        if digest and (known := self.known_plan(digest)):
            return known
        plan, is_provisional = compile_plan(module, self.request, sizes)
        plan = self.weights.shared(plan)
        if digest:
            self._plans[digest] = plan
            if not is_provisional:
                write_plan(digest, self.request, plan)
        return plan

    def link(self, plan: AnyPlan, hosts: Hosts | None = None) -> Executable:
        options = self.request.options
        return backend_for(options.device).load(plan, options, hosts)


def compile_plan(
    module: "Module", request: Request, sizes: Mapping[str, int]
) -> tuple[AnyPlan, bool]:
    """The plan, and whether it is provisional: compiling it again might give faster code."""
    from plait.compiler import compile_module

    options = request.options
    degraded = total(Count.DEGRADED_BUILDS)  # one on another thread costs only a cache entry
    plan = compile_module(module, backend_for(options.device).device(options), options, sizes)
    return plan, total(Count.DEGRADED_BUILDS) > degraded
