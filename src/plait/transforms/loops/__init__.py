"""Finds the counted loops whose trips are independent, and plans their threads and vectors."""
