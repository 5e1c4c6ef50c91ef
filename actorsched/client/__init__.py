"""The Python client, and what it shares with the command line."""
