"""The NumPy front end: traces arrays to graph ops. The Python front end calls `dialect.py`."""
