"""The settings of S3, and each way to log in to AWS. MinIO and stand-ins play AWS's services."""

import hashlib
import json
from urllib.parse import parse_qs

import boto3
import keylatch
import pytest
from certificates import FOR_LOOPBACK, certificate
from front import Front, error
from servers import PASSWORD, S3_USER
from test_settings import on_s3, run

ROLE = "arn:aws:iam::123456789012:role/locks"
FAR_AWAY = "2100-01-01T00:00:00Z"

pytestmark = on_s3


@pytest.fixture
def no_keys(store, use, monkeypatch, tmp_path):
    """Takes the keys out of the environment, and returns the path of the profiles."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    use({"HOME": tmp_path, "AWS_CONFIG_FILE": tmp_path / "config"})
    return tmp_path / "config"


@pytest.fixture
def session(store):
    """Temporary credentials that MinIO accepts."""
    url = f"http://127.0.0.1:{store.server.port}"
    sts = boto3.Session(S3_USER, PASSWORD).client("sts", "us-east-1", endpoint_url=url)
    given = sts.assume_role(RoleArn=ROLE, RoleSessionName="test")["Credentials"]
    return {**given, "Expiration": FAR_AWAY}


@pytest.fixture
def sts(session, use):
    """Gives `session` to whoever asks."""

    def answer(request):
        action = form_of(request)["Action"]
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in session.items())
        result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
        return 200, {}, f"<{action}Response>{result}</{action}Response>".encode()

    with Front(answer=answer) as sts:
        use({"AWS_ENDPOINT_URL_STS": sts.url})
        yield sts


def form_of(request):
    return {name: value for name, [value] in parse_qs(request.body.decode()).items()}


def reply(value):
    return 200, {}, json.dumps(value).encode()


def test_a_profile_with_keys(store, no_keys, use, monkeypatch, tmp_path):
    assert "no AWS credentials" in run()
    use({"AWS_PROFILE": "ci", "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials"})
    assert 'no AWS profile named "ci"' in run()
    (tmp_path / "credentials").write_text(
        f"[ci]\r\naws_access_key_id = dummy\r\naws_secret_access_key={PASSWORD}\r\n"
    )
    assert run() == "ran"
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    assert "AWS_ALLOW_HTTP" in run()
    (tmp_path / "credentials").write_text(f"[ci]\n{PASSWORD}\n")
    assert "profiles cannot be read" in run()


def test_a_profile_with_a_role_from_a_process(no_keys, sts, use, tmp_path):
    keys = {"Version": 1, "AccessKeyId": "from-process", "SecretAccessKey": PASSWORD}
    (tmp_path / "keys").write_text(json.dumps(keys))
    no_keys.write_text(
        f"[default]\nrole_arn = {ROLE}\nsource_profile = base\n"
        f"[profile base]\ncredential_process = cat {tmp_path}/keys\n"
    )
    use({"AWS_PROFILE": ""})
    assert run() == "ran"
    assert "from-process" in sts.requests[0].headers["Authorization"]


def test_a_profile_with_sso_needs_no_cli(no_keys, session, use, tmp_path):
    no_keys.write_text(
        "[default]\nsso_session = team\nsso_account_id = 1\nsso_role_name = locks\n"
        "[sso-session team]\nsso_region = us-east-1\nsso_start_url = https://team.test\n"
    )
    cache = tmp_path / ".aws/sso/cache" / f"{hashlib.sha1(b'team').hexdigest()}.json"
    cache.parent.mkdir(parents=True)
    cache.write_text(json.dumps({"accessToken": "person", "expiresAt": FAR_AWAY}))
    given = {name[0].lower() + name[1:]: value for name, value in session.items()}
    given["expiration"] = 4_000_000_000_000
    with Front(answer=lambda _: reply({"roleCredentials": given})) as portal:
        use({"AWS_ENDPOINT_URL_SSO": portal.url})
        assert run() == "ran"
    assert portal.requests[0].headers["x-amz-sso_bearer_token"] == "person"


def test_a_web_identity_beats_a_profile(no_keys, sts, use, tmp_path):
    no_keys.write_text("[profile old]\naws_access_key_id = old\naws_secret_access_key = old\n")
    (tmp_path / "token").write_text("from-ci\n")
    use({"AWS_WEB_IDENTITY_TOKEN_FILE": tmp_path / "token", "AWS_ROLE_ARN": ROLE})
    use({"AWS_PROFILE": "old"})
    assert run() == "ran"
    assert form_of(sts.requests[0])["WebIdentityToken"] == "from-ci"


def test_a_containers_credentials(no_keys, session, use):
    with Front(answer=lambda _: reply({**session, "Token": session["SessionToken"]})) as agent:
        use({"AWS_CONTAINER_CREDENTIALS_FULL_URI": agent.url})
        use({"AWS_CONTAINER_AUTHORIZATION_TOKEN": "word"})
        assert run() == "ran"
    assert agent.requests[0].headers["Authorization"] == "word"


def test_the_store_has_an_identity_of_its_own(store, front, sts, session, use, tmp_path):
    """The variables are those of another account, as the stack's are."""
    (tmp_path / "config").write_text(
        "[profile locks]\naws_access_key_id = for-locks\naws_secret_access_key = secret\n"
    )
    use({"AWS_CONFIG_FILE": tmp_path / "config", "AWS_ACCESS_KEY_ID": "for-the-stack"})
    use({"AWS_ENDPOINT_URL": sts.url, "AWS_ALLOW_HTTP": ""})
    query = f"profile=locks&role_arn={ROLE}&external_id=team&endpoint={front.url}"
    assert run("--url", f"s3://{store.name}/locks?{query}") == "ran"
    [asked] = sts.requests
    assert "for-locks" in asked.headers["Authorization"]
    assert (form_of(asked)["RoleArn"], form_of(asked)["ExternalId"]) == (ROLE, "team")
    assert all(session["AccessKeyId"] in each.headers["Authorization"] for each in front.requests)


def test_a_failure_of_sts_is_waited_out_only_if_it_passes(store, sts, session):
    url, gives = f"s3://{store.name}/locks?role_arn={ROLE}", sts.answer

    def fails(status, code):
        body = f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>"
        return status, {}, body.encode()

    sts.answer = lambda _: fails(403, "AccessDenied")
    assert "AccessDenied" in run("--url", url)

    # Each request now needs new credentials.
    session["Expiration"] = "2000-01-01T00:00:00Z"
    sts.answer = gives
    locks = keylatch.Locks.connect(url)
    locks.acquire("first").release()
    failures = [fails(400, "Throttling"), fails(503, "Unavailable")]
    sts.answer = lambda request: failures.pop() if failures else gives(request)
    locks.acquire("second").release()
    assert failures == []
    locks.close()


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


def test_it_follows_a_bucket_to_its_region(front, use):
    use({"AWS_REGION": "eu-west-3"})
    moved = error(301, "PermanentRedirect", **{"x-amz-bucket-region": "us-east-1"})
    front.answer = lambda request: (
        request.forward() if "us-east-1" in request.headers["Authorization"] else moved
    )
    assert run() == "ran"


def test_encryption_and_checksums(store, front):
    front.answer = lambda request: (
        request.forward() if request.command == "GET" else error(403, "AccessDenied")
    )
    for parameters, header, value in [
        ("encrypt=true", "x-amz-server-side-encryption", "AES256"),
        ("kms_key_id=alias/a", "x-amz-server-side-encryption-aws-kms-key-id", "alias/a"),
        ("acl=bucket-owner-full-control", "x-amz-acl", "bucket-owner-full-control"),
        ("skip_s3_checksum=false", "x-amz-checksum-sha256", ""),
    ]:
        assert "AccessDenied" in run("--url", f"s3://{store.name}/locks?{parameters}")
        assert front.requests[-1].headers[header].startswith(value)
    assert "regoin is set" in run("--url", f"s3://{store.name}/locks?regoin=here")
    assert "unknown name" in run("--url", f"s3://{store.name}/locks?token=a&{PASSWORD}=b")
