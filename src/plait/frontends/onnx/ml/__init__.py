"""The operators of ai.onnx.ml, for classical machine learning.

ONNX specifies them loosely, and converters are tested against ONNX Runtime, so these follow it
wherever the specification is silent. `onnx.reference` does not.
"""

from plait.frontends.onnx.ml import features, linear_models, trees
from plait.frontends.onnx.registry import Operators

operators = Operators(features.operators | linear_models.operators | trees.operators)
