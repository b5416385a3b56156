# The engine: integer codes and times in, decisions out. It has no Python objects and needs no GIL.
# A file cimports only from those before it:
#
#   tables < state < calendar, classify, limits, size, meter < nodes, queue, tenants < place, lanes
#          < order, grants < pools < scale < admit < express, timers < calls, resize < reload, explain < audit
