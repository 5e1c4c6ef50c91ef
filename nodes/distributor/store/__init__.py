"""The SQLite store. It has one connection, on one thread. Start at saved_state.py."""
