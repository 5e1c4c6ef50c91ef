"""The client's side of Python functions: pickling calls, reading their results, and `map`."""
