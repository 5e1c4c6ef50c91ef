"""The command line. Each command loads what only it needs when it runs, so that all of them start fast."""
