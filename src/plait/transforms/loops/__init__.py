"""Automatic parallelisation and vectorisation of counted loops. `scheduling.py` is the pass."""
