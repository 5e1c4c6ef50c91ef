"""Starting processes, and all else that touches a job's paths. Start at `launcher.py`."""
