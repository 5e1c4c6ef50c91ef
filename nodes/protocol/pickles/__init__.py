"""Pickles that carry code, for calls and for their results.

Code that a worker cannot import by name (see `origins`) is sent by value, with the globals that it names.
`pickler` writes such pickles, with the help of `classes`, `reducers`, `libraries` and `memmaps`. Loading
one calls `rebuilding`, which puts the code into the `scope` of the call.

Stored jobs name the functions that these modules put in pickles, so those cannot be moved or renamed.
"""
