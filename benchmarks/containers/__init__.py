"""Programs on lists, dicts, sets, deques and heaps. The `programs` suite runs them too."""
