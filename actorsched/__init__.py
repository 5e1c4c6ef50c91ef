"""A job scheduler that never loses a job. Start with `Client`."""
