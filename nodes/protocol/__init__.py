"""What distributor, workers and clients share: messages, job specs, and how to find and trust each other."""

VERSION = 2
VERSION_HEADER = "Actorsched-Protocol"
