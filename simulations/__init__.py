"""Evidence for the promises: a seeded simulation, and chaos on real processes."""
