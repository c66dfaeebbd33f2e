"""Structured arrays, `datetime64` and `timedelta64`, as views of plain arrays.

Their values are no `Array` and no `Scalar`, so the rest of the front end refuses them. Only what
this package has a rule for is compiled. Programs without them import only `values.py`.
"""
