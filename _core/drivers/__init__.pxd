# What drives the engine: a host, through `Scheduler`, or a log. The `.pyx` files are included by `_kernel.pyx`.
