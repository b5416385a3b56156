"""Transact-SQL's conditions, blocks and jumps: a statement is applied only where it would run."""

import pytest

from forebay import PolicyError
from forebay.profiles import Synapse

CREATE = """CREATE WORKLOAD GROUP loads WITH (MIN_PERCENTAGE_RESOURCE = 20, CAP_PERCENTAGE_RESOURCE = 60,
    REQUEST_MIN_RESOURCE_GRANT_PERCENT = 5)"""
GROUPS = "sys.workload_management_workload_groups"
FALSE = f"EXISTS (SELECT * FROM {GROUPS} WHERE name = 'loads')"
TRUE = f"NOT {FALSE}"
ASSUMED = "NOT EXISTS (SELECT * FROM sys.database_principals WHERE name = 'ann')"
TRY = "BEGIN TRY PRINT 'a' END TRY\nBEGIN CATCH PRINT 'b' END CATCH"


def creates(sql):
    return "loads" in Synapse().after(sql).policy().groups


@pytest.mark.parametrize(
    "before",
    [
        f"IF {FALSE} {TRY} ELSE",
        f"IF {FALSE} THROW 50000, 'no', 1;",
        f"IF {ASSUMED} THROW 50000, 'no', 1;",
        "IF DB_NAME() <> 'dw' THROW 50000, 'no', 1;",
        "IF '$(Mode)' NOT LIKE 'True' BEGIN PRINT 'no'; SET NOEXEC ON; END\nGO",
        "SET NOEXEC ON\nGO\nSET NOEXEC OFF",
        "THROW 50000, 'no', 1\nGO",
        "BEGIN TRY PRINT 'a' END TRY BEGIN CATCH THROW END CATCH",
        "WHILE @i < 3 IF @i = 2 BREAK",
        "IF @a = 1 RENAME OBJECT a TO b",
        "BEGIN\nDECLARE @end date, @return int\nEND",
        "Return to the portal.\nThrow away the old groups",
        "SELECT CASE WHEN a = 1 THEN 1\nELSE\n2 END",
        f"IF EXISTS (SELECT * FROM {GROUPS} WHERE name = 'smallrc ')",
    ],
)
def test_a_statement_that_would_run_is_applied(before):
    assert creates(f"{before}\n{CREATE}")


@pytest.mark.parametrize(
    "sql",
    [
        f"IF {TRUE} {TRY} ELSE {CREATE}",
        f"IF {FALSE} BEGIN WITH a AS (SELECT 1 x) SELECT * FROM a\n{CREATE} END",
        f"IF {FALSE} BEGIN RENAME OBJECT a TO b\n{CREATE} END",
        f"IF {FALSE} BEGIN sp_addrolemember 'largerc', 'ann'\n{CREATE} END",
        f"IF {FALSE} BEGIN SET @end = 1\n{CREATE} END",
        f"IF NOT {TRUE} {CREATE}",
    ],
)
def test_a_statement_that_would_not_run_is_left_out(sql):
    assert Synapse().after(sql).policy() == Synapse().policy()


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (f"IF {TRUE} THROW 50000, 'no', 1;", "after THROW"),
        (f"IF {TRUE} RETURN -1", "after RETURN"),
        (f"IF {TRUE} RETURN(1)", "after RETURN"),
        (f"IF {TRUE} BEGIN PRINT 'no' RETURN END", "after RETURN"),
        ("GOTO done\nagain:", "after GOTO"),
        (f"IF {TRUE} SET NOEXEC ON\nGO", "while NOEXEC is on"),
        ("SET PARSEONLY ON", "while PARSEONLY is on"),
        (f"IF {TRUE}\n  PRINT 'a'\n  PRINT 'b'\nELSE", "ELSE that has no IF"),
        (f"IF {FALSE};", "IF has no statement before the ';'"),
        (f"IF {FALSE}\nGO", "IF has no statement before the 'GO'"),
        ("IF @create = 1", "not evaluated"),
        ("IF -1 = @a", "not evaluated"),
        ("IF USER LIKE 'a%'", "not evaluated"),
        ("IF dw.dbo.is_live() = 1", "not evaluated"),
        ("IF CURRENT_TIMESTAMP BETWEEN @a AND @b", "not evaluated"),
        (f"IF EXISTS (SELECT MAX(group_id) FROM {GROUPS} WHERE name = 'loads')", "not evaluated"),
        (f"IF NOT EXISTS (SELECT * FROM {GROUPS[:-1]})", "not evaluated"),
        (f"IF NOT EXISTS (SELECT * FROM sys.tables t JOIN {GROUPS} g ON t.name = g.name)", "not evaluated"),
    ],
)
def test_a_statement_that_may_not_run_is_refused(before, cause):
    with pytest.raises(PolicyError, match=cause):
        Synapse().execute(f"{before}\n{CREATE}")


def test_a_rollback_is_found_in_the_middle_of_a_line():
    with pytest.raises(PolicyError, match="rollback"):
        Synapse().execute(f"BEGIN TRAN; {CREATE}; PRINT 'dry run' ROLLBACK")


@pytest.mark.parametrize(
    ("sql", "remark", "is_created"),
    [
        (f"IF {ASSUMED} CREATE USER ann ELSE {CREATE}", "NOT EXISTS is taken as true", False),
        (f"BEGIN TRAN\n{CREATE}\nIF @dry = 1 ROLLBACK ELSE COMMIT", "ROLLBACK is taken not to run", True),
    ],
)
def test_an_assumption_that_decides_the_policy_gets_a_notice(sql, remark, is_created):
    [notice] = [each for each in Synapse().execute(sql) if not each.skipped]
    assert (remark in notice, creates(sql)) == (True, is_created)
