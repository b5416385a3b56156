# A driver connects the engine to a host. It turns the host's names and seconds into codes and microseconds, calls the
# engine, and turns the engine's events back into something that the host can read. It makes no decision itself.
#
#   common/     what all of them share
#   scheduler/  for a Python host with its own loop and clock
#   gate/       for threads and tasks that want to block until they may run
#   server/     for the server and its client, which are otherwise in Python
#   capi/       for callers in C, Cython and Numba
#   replay/     for a log: it is the host, and its clock is virtual
#   columns/    passes over a log's columns, before and after a replay
#
# `../_kernel.pyx` includes the `.pyx` files, so they all share one namespace.
