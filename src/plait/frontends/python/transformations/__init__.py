"""Traces derivatives and `vmap`. The function runs in place, between a pair of markers."""
