"""What distributor, workers and clients share: messages, job specs, and how to find and trust each other."""

VERSION = 2
OLDEST_WORKER = 2  # A worker of any version from this on can see its jobs out.
WORKER_PATH = "/worker"
VERSION_HEADER = "Actorsched-Protocol"
