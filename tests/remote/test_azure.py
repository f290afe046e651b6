"""Each way to log in to Azure. Azurite is the storage, and a stand-in plays the other services."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest
from front import Front, error
from servers import AZURE_KEY, PASSWORD
from test_settings import run

pytestmark = pytest.mark.parametrize("store", ["azure"], indirect=True)

KEYS = "/subscriptions/sub/resourceGroups/group/providers/Microsoft.Storage/storageAccounts/dummy"


def reply(value):
    return 200, {}, json.dumps(value).encode()


def answer(request):
    """Each token says what it was given for. Azurite takes only the account's key."""
    _, _, path, query, _ = urlsplit(request.path)
    if path == "/github":
        return reply({"value": "from-github"})
    if path == "/pipelines":
        return reply({"oidcToken": f"from-{parse_qs(query)['serviceConnectionId'][0]}"})
    if path == "/machine":
        return reply({"access_token": f"machine for {parse_qs(query)['resource'][0]}"})
    if path == "/tenant/oauth2/v2.0/token":
        form = {name: value for name, [value] in parse_qs(request.body.decode()).items()}
        proof = form.get("client_assertion") or form["client_secret"]
        return reply({"access_token": f"{form['client_id']} with {proof} for {form['scope']}"})
    if path == f"{KEYS}/listKeys":
        return reply({"keys": [{"keyName": "key1", "value": AZURE_KEY}]})
    if request.headers.get("Authorization", "").startswith("SharedKey"):
        return request.forward()
    return error(403, "AuthorizationFailure")


@pytest.fixture
def front(store, use, tmp_path):
    with Front(store.server.port, answer) as front:
        use({"KEYLATCH_URL": f"az://{store.name}/locks?storage_account_name=dummy"})
        use({"AZURE_STORAGE_CONNECTION_STRING": f"BlobEndpoint={front.url}/dummy"})
        use({"AZURE_AUTHORITY_HOST": front.url, "ARM_ENDPOINT": front.url})
        use({"ARM_MSI_ENDPOINT": f"{front.url}/machine", "AZURE_CONFIG_DIR": tmp_path})
        use({"ACTIONS_ID_TOKEN_REQUEST_URL": "", "SYSTEM_OIDCREQUESTURI": ""})
        use({"ARM_TENANT_ID": "tenant"})
        yield front


def token_shown(front):
    assert "AuthorizationFailure" in run()
    return front.requests[-1].headers["Authorization"].removeprefix("Bearer ")


def test_a_key_or_a_sas(front, use):
    use({"ARM_ACCESS_KEY": AZURE_KEY})
    assert run() == "ran"
    use({"ARM_ACCESS_KEY": "", "ARM_SAS_TOKEN": f"?sv=1&sig={PASSWORD}"})
    assert "AuthorizationFailure" in run() and PASSWORD in front.requests[-1].path


def test_terraforms_client_beats_the_runners(front, use):
    assert token_shown(front) == "machine for https://storage.azure.com"
    use({"AZURE_CLIENT_ID": "runner", "AZURE_CLIENT_SECRET": "one"})
    assert token_shown(front) == "runner with one for https://storage.azure.com/.default"
    use({"ARM_CLIENT_ID": "stack", "ARM_CLIENT_SECRET": "two"})
    assert token_shown(front).startswith("stack with two")


def test_the_oidc_token_of_a_ci_service(front, use):
    use({"ARM_USE_OIDC": "true", "ARM_CLIENT_ID": "stack"})
    assert "ARM_OIDC_TOKEN" in run()
    use({"ARM_OIDC_REQUEST_URL": f"{front.url}/github?a=1", "ARM_OIDC_REQUEST_TOKEN": "t"})
    assert token_shown(front).startswith("stack with from-github")
    use({"ARM_OIDC_REQUEST_URL": f"{front.url}/pipelines"})
    use({"ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID": "connection"})
    assert token_shown(front).startswith("stack with from-connection")


def test_with_a_resource_group_the_key_is_looked_up(store, front, use, tmp_path):
    query = "storage_account_name=dummy&resource_group_name=group"
    use({"KEYLATCH_URL": f"az://{store.name}/locks?{query}"})
    assert "ARM_SUBSCRIPTION_ID" in run()

    given = json.dumps({"accessToken": "person", "subscription": "sub"})
    (tmp_path / "az").write_text(f"""#!/bin/sh\necho '{given}'; echo "$@" >"$0.asked"\n""")
    (tmp_path / "az").chmod(0o755)
    (tmp_path / "azureProfile.json").write_text("{}")
    use({"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert run() == "ran"
    assert front.requests[0].headers["Authorization"] == "Bearer person"
    assert "--resource https://management.azure.com" in (tmp_path / "az.asked").read_text()

    use({"ARM_USE_AZUREAD": "true"})
    assert token_shown(front) == "person"
