"""Learning and resending, with the real postgresql provider, which is built on SDKv2."""

import json
import os

import pytest
from rig import WRAPPER, serving
from servers import PASSWORD
from stacks import APPLY, Stack

pytestmark = pytest.mark.parametrize("store", ["postgres"], indirect=True)

# A sequence is not rolled back, so it can count the statements that were refused.
REFUSE_THE_FIRST_STATEMENT = """
CREATE SEQUENCE statements;
CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
    IF nextval('statements') = 1 THEN RAISE 'tuple concurrently updated'; END IF;
END $$;
CREATE EVENT TRIGGER refuse ON ddl_command_start EXECUTE FUNCTION refuse();
"""


def provider_for(store):
    return f"""provider "postgresql" {{
      host     = "127.0.0.1"
      port     = {store.server.port}
      database = "{store.name}"
      username = "admin"
      password = "{PASSWORD}"
      sslmode  = "disable"
    }}
    """


def schema(store, name):
    return provider_for(store) + f'resource "postgresql_schema" "s" {{ name = "{name}" }}'


def test_create_update_replace_and_delete_are_each_sent_again(store, runner):
    def sql(statement):
        return store.server.sql(store.name, statement)

    def after_one_refusal(*command):
        sql("SELECT setval('statements', 1, false)")
        assert "resent 1 call for postgresql_schema" in stack.run(*command)
        return sql("SELECT nspname, oid FROM pg_namespace WHERE nspname LIKE 'mine%'")

    sql(REFUSE_THE_FIRST_STATEMENT)
    with serving() as api:
        stack = Stack(runner("a"), api, schema(store, "mine"), None)
        [(_, first)] = after_one_refusal()
        stack.write(schema(store, "mine_too"))
        assert after_one_refusal() == [("mine_too", first)]
        [(_, second)] = after_one_refusal(*APPLY, "-replace=postgresql_schema.s")
        assert second != first and stack.addresses() == ["postgresql_schema.s"]
        assert after_one_refusal("destroy", "-auto-approve") == []
        assert stack.addresses() == []


def test_an_update_that_has_renamed_its_object_is_not_sent_again(store, runner):
    def database(name, limit):
        body = f'name = "{store.name}_{name}"\nconnection_limit = {limit}'
        return provider_for(store) + f'resource "postgresql_database" "d" {{\n{body}\n}}'

    with serving() as api:
        stack = Stack(runner("a"), api, database("first", 5), {"signs": {"conflict": ["limit"]}})
        stack.run()
        # The rename works, and the server then refuses the limit.
        stack.write(database("second", 2**40))
        assert "has made an object, which Terraform must record" in stack.run(ok=False)
        assert f'"{store.name}_second"' in stack.run("show", "-no-color")
        stack.write(database("second", 9))
        assert "0 to destroy" in stack.run()


def test_a_write_only_value_reaches_the_server_as_under_plain_terraform(store, runner):
    rig, seen = runner("a"), []
    role = f"""variable "password" {{ ephemeral = true }}
    resource "postgresql_role" "r" {{
      name                = "{store.name}_role"
      login               = true
      password_wo         = var.password
      password_wo_version = "1"
    }}"""
    has_password = f"SELECT rolpassword > '' FROM pg_authid WHERE rolname = '{store.name}_role'"
    with serving() as api:
        stack = Stack(rig, api, provider_for(store) + role, None)
        for program in "terraform", WRAPPER:
            output = rig.run(stack.path, program, *APPLY, TF_VAR_password="dummy-secret")
            state = (stack.path / "terraform.tfstate").read_text()
            assert "dummy-secret" not in output + state
            seen.append(
                (json.loads(state)["resources"], store.server.sql("postgres", has_password))
            )
            rig.run(stack.path, program, *APPLY, "-destroy", TF_VAR_password="other")
    assert seen[0] == seen[1] and seen[0][1] == [(True,)]


def grants(store, team):
    return f"""{provider_for(store)}
    resource "postgresql_grant" "g" {{
      count       = 6
      database    = "{store.name}"
      role        = "{store.name}_{team}${{count.index}}"
      object_type = "database"
      privileges  = ["CREATE"]
    }}"""


@pytest.mark.timeout(600)
def test_three_stacks_grant_on_one_database_at_once(store, runner):
    for role in [f"{team}{number}" for team in "abc" for number in range(6)]:
        store.server.sql("postgres", f"CREATE ROLE {store.name}_{role}")
    granted = f"SELECT count(*) FROM pg_database, aclexplode(datacl) WHERE datname = '{store.name}'"
    granted += " AND privilege_type = 'CREATE' AND grantee <> datdba"
    rig = runner("a")
    with serving() as api:
        stacks = [Stack(rig, api, grants(store, team), None, team) for team in "abc"]
        for _ in range(int(os.environ.get("STACK_ROUNDS", 2))):
            for command, expected in ("apply", 18), ("destroy", 0):
                for process in [stack.start(command, "-auto-approve") for stack in stacks]:
                    rig.finish(process)
                assert store.server.sql("postgres", granted) == [(expected,)]
