"""Each kind of Google's credentials. A stand-in plays the services that give out tokens."""

import json
from urllib.parse import parse_qs, quote

import pytest
from fake_gcs import TOKEN
from front import Front
from servers import PASSWORD
from test_settings import run

pytestmark = pytest.mark.parametrize("store", ["gcs"], indirect=True)

REPLIES = {
    "/token": {"access_token": TOKEN},
    "/weak-token": {"access_token": "weak"},
    "/account": {"accessToken": TOKEN},
    "/ci": {"value": "from-ci"},
}


@pytest.fixture
def google(store, use):
    use({"GOOGLE_OAUTH_ACCESS_TOKEN": ""})
    with Front(answer=lambda to: (200, {}, json.dumps(REPLIES[to.path]).encode())) as google:
        yield google


def user(token_url):
    secrets = {"client_id": "id", "client_secret": PASSWORD, "refresh_token": "refresh"}
    return {"type": "authorized_user", "token_uri": token_url, **secrets}


def test_a_persons_login_inline_or_in_a_file(google, use, tmp_path):
    text = json.dumps(user(f"{google.url}/token"))
    (tmp_path / "login.json").write_text(text)
    for given in text, tmp_path / "login.json":
        use({"GOOGLE_CREDENTIALS": given})
        assert run() == "ran"
    assert parse_qs(google.requests[0].body.decode())["refresh_token"] == ["refresh"]
    for broken in text[1:], text[:-1]:
        use({"GOOGLE_CREDENTIALS": broken})
        assert "must be JSON" in run()


def test_a_federated_identity_that_acts_as_a_service_account(google, use):
    source = {"url": f"{google.url}/ci", "headers": {"Authorization": "Bearer job"}}
    federated = {
        "type": "external_account",
        "audience": "pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{google.url}/weak-token",
        "service_account_impersonation_url": f"{google.url}/account",
        "credential_source": {**source, "format": {"subject_token_field_name": "value"}},
    }
    use({"GOOGLE_CREDENTIALS": json.dumps(federated)})
    assert run() == "ran"
    ci, exchange, account = google.requests
    assert ci.headers["Authorization"] == "Bearer job"
    assert parse_qs(exchange.body.decode())["subject_token"] == ["from-ci"]
    assert account.headers["Authorization"] == "Bearer weak"


def test_the_store_has_an_identity_of_its_own(store, google, use, tmp_path):
    impersonated = {
        "type": "impersonated_service_account",
        "source_credentials": user(f"{google.url}/weak-token"),
        "service_account_impersonation_url": f"{google.url}/account",
        "delegates": ["between@team.test"],
    }
    (tmp_path / "locks.json").write_text(json.dumps(impersonated))
    use({"GOOGLE_OAUTH_ACCESS_TOKEN": "for-the-stack"})
    path = quote(str(tmp_path / "locks.json"))
    assert run("--url", f"gs://{store.name}/locks?credentials={path}") == "ran"
    asked = json.loads(google.requests[-1].body)
    assert asked["delegates"] == ["projects/-/serviceAccounts/between@team.test"]


def test_gcloud_is_asked_about_any_other_kind(google, use, tmp_path):
    script = f'#!/bin/sh\ngrep -q executable "$GOOGLE_APPLICATION_CREDENTIALS" && echo {TOKEN}\n'
    (tmp_path / "gcloud").write_text(script)
    (tmp_path / "gcloud").chmod(0o755)
    other = {"type": "external_account", "credential_source": {"executable": {}}}
    use({"GOOGLE_CREDENTIALS": json.dumps(other), "PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert run() == "ran"
