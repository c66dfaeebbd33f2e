"""The nearest neighbours that Resize picks for given sizes, in exact arithmetic.

ONNX Runtime rounds the ratio of the lengths to float32, and so misses some of them by one.
"""

import math
from fractions import Fraction

HALF = Fraction(1, 2)
COORDINATES = {
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF if new > 1 else 0,
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
}
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def resized(x, sizes, transformation, rounding):
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
        places = [COORDINATES[transformation](i, old, new) for i in range(new)]
        x = x.take(list(map(ROUNDINGS[rounding], places)), axis, mode="clip")
    return x
