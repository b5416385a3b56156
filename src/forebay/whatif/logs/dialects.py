"""The logs whose columns are known by name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dialect:
    """Each field has candidates, written as for `--column`. The first whose columns are there is taken."""

    name: str
    marks: tuple[str, ...]  # a log has all of these columns
    hints: tuple[str, ...] = ()  # and, where the marks are common words, one of these
    fields: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


SNOWFLAKE_QUEUES = ("queued_overload_time", "queued_provisioning_time", "queued_repair_time")
SWF_COLUMNS = (
    *("job", "submit_time", "wait_time", "run_time", "allocated_processors", "average_cpu_time", "used_memory"),
    *("requested_processors", "requested_time", "requested_memory", "status", "user_id", "group_id", "executable"),
    *("queue", "partition", "preceding_job", "think_time"),
)

DIALECTS = (
    Dialect(
        "Snowflake QUERY_HISTORY",
        ("start_time", "execution_time"),
        ("warehouse_name", "user_name", "role_name", "query_tag", "query_id", "total_elapsed_time", *SNOWFLAKE_QUEUES),
        {
            "arrival": ("start_time",),
            "duration": ("execution_time:ms",),
            "wait": ("+".join(SNOWFLAKE_QUEUES) + ":ms",),
            "user": ("user_name",),
            "roles": ("role_name",),
            "database": ("database_name",),
            "kind": ("query_type",),
            "label": ("query_tag",),
        },
    ),
    Dialect(
        "Redset",
        ("arrival_timestamp", "execution_duration_ms"),
        fields={
            "arrival": ("arrival_timestamp",),
            "duration": ("execution_duration_ms:ms",),
            "wait": ("queue_duration_ms:ms",),
            "user": ("user_id",),
            "database": ("database_id",),
            "kind": ("query_type",),
            "warehouse": ("instance_id",),
        },
    ),
    Dialect(
        "Snowset",
        ("createdtime",),
        ("durationexec", "durationtotal"),
        {
            "arrival": ("createdtime",),
            "duration": ("durationexec:ms", "durationtotal:ms"),
            "database": ("databaseid",),
            "warehouse": ("warehouseid",),
        },
    ),
    Dialect(
        "Standard Workload Format",
        SWF_COLUMNS,
        fields={
            "arrival": ("submit_time:s",),
            "duration": ("run_time:s",),
            "wait": ("wait_time:s",),
            "units": ("requested_processors",),
            "estimate": ("requested_time:s",),
            "user": ("user_id",),
            "application": ("executable",),
            "tags.group": ("group_id",),
            "tags.queue": ("queue",),
            "warehouse": ("partition",),
        },
    ),
)

WAREHOUSES = ("warehouse_name", "warehouse_id")  # in any log
INCLUDE_WAITS = ("total_elapsed_time", "durationtotal")
MILLISECONDS = (*INCLUDE_WAITS, *SNOWFLAKE_QUEUES, "durationexec")  # in any log, since the names are a vendor's own


def dialect_of(names: Collection[str]) -> Dialect | None:
    """`names` are folded."""
    for dialect in DIALECTS:
        has_hint = not dialect.hints or any(hint in names for hint in dialect.hints)
        if has_hint and all(mark in names for mark in dialect.marks):
            return dialect
    return None
