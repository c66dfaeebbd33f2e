"""Operator fusion: groups ops into areas, each of which becomes one kernel."""
