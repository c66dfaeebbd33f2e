"""Composites: functions that emit primitives, with broadcasting. Each family has a file."""
