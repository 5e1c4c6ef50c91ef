"""All that is particular to NVIDIA's GPUs. The rest of the worker uses three things from here.

`sensor.GpuSensor` sends the agent a `GpuReport` each second, `selection.variables_for` shows a process its
GPUs, and `probe` is the program that tries whether a GPU works. Another vendor needs those three.
"""
