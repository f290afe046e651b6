"""Object storage that fails now and then, and the settings of each cloud."""

import json
import subprocess
from urllib.parse import parse_qs

import keylatch
import pytest
from certificates import FOR_LOOPBACK, certificate
from fake_gcs import TOKEN
from front import Front, error
from rig import KEYLATCH
from servers import PASSWORD, S3_USER
from test_settings import on_s3, run


@pytest.fixture
def front(store, use):
    with Front(store.server.port) as front:
        use(store.env(front.port))
        yield front


def reply(value):
    return 200, {}, json.dumps(value).encode()


@on_s3
@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.parametrize("is_applied", [False, True])
def test_one_request_in_five_fails_from_the_first_use_on(front, status, is_applied):
    def answer(request):
        if len(front.requests) % 5 != 1:
            return request.forward()
        if is_applied:
            request.forward()
        return error(status, "Busy")

    front.answer = answer
    assert [run("--timeout=20") for _ in range(3)] == ["ran"] * 3
    assert keylatch.Locks.connect().snapshot() == []


@on_s3
def test_a_buckets_name_does_not_decide_what_an_error_means(store, use, front):
    use(store.server.new_store("credential-redirect-").env(front.port))
    front.answer = lambda request: request.forward() if front.requests[1:] else error(503, "Busy")
    assert run() == "ran"


@on_s3
def test_many_runs_on_minio_itself(store):
    assert {run() for _ in range(30)} == {"ran"}


@on_s3
def test_a_store_that_ignores_conditions_is_refused(front):
    front.answer = lambda request: (
        (200, {"ETag": '"1"'}, b"") if request.headers["If-Match"] else request.forward()
    )
    assert "ignores conditional writes" in run()


@on_s3
def test_status_and_an_idle_client_write_nothing(store, front):
    status = subprocess.run([KEYLATCH, "status"], capture_output=True, text=True)
    assert status.stdout == "no key is held\n" and f"s3://{store.name}/locks" in status.stderr
    assert {request.command for request in front.requests} == {"GET"}

    idle, busy = keylatch.Locks.connect(ttl=3), keylatch.Locks.connect(ttl=3.1)
    idle.acquire("k").release()
    [session] = json.loads(front.requests[-1].body)["sessions"]
    front.requests.clear()
    with busy.lock("k"):
        # This lasts for several heartbeats.
        assert "timed out" in run("--timeout=1.5", exit_code=75)
    writes = [json.loads(request.body) for request in front.requests if request.body]
    assert len({each["sessions"].get(session, {}).get("sequence") for each in writes} - {None}) == 1


@on_s3
def test_credentials_are_read_again_after_a_refusal(store, use, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    file = tmp_path / "credentials"
    use({"AWS_SHARED_CREDENTIALS_FILE": file})
    file.write_text("[default]\naws_access_key_id = old\naws_secret_access_key = old\n")
    locks = keylatch.Locks.connect()
    with pytest.raises(keylatch.LockBackendError, match="InvalidAccessKeyId"):
        locks.acquire("k")
    file.write_text(f"[default]\naws_access_key_id={S3_USER}\naws_secret_access_key={PASSWORD}\n")
    locks.acquire("k").release()


@on_s3
def test_empty_variables_and_a_private_authority(store, use, tmp_path):
    use(
        dict.fromkeys(["AWS_REGION", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE"], "")
    )
    authority = certificate(tmp_path, "ca")
    issued = certificate(tmp_path, "server", "ca", FOR_LOOPBACK)
    with Front(store.server.port, certificate=issued) as secure:
        use({"AWS_ENDPOINT_URL": secure.url})
        assert "certificate" in run()
        use({"AWS_CA_BUNDLE": authority})
        assert run() == "ran"


@on_s3
def test_it_follows_a_bucket_to_its_region(front, use):
    use({"AWS_REGION": "eu-west-3"})
    moved = error(301, "PermanentRedirect", **{"x-amz-bucket-region": "us-east-1"})
    front.answer = lambda request: (
        request.forward() if "us-east-1" in request.headers["Authorization"] else moved
    )
    assert run() == "ran"


@on_s3
def test_encryption_and_checksums(store, front):
    front.answer = lambda request: (
        request.forward() if request.command == "GET" else error(403, "AccessDenied")
    )
    for parameters, header, value in [
        ("encrypt=true", "x-amz-server-side-encryption", "AES256"),
        ("kms_key_id=alias/a", "x-amz-server-side-encryption-aws-kms-key-id", "alias/a"),
        ("skip_s3_checksum=false", "x-amz-checksum-sha256", ""),
    ]:
        assert "AccessDenied" in run("--url", f"s3://{store.name}/locks?{parameters}")
        assert front.requests[-1].headers[header].startswith(value)
    assert "only these parameters" in run("--url", f"s3://{store.name}/locks?acl=private")


@on_s3
def test_a_containers_credentials(store, use, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    keys = {"AccessKeyId": S3_USER, "SecretAccessKey": PASSWORD}
    with Front(answer=lambda _: reply(keys)) as agent:
        use({"AWS_CONTAINER_CREDENTIALS_FULL_URI": agent.url})
        use({"AWS_CONTAINER_AUTHORIZATION_TOKEN": "word"})
        assert run() == "ran"
    assert agent.requests[0].headers["Authorization"] == "word"


@pytest.mark.parametrize("store", ["azure"], indirect=True)
def test_terraforms_variables_for_azure(store, use, front):
    fields = dict(
        field.split("=", 1) for field in store.env()["AZURE_STORAGE_CONNECTION_STRING"].split(";")
    )
    use({"AZURE_STORAGE_CONNECTION_STRING": f"BlobEndpoint={front.url}/dummy"})
    use({"KEYLATCH_URL": f"az://{store.name}/locks?storage_account_name=dummy"})
    use({"ARM_ACCESS_KEY": fields["AccountKey"]})
    assert run() == "ran"

    def answer(request):
        if "audience=api" in request.path:
            return reply({"value": "from-ci"})
        if request.path == "/tenant/oauth2/v2.0/token":
            [assertion] = parse_qs(request.body.decode())["client_assertion"]
            return reply({"access_token": f"for-{assertion}"})
        return error(403, "AuthorizationFailure")

    front.answer = answer
    use({"ARM_ACCESS_KEY": "", "ARM_SAS_TOKEN": f"?sv=1&sig={PASSWORD}"})
    assert "AuthorizationFailure" in run() and PASSWORD in front.requests[-1].path

    use({"ARM_SAS_TOKEN": "", "ARM_USE_OIDC": "true", "AZURE_AUTHORITY_HOST": front.url})
    use({"ARM_CLIENT_ID": "client", "ARM_TENANT_ID": "tenant"})
    assert "ARM_OIDC_TOKEN" in run()
    use(
        {"ACTIONS_ID_TOKEN_REQUEST_URL": f"{front.url}/?a=1", "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "t"}
    )
    run()
    assert front.requests[-1].headers["Authorization"] == "Bearer for-from-ci"


@pytest.mark.parametrize("store", ["gcs"], indirect=True)
def test_google_asks_gcloud_for_a_federated_identity(store, use, tmp_path):
    (tmp_path / "identity.json").write_text('{"type": "external_account"}')
    (tmp_path / "gcloud").write_text(f"#!/bin/sh\necho {TOKEN}\n")
    (tmp_path / "gcloud").chmod(0o755)
    use({"GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "identity.json"})
    use({"GOOGLE_OAUTH_ACCESS_TOKEN": "", "PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert run() == "ran"
    use({"GOOGLE_IMPERSONATE_SERVICE_ACCOUNT": "other"})
    assert "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT" in run()
