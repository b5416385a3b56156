# `forebay.Gate`: a scheduler that reads its own clock and wakes its own waiters.
#
# Entry points
#   asking.pyx    `admit`, `acquire` and `try_acquire` check a request's keywords, and make its permit.
#   permit.pyx    `Permit.submit` hands the request to the scheduler, and `Permit.end` ends it.
#   gate.pyx      `Gate.notify` tells waiters and callbacks what has happened. `Gate.poll` fires the timers.
#   loops.pyx     wakes asyncio and trio tasks, and takes grants back from event loops that no longer run.
#   exchange.pyx  `pass_through` submits an HTTP request for the ASGI middleware, and runs its application.
# The rarer calls and the timer thread are in Python, in forebay/gating/.
#
# Theory of operation
#
# Every call has two phases. First it changes the scheduler, inside one critical section on that scheduler, which costs
# nothing under the GIL. Then, if `has_news`, it calls `notify`. For example, `release` frees a slot in the first phase,
# where the engine starts the next waiter. In the second phase it unlocks the lock on which that waiter's thread sleeps.
#
# 1. `notify` gathers what to tell inside the critical section, and tells it outside, so that the host's code never
#    runs under the lock. It goes by each ticket's present state, not by the kind of the event. So two threads that
#    notify at once cannot tell anything twice, or out of order.
# 2. A "wake" is a function that resumes one waiter, and never blocks. A "callback" is the host's own function. All
#    callbacks join one queue, which one thread at a time works off. So they run in order, and a callback that releases
#    a permit does not recurse.
# 3. The scheduler refers to a request's ticket, and only the host refers to its permit. So Python collects a permit
#    that the host has lost, and the permit's finaliser gives the grant back.
# 4. If memory runs out, the news that was not told is kept, and the next call tells it.
# 5. No primitive of `threading` is bound at import, because gevent and eventlet may replace them later.
