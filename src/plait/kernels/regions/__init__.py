"""Compiles a region, with its control flow, to one native routine: a super-kernel."""
