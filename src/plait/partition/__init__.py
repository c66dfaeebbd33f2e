"""Partitioning: cuts a program at its control flow and between devices, into segments and steps."""
