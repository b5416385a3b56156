# `forebay.replay`: a host that takes its requests from a log, and runs them through the engine in simulated time.
#
# A live host submits requests, runs them, and tells the engine when they end. A replay only pretends to run them. Each
# row of the log becomes a request, and beside each live request stands a job, which knows the row and when its work
# will be over. The loop takes one step at a time: it moves the clock to the next thing that is due, does that one
# thing, and reads the engine's events to learn which requests have started or must stop. When a request ends, its
# outcome is written to the result's columns and its memory is used again. So memory follows the live requests, and not
# the length of the log. docs/replay.md gives the order of things that are due at the same instant.
#
#   records      the structs
#   rows         reads a row's keywords, and classifies the row
#   foresight    has records fetched from memory before they are needed
#   results      writes a row's outcome
#   contention   slows the work of a pool that is loaded beyond its knee
#   sessions     holds a row back until the one before it in its session has ended
#   jobs         starts, resizes and ends jobs
#   stuck        recognises that the waiters who are left can never start
#   loop         takes the steps. `run` is the entry point
#
# A file cimports only from those before it. Python (forebay/replaying/run.py) calls two classes:
#
#   Replayer     `begin`, and then for each policy `expect`, `run` for each batch of rows, and `run_until`
#   Watcher      a replayer that looks at the engine between steps, for reports and for `why`
#
# In most replays each row just runs for its logged duration. All else is behind one flag, `Replay.has_extras`.
