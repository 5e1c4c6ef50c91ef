"""The production decision code in a simulated world, under faults that one seed picks.

`scenario` reads the seed, `world` runs it, `faults` breaks things, and `judge` checks the promises.
The rest stand in for what surrounds the decision code in production.
"""
