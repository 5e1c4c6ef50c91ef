"""Importing a call's packages once, in its template, without being asked and without changing its result.

A call's template holds nothing that the call would not have imported by the start of its function, and has
imported it with the same variables. The worker guesses the template (`guesses`), and the call's process
checks the guess while it loads the call (`tracer`). If the guess was wrong, or a template could do more, the
process ends and the call is forked anew. `packages` lists what may be held, and `held` imports it.
"""
