# What drives the engine: a scheduler, a gate, the function table or a log. `_kernel.pyx` includes the `.pyx` files.
