"""The calling convention of a jitted function: its guards, input bindings and output specs."""
