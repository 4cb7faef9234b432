"""`LocalSpanner`, `spanner-sink serve` and the pytest fixture, as a user meets them."""

import datetime
import signal
import socket
import subprocess
import sys

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf import descriptor_pb2, duration_pb2, struct_pb2

from spanner_sink import ConfigurationError
from spanner_sink.testing import LocalSpanner, find_emulator
from tests.testing.wire import Wire, insert

DDL = "CREATE TABLE T (id INT64 NOT NULL) PRIMARY KEY (id)"


@pytest.fixture(params=["embedded", "emulator"])
def engine(request):
    if request.param == "emulator" and not find_emulator():
        pytest.skip("Google's emulator is not installed")
    return request.param


def listening(endpoint):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(endpoint.rpartition(":")[2]))) == 0


def test_script_as_people_save_it(engine):
    script = f"\ufeff-- it's; a comment\r\n{DDL};;\r\n/* ; */ CREATE TABLE `Order` (\r\n"
    script += "  s STRING(9) DEFAULT ('a;b'), # more;\r\n id INT64) PRIMARY KEY (id);\r\n-- end"
    with LocalSpanner(
        script, engine=engine, database="projects/pp/instances/ii/databases/dd"
    ) as local:
        Wire.to(local).commit(insert("Order", id=1))
        assert (local.rows("order"), local.rows("T")) == ([("a;b", 1)], [])
        endpoint = local.endpoint
        with pytest.raises(ConfigurationError, match="Table not found: U"):
            local.rows("U")
    assert not listening(endpoint)


def test_protos_and_enums(engine):
    files = descriptor_pb2.FileDescriptorSet()
    for module in (duration_pb2, struct_pb2):
        module.DESCRIPTOR.CopyToProto(files.file.add())
    ddl = """CREATE PROTO BUNDLE (google.protobuf.Duration, google.protobuf.NullValue);
        CREATE TABLE P (e google.protobuf.NullValue, p google.protobuf.Duration) PRIMARY KEY (e)"""
    with LocalSpanner(ddl, engine=engine, proto_descriptors=files.SerializeToString()) as local:
        Wire.to(local).commit(insert("P", e=0, p="CAU="))
        assert local.rows("P") == [(0, b"\x08\x05")]


def test_taken_port_is_refused_and_bad_ddl_frees_it(engine):
    with LocalSpanner(engine=engine) as first:
        port = int(first.endpoint.rpartition(":")[2])
        with pytest.raises(ConfigurationError, match=f"Cannot listen on 127.0.0.1:{port}"):
            LocalSpanner(engine=engine, port=port).__enter__()
    with pytest.raises(ConfigurationError, match="CREATE TABLE Broken"):
        LocalSpanner("CREATE TABLE Broken (", engine=engine, port=port).__enter__()
    assert not listening(f":{port}")


def test_choice_of_engine(monkeypatch):
    monkeypatch.delenv("SPANNER_SINK_TEST_ENGINE", raising=False)
    assert LocalSpanner().engine == ("emulator" if find_emulator() else "embedded")
    monkeypatch.setenv("SPANNER_SINK_TEST_ENGINE", "emulator")
    assert LocalSpanner(mutation_limit=5).engine == LocalSpanner(engine="embedded").engine
    monkeypatch.setenv("SPANNER_SINK_TEST_ENGINE", "embedded")
    assert LocalSpanner().engine == "embedded"
    monkeypatch.setenv("SPANNER_SINK_TEST_ENGINE", "sqlite")
    with pytest.raises(ConfigurationError, match="SPANNER_SINK_TEST_ENGINE must be"):
        LocalSpanner()


@pytest.mark.parametrize(
    "options",
    [{"dialect": "mysql"}, {"database": "d"}, {"engine": "emulator", "mutation_limit": 1}],
)
def test_bad_argument(options):
    with pytest.raises(ConfigurationError):
        LocalSpanner(**options)


def test_use_outside_a_block_is_explained():
    with pytest.raises(ConfigurationError, match="`with` block"):
        LocalSpanner(DDL).rows("T")


def test_tls():
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(pem)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())

    credentials = grpc.ssl_server_credentials([(secret, certificate)])
    with LocalSpanner(DDL, server_credentials=credentials) as local:
        with pytest.raises(grpc.RpcError):
            Wire.to(local)
        options = [("grpc.ssl_target_name_override", "localhost"), ("grpc.enable_http_proxy", 0)]
        trust = grpc.ssl_channel_credentials(certificate)
        with grpc.secure_channel(local.endpoint, trust, options) as channel:
            Wire(channel, local.database).commit(insert("T", id=1))
        assert local.rows("T") == [(1,)]


def serve(*arguments):
    command = [sys.executable, "-m", "spanner_sink", "serve", "--port", "0", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_serve_runs_until_it_is_stopped(engine, tmp_path):
    (tmp_path / "schema.sql").write_text(DDL, encoding="utf-8-sig")
    with serve("--ddl", tmp_path / "schema.sql", "--engine", engine) as process:
        try:
            assert engine in process.stdout.readline()
            _, database, _, endpoint = process.stdout.readline().split()
            with grpc.insecure_channel(endpoint) as channel:
                assert Wire(channel, database).read("T", "id") == []
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert not listening(endpoint)


def test_serve_names_a_file_that_is_not_utf8(tmp_path):
    (tmp_path / "schema.sql").write_text(DDL, encoding="utf-16")
    process = serve("--ddl", tmp_path / "schema.sql")
    _, errors = process.communicate()
    assert (process.returncode, "is not UTF-8" in errors, "Traceback" in errors) == (1, True, False)


def test_plugin_loads_without_grpc():
    check = "import sys, spanner_sink.testing.plugin; sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
