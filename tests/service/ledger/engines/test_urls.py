import socket
from contextlib import closing
from urllib.parse import unquote

import pytest

from model_store.errors import DeferralError
from service.ledger import Ledger
from service.ledger.engines.postgresql import parse_url
from tests.kit.postgresql import Postgresql


@pytest.mark.parametrize(
    ("hosts", "host", "port"),
    [("a:1,b:2", "a,b", "1,2"), ("a,b:2,c", "a,b,c", ",2,"), ("[::1]:1,%2Frun%2Fpg", "::1,/run/pg", "1,")],
)
def test_several_hosts_are_read_as_libpq_writes_them_and_shown_with_no_password(hosts, host, port):
    given, name = parse_url(f"postgresql://me:se,cr%2Fet@{hosts}/db?sslmode=require&sslpassword=hidden")
    assert (given["password"], given["dbname"], given["sslmode"]) == ("se,cr/et", "db", "require")
    assert (given["host"], given["port"], name) == (host, port, f"postgresql://me:***@{unquote(hosts)}/db")
    assert given["target_session_attrs"] == "read-write"


def test_a_comma_elsewhere_is_no_list_of_hosts():
    given, name = parse_url("postgresql://me:se,cret@a/d,b")
    assert (given["host"], "target_session_attrs" in given, name) == ("a", False, "postgresql://me:***@a/d,b")


def test_the_urls_own_parameters_replace_the_defaults():
    given, _ = parse_url("postgres://a,b?target_session_attrs=primary&connect_timeout=9")
    assert (given["target_session_attrs"], given["connect_timeout"], given["keepalives_idle"]) == ("primary", "9", "2")


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("a:x,b/db", "several hosts as HOST:PORT"),
        ("me:secret/db", "HOST:PORT"),
        ("me:p@secret@a/db", "%40"),
        ("me:1/secret@a/db", "%2F"),
        ("me:secret%zz@a/db", "percent-encoded"),
        ("me:secret word@a/db", "spaces"),
        ("me:secret@[::1/db", "end of string"),
        ("a/db?sslmod=require", "query parameter"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause_and_no_password(rest, cause):
    with pytest.raises(DeferralError, match=cause) as refusal:
        parse_url(f"postgresql://{rest}")
    assert "secret" not in str(refusal.value)


def test_the_host_that_takes_writes_is_found_and_found_again_after_a_failover(postgresql):
    name = postgresql.new_database().rpartition("/")[2]

    def port():
        with ledger.write() as transaction:
            return transaction.connection.exec_driver_sql("SELECT inet_server_port()").scalar()

    with socket.socket() as refusing, Postgresql() as primary:
        refusing.bind(("127.0.0.1", 0))
        primary.execute(f"CREATE DATABASE {name}")
        postgresql.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")  # As a standby is.
        hosts = ",".join(f"127.0.0.1:{each}" for each in (refusing.getsockname()[1], postgresql.port, primary.port))
        with closing(Ledger(f"postgresql://deferral@{hosts}/{name}", serving=True)) as ledger:
            assert port() == primary.port
            primary.crash()
            try:
                postgresql.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = off")
                assert port() == postgresql.port
            finally:
                primary.start()
