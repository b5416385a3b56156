"""Scripts as people write them, in every dialect: what is applied, what is skipped and what is refused."""

import pickle
import random
import re
from itertools import permutations

import pytest
from release.sizes import sized

from forebay import PolicyError, Scheduler
from forebay.profiles import Dws, Hologres, PolarDB, Synapse

OPTIONS = "(MIN_PERCENTAGE_RESOURCE = 20, CAP_PERCENTAGE_RESOURCE = 60, REQUEST_MIN_RESOURCE_GRANT_PERCENT = 5)"
CREATE = f"CREATE WORKLOAD GROUP loads WITH {OPTIONS}"
EXISTS = "EXISTS (SELECT * FROM sys.workload_management_workload_groups WHERE name = 'loads')"
SERVERLESS = "SET hg_computing_resource = 'serverless'"
STATEMENTS = {
    Synapse: [
        CREATE,
        "CREATE WORKLOAD CLASSIFIER c WITH (WORKLOAD_GROUP = 'loads', MEMBERNAME = 'ann', IMPORTANCE = HIGH)",
        "EXEC sp_addrolemember 'largerc', 'bob'",
        "ALTER ROLE staticrc20 ADD MEMBER eve",
    ],
    Hologres: [
        "CALL hg_create_query_queue('q', 2, 10)",
        "ALTER USER ann IN DATABASE db SET hg_computing_resource = 'serverless'",
        "CALL hg_set_query_queue_property('q', 'computing_resource', 'serverless')",
    ],
    Dws: [
        "CREATE RESOURCE POOL p WITH (active_statements = 3)",
        "CREATE USER ann RESOURCE POOL 'p' PASSWORD 'x'",
        "SET max_active_statements = 7",
        "ALTER NODE GROUP v3_logical RENAME TO main",
    ],
    PolarDB: ["SET GLOBAL max_parallel_degree = 4", "SET GLOBAL parallel_degree_policy = 'TYPICAL'"],
}
OTHERS = [
    "GRANT SELECT, ALTER ON sales TO ann",
    "SELECT a,\n  b\nFROM t\nWHERE c = 'it''s; fine'\nUNION ALL\nSELECT 1, 2",
    "INSERT INTO t (a)\nSELECT 'DROP WORKLOAD GROUP loads; SET max_parallel_degree = 1; CALL hg_drop_query_queue(1)'",
    "UPDATE t\nSET max_active_statements = 1, max_parallel_degree = 2,\nimportance = 3\nWHERE hg_computing_resource=4",
    "CREATE TABLE t (\n  importance int,\n  note varchar(9)\n)",
    "DROP TABLE IF EXISTS t",
    "SELECT CASE WHEN a THEN 1\nELSE 2\nEND FROM t",
]
PROSE = [
    "Now we'll set up the analysts' share (it isn't large).",
    "If you want more, use CREATE WORKLOAD GROUP again, or create a resource pool.",
    "Create workload groups",
    "Step 2: the rest",
    "Update the limits for the night shift.",
    "Begin with the loaders, and end with the reports",
]


def policy_after(system, sql):
    profile = system()
    profile.execute(sql)
    return profile.policy()


def plain(system):
    return policy_after(system, ";\n".join(STATEMENTS[system]))


@pytest.mark.parametrize("system", STATEMENTS)
@pytest.mark.parametrize(
    "separator", ["\n", "\n;\n", "; ", " ", "\r\n", "\r", ";;\n\n", " -- it's done\n", "/* ; ' */\n"]
)
def test_separators_make_no_difference(system, separator):
    profile = system()
    assert profile.execute("\ufeff" + separator.join(STATEMENTS[system]) + separator) == []
    assert profile.policy() == plain(system) != system().policy()


@pytest.mark.parametrize("system", STATEMENTS)
@pytest.mark.parametrize("separator", ["\n", ";\n"])
def test_each_other_statement_is_skipped_with_one_notice_wherever_it_stands(system, separator):
    dice = random.Random(3)
    for _ in range(40):
        parts = list(STATEMENTS[system])
        for other in dice.choices(OTHERS, k=5):
            parts.insert(dice.randint(0, len(parts)), other)
        profile = system()
        notices = profile.execute(separator.join(parts))
        lines = [
            1 + sum(part.count("\n") + 1 for part in parts[:at]) for at, part in enumerate(parts) if part in OTHERS
        ]
        assert [(notice.line, notice.skipped) for notice in notices] == [(line, True) for line in lines]
        assert profile.policy() == plain(system)


@pytest.mark.parametrize("system", STATEMENTS)
def test_prose_and_code_fences_are_skipped(system):
    dice = random.Random(4)
    for _ in range(60):
        parts = [dice.choice(["{}", "{};", "```sql\n{}\n```", "1. {}"]).format(part) for part in STATEMENTS[system]]
        for other in dice.choices(OTHERS + PROSE * 2, k=6):
            parts.insert(dice.randint(0, len(parts)), other)
        assert policy_after(system, "\n".join(parts)) == plain(system), "\n".join(parts)


@pytest.mark.parametrize("system", STATEMENTS)
def test_a_misspelt_word_is_never_skipped_in_silence(system):
    for at, statement in enumerate(STATEMENTS[system]):
        for word in re.finditer(r"(?<!')\b([A-Z_]{3,}|\w+_\w+)\b", statement):
            if word[0] == "PASSWORD":
                continue
            wrong = statement[: word.start() + 1] + statement[word.start() + 2 :]
            for before in ("", "SELECT 1\n", "Some words\n"):
                with pytest.raises(PolicyError, match=r"^line \d+: "):
                    system().execute("\n".join([*STATEMENTS[system][:at], before + wrong]))
                    pytest.fail(f"took {before + wrong!r}")


@pytest.mark.parametrize("system", STATEMENTS)
def test_damaged_scripts_give_a_policy_or_an_error_and_are_never_half_applied(system):
    dice = random.Random(5)
    words = re.findall(r"\w+|\S|\n", "\n".join([*STATEMENTS[system], f"IF NOT {EXISTS} BEGIN", *OTHERS[:2], "END"]))
    for _ in range(sized(100, 400)):
        damaged = list(words[: dice.choice([None, dice.randrange(len(words))])])
        for _ in range(dice.randint(0, 3)):
            at = dice.randrange(len(damaged) + 1)
            damaged[at : at + dice.randint(0, 2)] = dice.choices([*words, "@", "$$", "[", '"', "ELSE", "GO"], k=1)
        profile = system()
        try:
            profile.execute(re.sub(r"' (\w+) '", r"'\1'", " ".join(damaged)))
        except PolicyError as error:
            assert re.match(r"line \d+: ", str(error))
            assert profile.policy() == system().policy()
        else:
            assert Scheduler(profile.policy()).submit(0).state == "running"


@pytest.mark.parametrize(
    "sql",
    [
        "create workload group [loads] with(request_min_resource_grant_percent=5.00 cap_percentage_resource=60\n"
        ",/* kept */ min_percentage_resource = 20 -- a fifth\n, importance = N'normal',)\nGO 1\n",
        f"DROP WORKLOAD GROUP loads\ngo\n{CREATE}",
        f"DROP WORKLOAD GROUP IF EXISTS other {CREATE}",
        f"IF {EXISTS} DROP WORKLOAD GROUP loads\n{CREATE}",
        f"{CREATE}\nIF {EXISTS}\nBEGIN\n  PRINT 'again'\n  DROP WORKLOAD GROUP LOADS;\nEND\n{CREATE}",
        f"IF NOT {EXISTS} {CREATE}; IF NOT {EXISTS} BEGIN {CREATE} END",
        f"IF {EXISTS} PRINT 'there'; ELSE BEGIN SELECT CASE WHEN 1 = 1 THEN 1 ELSE 0 END; {CREATE} END;",
        f"IF NOT {EXISTS} BEGIN IF {EXISTS} DROP WORKLOAD GROUP x ELSE {CREATE} END ELSE DROP WORKLOAD GROUP y",
        f"if not exists (select 1 from sys.[workload_management_workload_groups] g where g.name = N'LOADS') {CREATE}",
        f"IF (NOT {EXISTS}) {CREATE}",
        f"IF OBJECT_ID('t') IS NOT NULL DROP TABLE t\n{CREATE}",
        f"IF NOT EXISTS (SELECT * FROM sys.sysusers WHERE name = 'u') BEGIN CREATE USER u FOR LOGIN u {CREATE} END",
        f"BEGIN TRY DROP WORKLOAD GROUP loads END TRY BEGIN CATCH PRINT 'no' END CATCH {CREATE}",
        f"USE dw {CREATE}",
        f"CREATE PROCEDURE p AS BEGIN SELECT 1 END\nGO\n{CREATE}",
        f"SELECT * FROM sys.workload_management_workload_groups\nWHERE min_percentage_resource = 5\n{CREATE}",
        f"{CREATE} -- DROP WORKLOAD GROUP loads\n/* DROP WORKLOAD GROUP loads /* nested */ */",
        f"{CREATE} EXEC sp_addrolemember 'db_datareader', 'ann'; EXEC sp_set_session_context 'tenant', 5",
    ],
)
def test_forms_of_transact_sql(sql):
    assert policy_after(Synapse, sql) == policy_after(Synapse, CREATE)


@pytest.mark.parametrize(
    "sql",
    [
        "EXECUTE sys.sp_addrolemember @membername = N'ann', @rolename = 'LargeRC'",
        "sp_addrolemember largerc, [ann]",
        'ALTER ROLE [largerc] ADD MEMBER "Ann"',
    ],
)
def test_forms_of_membership(sql):
    assert Scheduler(policy_after(Synapse, sql)).submit(0, user="ann").group == "largerc"


@pytest.mark.parametrize(
    "name", ["group", "select", "GO", "if", "a]b", "x'; DROP WORKLOAD GROUP y --", "{0} %s", "данные"]
)
def test_any_name_stays_a_name(name):
    for written in [f"[{name.replace(']', ']]')}]", *[name] * name.isalpha()]:
        quoted = name.replace("'", "''")
        sql = f"""CREATE WORKLOAD GROUP {written} WITH {OPTIONS}
            CREATE WORKLOAD CLASSIFIER {written} WITH (WORKLOAD_GROUP = '{quoted}', MEMBERNAME = '{quoted}')"""
        policy = policy_after(Synapse, sql)
        assert Scheduler(policy.from_toml(policy.to_toml())).submit(0, user=name).group == name


@pytest.mark.parametrize(
    ("system", "sql", "line", "message"),
    [
        (Synapse, f"{CREATE}\n\nDROP WORKLOAD GROUP load", 3, "did you mean 'loads'"),
        (Synapse, "CREATE WORKLOAD GROUP g WITH (\nIMPORTANCE = HIGH,\nCAP = 5)", 3, "unknown option CAP"),
        (Synapse, "CREATE WORKLOAD GROUP g WITH (\nIMPORTANCE = \nCAP_PERCENTAGE_RESOURCE = 5)", 3, "has no value"),
        (Synapse, f"{CREATE[:-1]}\n;", 2, r"expected an option or '\)'"),
        (Synapse, f"{CREATE}\nIMPORTANCE = HIGH", 2, "IMPORTANCE is set in a statement that is not understood"),
        (Synapse, "CREATE WORKLOAD CLASSIFIER c WITH (MEMBERNAME = \u2018a\u2019)", 1, "typographic quotes"),
        (Synapse, f"{CREATE}\nLater you can drop workload group loads", 2, "prose and a statement share this line"),
        (Synapse, f"SELECT 1\nPRINT 'open\n{CREATE}", 2, "never closed"),
        (Synapse, f"Since the '90s\n{CREATE}\nand the '80s", 1, "left open"),
        (Synapse, f"\nEXEC('{CREATE}')", 2, "a string is never run"),
        (Synapse, "DECLARE @s varchar(99) = 'DROP WORKLOAD GROUP ' + @name\nEXEC(@s)", 1, "a string is never run"),
        (Synapse, f"IF @go = 1\n{CREATE}", 2, "condition of line 1, which is not evaluated"),
        (Synapse, f"IF {EXISTS} OR 1 = 1 BEGIN\n{CREATE} END", 2, "not evaluated"),
        (Synapse, f"IF NOT {EXISTS[:-1]} AND create_time > '2020-01-01')\n{CREATE}", 2, "not evaluated"),
        (Synapse, f"IF NOT {EXISTS}\nBEGIN\n{CREATE}", 2, "BEGIN has no END"),
        (Synapse, f"CREATE PROC p AS\n{CREATE}", 2, "body of a procedure"),
        (Synapse, f"IF NOT {EXISTS} RETURN\n{CREATE}", 2, "after RETURN"),
        (Synapse, CREATE.encode("utf-16-le").decode("utf-8"), 1, "UTF-16"),
        (Synapse, "SELECT " + "(" * 101, 1, "nested more than 100 deep"),
        (Synapse, "BEGIN\n" * 101, 101, "nested more than 100 deep"),
        (Synapse, f"IF {EXISTS} " * 5000, 1, "nested more than 100 deep"),
        (Synapse, f"IF '$(Stage)' = 'live'\nBEGIN\n{CREATE}\nEND", 3, "not evaluated"),
        (Synapse, f"IF CURRENT_USER IN ('a')\n{CREATE}", 2, "not evaluated"),
        (Synapse, f"IF USER <> 'a'\n{CREATE}", 2, "not evaluated"),
        (Synapse, f"IF dbo.is_live() = 1\n{CREATE}", 2, "not evaluated"),
        (Synapse, f"IF NOT {EXISTS.replace('name', 'nam')}\n{CREATE}", 2, "not evaluated"),
        (Synapse, f"BEGIN TRAN\n{CREATE}\nROLLBACK", 3, "rollback"),
        (Synapse, "IF @a = 1\nEXEC sp_addrolemember 'largerc', 'ann'", 2, "not evaluated"),
        (Synapse, f"{CREATE}\nIF @a = 1 ALTER ROLE ann ADD MEMBER bob\n{STATEMENTS[Synapse][1]}", 2, "not evaluated"),
        (Synapse, "EXEC sp_addrolemember'largerc','ann'", 1, "not understood"),
        (Synapse, "EXEC sp_addrolemember 'ann', 'largerc'", 1, "the role comes first"),
        (Synapse, "DELETE WORKLOAD GROUP loads", 1, "did you mean DROP WORKLOAD GROUP"),
        (Synapse, "DROP WORKLOAD_GROUP loads", 1, "did you mean DROP WORKLOAD GROUP"),
        (Dws, "ALTER NODEGROUP vw SET ELASTIC", 1, "did you mean ALTER NODE GROUP"),
        (Dws, "ALTER USER ann\n  SET max_active_statements = 1;", 1, "not modelled for a user"),
        (Dws, "CREATE USER ann\n  sysadmn\n  node group v3_logical;", 3, "NODE GROUP is in a statement"),
        (Dws, "CREATE RESOURCE POOL p\n(nodegroup = 'v3_logical')", 2, "expected WITH"),
        (Dws, "DO $$ BEGIN ALTER USER ann RESOURCE POOL 'p'; END $$", 1, "a string is never run"),
        (Dws, "CREATE PROCEDURE p() AS\nBEGIN\nNULL;\nCREATE RESOURCE POOL p;\nEND;\n/", 4, "body of a routine"),
        (Dws, "BEGIN\nIF false THEN\nCREATE RESOURCE POOL p;\nEND IF;\nEND;\n/", 3, "in a block"),
        (Dws, "\nmax_active_statements 1", 2, "not understood"),
        (Dws, "# since the '90s\nmax_active_statements = 1\n# and the '80s", 1, "left open"),
        (Hologres, "ALTER USER :name\nSET hg_computing_resource = 'serverless'", 2, "not understood"),
        (Hologres, "ALTER DATABASE my-db RESET hg_computing_resource", 1, "not understood"),
        (Hologres, "DO $$ BEGIN RESET hg_computing_resource; END $$", 1, "a string is never run"),
        (Hologres, "BEGIN READ WRITE;\nCALL hg_create_query_queue('q');\nROLLBACK AND CHAIN;", 3, "rollback"),
        (Hologres, "BEGIN; SAVEPOINT a; ROLLBACK TO a;\nCALL hg_create_query_queue('q');\nROLLBACK;", 3, "rollback"),
        (PolarDB, "CREATE EVENT e ON SCHEDULE EVERY 1 DAY DO\nSET GLOBAL max_parallel_degree = 1;", 2, "routine"),
        (PolarDB, "SET GLOBAL pq_max_queuing_time = 1,\nGLOBL max_parallel_degree = 2", 2, "GLOBAL or SESSION"),
        (Dws, "Update the limits\nSET max_active_statements = 1", 2, "not understood"),
        (Hologres, "DO $$ BEGIN CALL hg_create_query_queue('q'); END $$", 1, "a string is never run"),
        (Hologres, "SELECT hg_create_query_queue('q')", 1, "called by a statement that is not understood"),
        (Hologres, "SELECT set_config('hg_computing_resource', 'serverless', false)", 1, "write SET"),
        (Hologres, "BEGIN;\nCALL hg_create_query_queue('q');\nROLLBACK;", 3, "rollback"),
        (Hologres, "CALL hg_create_query_queue('q', max_concurrency => 1)", 1, "by position"),
        (PolarDB, "DELIMITER //\nCREATE PROCEDURE p() BEGIN\nSET GLOBAL max_parallel_degree = 1;\nEND//", 3, "routine"),
    ],
)
def test_what_cannot_be_read_or_followed_is_refused_with_its_line(system, sql, line, message):
    with pytest.raises(PolicyError, match=rf"^line {line}: .*{message}") as raised:
        system().execute(sql)
    assert type(raised.value) is PolicyError


@pytest.mark.parametrize(
    ("system", "sql"),
    [
        (Synapse, "DECLARE @importance int; SET @importance = 3"),
        (Synapse, "CREATE TABLE t WITH (HEAP) AS SELECT TOP 5 importance = a FROM s WHERE importance = 3"),
        (Synapse, "Importance: high for loads.\nSet the importance to low for the rest."),
        (Synapse, "IF USER_ID('u') IS NULL BEGIN CREATE USER u; EXEC sp_addrolemember 'db_datareader', 'u' END"),
        (Synapse, "ALTER ROLE lakesrc ADD MEMBER ann"),
        (Synapse, "BEGIN TRAN\nDELETE FROM t\nROLLBACK"),
        (Dws, "CREATE VIEW v AS SELECT * FROM t WHERE parent_name = 'a'; ALTER TABLE t RENAME parent_name TO p"),
        (Dws, "COMMENT ON NODE GROUP v3_logical IS 'main'"),
        (Dws, "Create user accounts for the team"),
        (Dws, "CREATE PROCEDURE p() AS\nBEGIN\nNULL;\nEND;\n/"),
        (Dws, "#max_active_statements = 1\n# enable_concurrency_scaling = on"),
        (Dws, "ALTER USER ann\n  RESET ALL"),
        (PolarDB, "SELECT IF(@@max_parallel_degree = 0, 'off', 'on'); SET @max_parallel_degree = 4"),
        (PolarDB, "; max_parallel_workers = 3"),
        (PolarDB, "We set max_parallel_degree below."),
    ],
)
def test_what_only_looks_like_workload_management_is_skipped(system, sql):
    profile = system()
    assert all(notice.skipped for notice in profile.execute(";\n".join([sql, *STATEMENTS[system]]).replace("/;", "/")))
    assert profile.policy() == plain(system)


@pytest.mark.parametrize(
    ("system", "sql", "same"),
    [
        (Dws, "max_active_statements = 7  # it's low", "SET max_active_statements = 7"),
        (Dws, "/* #\n# */ SET max_active_statements = 7", "SET max_active_statements = 7"),
        (
            Dws,
            "CREATE RESOURCE POOL p; create user if not exists ann\n  nocreatedb\n  sysadmin resource pool p;",
            "CREATE RESOURCE POOL p; CREATE USER ann RESOURCE POOL p",
        ),
        (Dws, "BEGIN;\nSET max_active_statements = 7;\nCOMMIT;\nBEGIN\nNULL;\nEND;\n/", "max_active_statements = 7"),
        (Hologres, f"ALTER USER ann {SERVERLESS}; DROP ROLE IF EXISTS bob, ann", ""),
        (Hologres, f"ALTER USER ann IN DATABASE db {SERVERLESS}; DROP DATABASE db", ""),
        (Hologres, f"ALTER USER ann WITH {SERVERLESS}; ALTER USER ann RENAME TO bob", f"ALTER USER bob {SERVERLESS}"),
        (Hologres, f"ALTER DATABASE a {SERVERLESS}; ALTER DATABASE a RENAME TO b", f"ALTER DATABASE b {SERVERLESS}"),
        (Synapse, "EXEC sp_addrolemember 'largerc', 'ann'; DROP USER Ann", ""),
    ],
)
def test_scripts_that_come_to_the_same(system, sql, same):
    assert policy_after(system, sql) == policy_after(system, same)


@pytest.mark.parametrize(
    "sql", ["BEGIN; SET LOCAL hg_computing_resource = 'serverless'; SELECT 1; ROLLBACK", f"{SERVERLESS}; DISCARD ALL"]
)
def test_a_session_s_setting_can_be_taken_back(sql):
    session = Hologres().session()
    session.execute(sql)
    assert session.keywords() == {}


def test_dropping_a_user_ends_what_earlier_calls_gave_it():
    hologres, synapse = Hologres(), Synapse()
    hologres.set("hg_computing_resource", "serverless", user="ann")
    synapse.add_role_member("largerc", "ann")
    assert hologres.execute("ALTER USER ann RENAME TO bob; DROP USER bob") == synapse.execute("DROP USER ann") == []
    assert (hologres.policy(), synapse.policy()) == (Hologres().policy(), Synapse().policy())


def test_a_drop_and_its_create_may_differ_in_naming_the_first_warehouse():
    hologres = Hologres(warehouses={"main": 32})
    hologres.execute("CALL hg_drop_query_queue('main', 'q'); CALL hg_create_query_queue('q')")
    assert "main.q" in hologres.policy().groups


@pytest.mark.parametrize(
    "sql", ["PASSWORD'hunter2'", "IDENTIFIED BY hunter2", 'SET max_active_statements = 1 "hunter2"']
)
def test_a_stray_password_is_not_repeated(sql):
    try:
        said = Dws().execute(sql)
    except PolicyError as error:
        said = [error]
    assert said
    assert "hunter2" not in str(said)


def test_a_query_about_the_system_is_skipped():
    [notice] = Hologres().execute(
        "SELECT * FROM hologres.hg_estimate_adaptive_serverless_computing($$SET hg_computing_resource = 'local';$$);"
    )
    assert notice.skipped


def test_a_notice_names_the_statement_and_never_its_password():
    notices = Synapse().execute("USE master\nCREATE LOGIN ann WITH PASSWORD = 'hunter2'\n'hunter2'; 'hunter2'")
    assert notices == [
        "line 1: skipped 'USE master', which is not about workload management",
        "line 2: skipped 'CREATE LOGIN ann ...', which is not about workload management",
        "line 3: skipped some text, which is not about workload management",
    ]
    copy = pickle.loads(pickle.dumps(notices[1]))
    assert (copy, copy.line, copy.skipped) == (notices[1], 2, True)


def test_a_script_s_own_session_settings_are_kept_and_pointed_out():
    hologres = Hologres()
    [notice] = hologres.execute("SET hg_computing_resource = 'serverless'")
    assert (notice.skipped, "own_session" in notice) == (False, True)
    assert hologres.own_session.keywords() == {"send_to": "serverless"}
    assert hologres.policy() == Hologres().policy()


@pytest.mark.parametrize(("owner", "system"), list(permutations(STATEMENTS, 2)))
def test_another_vendor_s_statement_is_never_called_unrelated(owner, system):
    for statement in STATEMENTS[owner]:
        if (owner, system) == (Dws, Synapse) and statement.startswith("CREATE RESOURCE POOL"):
            continue  # it is refused, as SQL Server's
        [notice] = system().execute(statement)
        assert not notice.skipped
        assert f"looks like {owner.__name__.lower()}'s" in notice.lower() or "is not modelled" in notice


@pytest.mark.parametrize(
    ("system", "sql", "remark"),
    [
        (Dws, "BEGIN; SET LOCAL max_active_statements = 1; COMMIT", "SET LOCAL is taken as SET"),
        (Synapse, "ALTER ROLE largerc ADD MEMBER ann; ALTER USER [ann] WITH NAME = bob", "WITH NAME is not modelled"),
        (
            Synapse,
            "".join(
                f"ALTER DATABASE {name} MODIFY (SERVICE_OBJECTIVE = 'DW500c');" for name in ("a", "A", "CURRENT", "b")
            ),
            "the database 'b' is taken as that of 'a'",
        ),
    ],
)
def test_where_a_profile_departs_from_its_script_it_says_so(system, sql, remark):
    [notice] = [each for each in system().execute(sql) if not each.skipped]
    assert remark in notice


@pytest.mark.parametrize(
    ("system", "sql"),
    [
        *(
            (PolarDB, f"SET GLOBAL max_parallel_degree = 4\n  {rest}")
            for rest in ("* 2", "DIV 2;", "- -1", "<< 1", "+ @more", "* (1 + 1)", "+ ABS(2)", "*\n2", "0;", ".5")
        ),
        (PolarDB, "SET GLOBAL max_parallel_degree = '1'\n'6'"),
        (Hologres, "ALTER USER ann SET hg_experimental_serverless_computing_max_cores = '1'\n'28';"),
        (Hologres, "CALL hg_create_query_queue('a'\n|| 'b')"),
        (Dws, "SET max_active_statements = '1'::int\n+ 1"),
        (Dws, "CREATE RESOURCE POOL p; CREATE USER ann RESOURCE POOL 'p'\n'q';"),
        (Synapse, "EXEC sp_addrolemember 'largerc', 'ann'\n  + 'e'"),
    ],
)
def test_a_value_that_goes_on_in_the_next_line_is_refused(system, sql):
    with pytest.raises(PolicyError, match=r"^line 2: .*goes on in this line"):
        system().execute(sql)


def test_a_list_that_goes_on_in_the_next_line_is_refused():
    with pytest.raises(PolicyError, match=r"^line 2: .*takes no further value"):
        Dws().execute("SET max_active_statements = 1\n, 2")


@pytest.mark.parametrize("line", ["- Then the rest", "* Done", "=======", "2. Next", "/", "In 2024", "3 more to go"])
def test_prose_below_a_value_is_no_part_of_it(line):
    sql = "SET max_active_statements = 7"
    assert policy_after(Dws, f"{sql}\n{line}\n1. SELECT 1") == policy_after(Dws, sql)


def test_a_backslash_continues_a_string_of_transact_sql():
    policy = policy_after(Synapse, "EXEC sp_addrolemember 'largerc', 'an\\\nne'")
    assert Scheduler(policy).submit(0, user="anne").group == "largerc"


@pytest.mark.parametrize(
    ("system", "sql"),
    [
        (Hologres, f"ALTER USER a {SERVERLESS}; ALTER USER b {SERVERLESS};\nALTER USER a RENAME TO b"),
        (Hologres, f"ALTER USER b IN DATABASE d {SERVERLESS};\nALTER ROLE a RENAME TO b"),
        (Hologres, f"ALTER DATABASE a {SERVERLESS}; ALTER DATABASE b {SERVERLESS};\nALTER DATABASE a RENAME TO b"),
        (Dws, "CREATE USER b;\nALTER USER a RENAME TO b"),
    ],
)
def test_a_rename_onto_a_name_in_use_is_refused(system, sql):
    with pytest.raises(PolicyError, match=r"^line 2: \w+ 'b' exists"):
        system().execute(sql)


def test_a_user_may_take_the_name_of_a_database_or_of_a_dropped_user():
    before = f"ALTER DATABASE b {SERVERLESS}; ALTER USER b {SERVERLESS};"
    after = f"DROP USER b; ALTER USER a {SERVERLESS}; ALTER USER a RENAME TO b"
    assert policy_after(Hologres, before + after) == policy_after(Hologres, before)


@pytest.mark.parametrize("system", [Hologres, Dws, Synapse])
def test_postgresql_s_own_settings_are_not_taken_for_polardb_s(system):
    notices = system().execute("""
        ALTER SYSTEM SET max_parallel_workers = 8;
        max_parallel_workers = 8;
        ALTER TABLE t SET (parallel_workers = 4);
        SET GLOBAL max_parallel_workers = 8;
    """)
    assert ["PolarDB" in notice for notice in notices] == [False, False, False, True]
