"""What the options that round on purpose, `weights` and `precision`, cost a model in accuracy."""

from collections.abc import Mapping
from typing import Any

from plait.api.model import Model, load_source
from plait.diagnostics.difference import difference

_LOSSY = ("weights", "precision")


def without_loss(model: Model) -> Model:
    """The model itself, if it has neither option."""
    return _with(model, {}) if _chosen(model) else model


def costs_of_options(
    model: Model, lossless: Model, inputs: Mapping[str, Any]
) -> dict[str, dict[str, float]]:
    """For each option, and for both together: how far each output is from that of `lossless`."""
    if not (chosen := _chosen(model)):
        return {}
    choices = [{name: value} for name, value in chosen.items()] if len(chosen) > 1 else []
    expected, costs = lossless(inputs), {}
    for choice in (*choices, chosen):
        actual = (model if choice is chosen else _with(model, choice))(inputs)
        label = ", ".join(f"{name}={value}" for name, value in choice.items())
        costs[label] = {name: difference(actual[name], x) for name, x in expected.items()}
    return costs


def _chosen(model: Model) -> dict[str, str]:
    options = model._dispatcher.request.options
    return {name: value for name in _LOSSY if (value := getattr(options, name))}


def _with(model: Model, choice: Mapping[str, str]) -> Model:
    source, request = model._dispatcher.source, model._dispatcher.request
    return load_source(source, request.updated(None, None, {**dict.fromkeys(_LOSSY), **choice}))
