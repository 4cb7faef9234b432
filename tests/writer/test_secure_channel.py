"""TLS and tokens, against a local server with a throwaway certificate and fake credentials."""

import json
import logging
import pickle
from datetime import datetime, timedelta
from ipaddress import ip_address

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import credentials, exceptions, jwt

from spanner_sink import (
    ConfigurationError,
    Mutation,
    RecoveryExhaustedError,
    RpcError,
    SpannerWriter,
    SpannerWriterOptions,
)
from spanner_sink.rpc.connection import Connection
from tests.helpers import KV, QUICK

OPTIONS = SpannerWriterOptions(**QUICK, recovery_max_attempts=3)


class Fake(credentials.Credentials):
    def __init__(self):
        super().__init__()
        self.issued, self.troubles = 0, []

    def refresh(self, request):
        if self.troubles:
            raise self.troubles.pop()
        self.issued += 1
        self.token, self.expiry = f"SECRET-{self.issued}", datetime.max

    def expire(self):
        self.expiry = datetime(2000, 1, 1)


@pytest.fixture(scope="module")
def identity():
    key, now = rsa.generate_private_key(65537, 2048), datetime.now()
    name = x509.Name.from_rfc4514_string("CN=throwaway")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1))
        .not_valid_after(now + timedelta(1))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private, certificate.public_bytes(pem)


@pytest.fixture
def secure(embedded, identity, monkeypatch):
    monkeypatch.delenv("SPANNER_EMULATOR_HOST", raising=False)
    return embedded(KV, server_credentials=grpc.ssl_server_credentials([identity]))


@pytest.fixture
def trusted(identity, monkeypatch):
    """gRPC reads its default roots once a process, so the certificate is handed to it instead."""
    roots = grpc.ssl_channel_credentials(identity[1])
    monkeypatch.setattr(grpc, "ssl_channel_credentials", lambda: roots)


def connect(local, **who):
    return SpannerWriter(local.database, endpoint=local.endpoint, options=OPTIONS, **who)


def tokens(local):
    return list(dict.fromkeys(dict(headers).get("authorization") for *_, headers in local.requests))


def test_tokens_are_refreshed_and_never_shown(secure, trusted, caplog):
    caplog.set_level(logging.DEBUG)
    fake = Fake()
    with connect(secure, credentials=fake) as writer:
        writer.write(Mutation.insert("T", {"Id": 1}))
        writer.flush()
        fake.expire()
        fake.troubles.append(exceptions.TransportError("SECRET"))
        writer.write(Mutation.insert("T", {"Id": 2}))
    assert len(secure.rows("T")) == 2
    assert tokens(secure) == ["Bearer SECRET-1", "Bearer SECRET-2"]
    assert "SECRET" not in f"{caplog.text} {writer!r} {vars(writer)}"
    with pytest.raises(ConfigurationError, match="never pickled"):
        pickle.dumps(connect(secure, credentials=fake))


def test_a_revoked_credential_stops_the_run(secure, trusted):
    fake = Fake()
    writer = connect(secure, credentials=fake, on_failure=pytest.fail)
    writer.table("T")
    fake.expire()
    fake.troubles.append(exceptions.RefreshError("SECRET"))
    writer.write(Mutation.insert("T", {"Id": 1}))
    with pytest.raises(RpcError, match="UNAUTHENTICATED") as error:
        writer.close()
    assert "SECRET" not in repr(error.value)


def test_a_key_file_is_read_on_opening_and_only_its_path_is_pickled(
    secure, trusted, identity, tmp_path
):
    path = tmp_path / "key.json"
    pickled = pickle.dumps(connect(secure, service_account_key_file=path))
    key = {"private_key": identity[0].decode(), "client_email": "robot@example.invalid"}
    # Under its own universe google-auth has no call to make to Google about this key.
    key |= {"token_uri": f"https://{secure.endpoint}/token", "universe_domain": "example.invalid"}
    path.write_text(json.dumps(key))
    with pickle.loads(pickled) as writer:
        writer.write(Mutation.insert("T", {"Id": 1}))
    [token] = tokens(secure)
    claims = jwt.decode(token.removeprefix("Bearer "), certs=identity[1])
    assert (claims["iss"], claims["scope"][-12:]) == (key["client_email"], "spanner.data")


@pytest.mark.parametrize("content", ['{"private_key": "SECRET"}', "SECRET", "[]", None])
def test_a_bad_key_file_is_not_quoted(secure, tmp_path, content):
    path = tmp_path / "SECRET"
    if content:
        path.write_text(content)
    with pytest.raises(ConfigurationError, match="key file") as error:
        connect(secure, service_account_key_file=path).open()
    assert "SECRET" not in repr(error.value)
    assert error.value.__context__ is None


def test_no_token_goes_to_a_server_that_is_not_trusted_or_not_secure(secure, embedded):
    for local in (secure, embedded(KV)):
        with pytest.raises(RecoveryExhaustedError):
            connect(local, credentials=Fake()).open()
        assert list(local.requests) == []


@pytest.mark.parametrize("by_variable", [False, True])
def test_an_emulator_turns_credentials_off(embedded, monkeypatch, by_variable):
    local, fake = embedded(KV), Fake()
    if by_variable:
        monkeypatch.setenv("SPANNER_EMULATOR_HOST", local.endpoint)
    with connect(
        local, credentials=fake, emulator_endpoint=None if by_variable else local.endpoint
    ):
        assert (tokens(local), fake.issued) == ([None], 0)


def test_a_token_goes_only_to_its_own_universe(secure, trusted):
    fake = Fake()
    with pytest.raises(ConfigurationError, match=r"universe googleapis\.com, not example\.invalid"):
        connect(secure, credentials=fake, universe_domain="example.invalid").open()
    assert fake.issued == 0
    fake._universe_domain = "example.invalid"
    connect(secure, credentials=fake, universe_domain="example.invalid").open().close()
    assert Connection(secure.database, universe_domain="a.b").target == "spanner.a.b:443"
