"""The SQLite store. All of it runs on one thread, with one connection."""
