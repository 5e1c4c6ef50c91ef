"""actorsched beside other ways to do the same work, in one run. See docs/benchmarks.md."""
