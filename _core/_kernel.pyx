"""The engine and its two drivers, compiled as one extension so that everything inlines. Use it through `forebay`."""

include "drivers/keywords.pyx"
include "drivers/tables.pyx"
include "drivers/driver.pyx"
include "drivers/ticket.pyx"
include "drivers/scheduler.pyx"
include "drivers/submit.pyx"
include "drivers/replayer.pyx"
