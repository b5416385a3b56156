"""The little SQL that it takes to tell where one statement ends and the next begins, without semicolons."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PRIVILEGES = _words("GRANT DENY REVOKE")
QUERIES = _words("SELECT WITH INSERT UPDATE DELETE MERGE SHOW EXPLAIN COPY PRINT COMMENT RAISERROR THROW")
DYNAMIC = _words("EXEC EXECUTE DO PREPARE DECLARE SET")  # may run a string as SQL, now or later
ROUTINES = _words("PROC PROCEDURE FUNCTION TRIGGER EVENT")
VERBS = _words("CREATE ALTER DROP CALL EXEC EXECUTE")  # may start workload management in the middle of a line
STARTERS = (
    PRIVILEGES
    | (QUERIES - {"WITH"})
    | DYNAMIC
    | VERBS
    | _words("USE RESET TRUNCATE BEGIN START COMMIT ROLLBACK VACUUM DBCC FLUSH DELIMITER WAITFOR REVERT RETURN GOTO")
)
SYNONYMS = {"ADD": "CREATE", "MODIFY": "ALTER", "UPDATE": "ALTER", "DELETE": "DROP", "REMOVE": "DROP"}
SECRETS = _words("PASSWORD IDENTIFIED SECRET")
# What may follow BEGIN, COMMIT or ROLLBACK, where they are about a transaction.
TRANSACTION_WORDS = _words("TRAN TRANSACTION WORK ISOLATION READ TO AND")
OPERATORS = _words("+ - * / % | & ^ < > = ! . DIV MOD AND OR XOR IS IN NOT LIKE BETWEEN")
# What follows one of these belongs to the same statement.
CONNECTIVES = PRIVILEGES | _words(
    ", ( = | + AS UNION ALL EXCEPT INTERSECT EXPLAIN ANALYZE SELECT WHERE AND OR NOT ON WHEN THEN HAVING FOR"
)
BEFORE_COLUMNS = CONNECTIVES | _words(". @ DISTINCT BY CASE UPDATE")
