"""Credentials reach their own origin, and nothing else."""

import json
import logging
import os
import re
import ssl
import subprocess
import traceback
from base64 import b64encode
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

import headrace as hr
from tests.support.apis import QUICK, failure, read, rows_of
from tests.support.web import Answer, web

SECRET = "s3cr+t/=value"
SPELLINGS = ["s3cr", b64encode(f"ann:{SECRET}".encode()).decode()]
WAYS = {
    "bearer": ({"token": SECRET}, "", "Authorization", f"Bearer {SECRET}"),
    "basic": ({"user": "ann", "password": SECRET}, "", "Authorization", f"Basic {SPELLINGS[1]}"),
    "in the url": ({}, "ann:s3cr+t%2F=value@", "Authorization", f"Basic {SPELLINGS[1]}"),
    "key header": ({"api_key": SECRET}, "", "X-API-Key", SECRET),
    "own header": ({"headers": {"X-Thing": SECRET}}, "", "X-Thing", SECRET),
    "key param": ({"api_key": SECRET, "api_key_param": "k"}, "", "k", SECRET),
    "own param": ({"query": {"api_key": SECRET}}, "", "api_key", SECRET),
}


@pytest.fixture(params=WAYS)
def way(request, api):
    options, user, name, value = WAYS[request.param]
    url = f"{api.url}/items".replace("://", f"://{user}")
    return url, options, lambda asked: value in (asked.headers[name], asked.query.get(name))


def is_clean(text):
    return not any(spelled in str(text) for spelled in SPELLINGS)


def test_credentials_go_with_each_page_and_redirect_of_their_origin(api, way):
    url, options, has_them = way
    moved = Answer(status=302, headers={"Location": "/moved"})
    api.serve_in_turn(moved, Answer(rows_of(1), headers={"Link": "</p2>; rel=next"}), rows_of(1, 1))
    assert read(url, **options) == rows_of(2)
    assert list(map(has_them, api.asked)) == [True] * 3


@pytest.mark.parametrize("how", ["link", "next", 301, 307])
def test_credentials_are_not_sent_to_another_origin(api, foreign, way, how):
    url, options, _ = way

    def answer(asked):
        there = foreign.url + asked.target  # with our key, if that is in the query
        headers = {"Link": f"<{there}>; rel=next"} if how == "link" else {"Location": there}
        body = {"data": rows_of(1), "next": there if how == "next" else None}
        return Answer(
            body, how if how in (301, 307) else 200, headers=headers | {"Set-Cookie": "a=s3cr"}
        )

    api.serve(answer)
    foreign.serve({"data": rows_of(1, 1), "next": None})
    assert read(url, paginate="next" if how == "next" else "link", **options)[-1] == {"id": 1}
    assert is_clean(*foreign.asked)


def test_nor_is_a_body(api, foreign):
    url = api.serve(Answer(status=307, headers={"Location": foreign.url}))
    assert "a body is not sent to another origin" in failure(url, body={"password": SECRET})
    assert not foreign.asked


def test_a_redirect_leads_only_to_the_web_and_not_for_ever(api):
    Path("a.csv").write_text("id\n1\n")
    url = api.serve(Answer(status=302, headers={"Location": Path("a.csv").resolve().as_uri()}))
    assert "no HTTP URL" in failure(url)
    assert "redirects more than" in failure(
        api.serve(Answer(status=302, headers={"Location": "/"}))
    )


@pytest.mark.parametrize("status", [200, 401])
def test_a_server_that_quotes_the_request_gives_nothing_away(api, way, status, caplog):
    url, options, _ = way
    caplog.set_level(logging.DEBUG)
    api.serve(lambda asked: Answer({"error": f"{asked.query} {asked}"}, status))
    step = hr.read(url, **options)
    error = step.attempt(record=True, inputs={"given": SECRET} if "token" in options else {}).error
    assert "Host: 127.0.0.1" in str(error)
    assert is_clean(
        [traceback.format_exception(error), caplog.text, step.description, step.options]
    )
    store = Path(os.environ["HEADRACE_STORE"])
    assert is_clean([path.read_bytes() for path in store.parent.glob(f"{store.name}*")])


def test_the_command_shows_no_value_of_a_query(api, cli):
    url = api.serve(lambda asked: Answer(asked.target, 400)) + "?odd_name=s3cr3t-key"
    done = cli("copy", url.replace("://", "://s3cr-key@"), "t.csv", "--json", "--debug", exits=1)
    assert json.loads(done.stdout)["steps"][0]["details"]["source"].endswith("/items?odd_name=***")
    assert is_clean(done.stdout) and is_clean(done.stderr)
    assert is_clean(Path(os.environ["HEADRACE_STORE"]).read_bytes())


def test_the_history_of_a_copy_holds_no_option_that_is_secret(api, cli):
    url = api.serve(rows_of(1))
    reading = ["headers=X-Thing: s3cr-in-a-header", 'body={"password": "s3cr1"}', "token=s3cr2"]
    writing = ["api_key=s3cr3", "user=ann", "password=s3cr4"]
    flags = [*(f"--read={one}" for one in reading), *(f"--write={one}" for one in writing)]
    done = cli("copy", url, url, "--query", "odd_name=s3cr-in-a-query", "--json", *flags)
    assert len(api.asked) == 2
    assert is_clean(done.stdout)
    store = Path(os.environ["HEADRACE_STORE"])
    assert is_clean([path.read_bytes() for path in store.parent.glob(f"{store.name}*")])


def test_a_bookmark_holds_no_credential_and_takes_a_new_one_by_its_name(api, way, sqlite):
    url, options, _ = way
    api.serve(rows_of(2))
    sqlite.load(hr.read(url, incremental="id", **options), mode="append")
    assert is_clean(sqlite.sql("SELECT * FROM _headrace_state"))
    url, options = json.loads(json.dumps([url, options]).replace("value", "other"))
    refused = (hr.read(url, incremental="id", **options) >> sqlite.sink(mode="append")).attempt()
    [name] = re.findall(r"other credentials.*set bookmark=(\w+)", str(refused.error))
    renewed = hr.read(url, incremental="id", bookmark=name, **options)
    assert sqlite.load(renewed, mode="append").rows == 0


@pytest.mark.parametrize("client_auth", ["basic", "body"])
def test_oauth2_gets_a_token_and_another_when_that_is_refused(api, foreign, client_auth):
    foreign.serve(lambda _: {"access_token": f"s3cr-{len(foreign.asked)}", "expires_in": "3600"})

    def answer(asked):
        number = asked.number("n")
        if number >= 2 and asked.headers["Authorization"] == "Bearer s3cr-1":
            return Answer(status=401)
        return {"data": rows_of(1, number), "next": f"?n={number + 1}" if number < 3 else None}

    oauth = {"token_url": foreign.url, "client_id": "a:b", "client_secret": SECRET, "scope": "r w"}
    assert read(api.serve(answer), paginate="next", client_auth=client_auth, **oauth) == rows_of(4)
    [first, _] = foreign.asked
    form = {"grant_type": "client_credentials", "scope": "r w"}
    if client_auth == "body":
        form |= {"client_id": "a:b", "client_secret": SECRET}
    else:
        pair = b64encode(b"a%3Ab:s3cr%2Bt%2F%3Dvalue").decode()
        assert first.headers["Authorization"] == f"Basic {pair}"
    assert dict(parse_qsl(first.body.decode())) == form
    assert not any("value" in str(asked) for asked in api.asked)

    url = api.serve(lambda asked: Answer(str(asked), 401))
    assert is_clean(failure(url, client_auth=client_auth, **oauth))
    assert len(api.asked) == 2
    foreign.serve(lambda asked: Answer(f"invalid_client {asked.body} {asked.headers}", 400))
    said = failure(url, client_auth=client_auth, **oauth)
    assert "invalid_client" in said and is_clean(said)


def test_oauth2_renews_a_token_before_it_expires(api, foreign):
    foreign.serve({"access_token": "t", "expires_in": 0.0001})
    url = api.serve_in_turn(rows_of(1), [], rows_of(1))
    read(url, paginate="offset", token_url=foreign.url, client_id="a", client_secret="b")
    assert len(foreign.asked) == 3


def test_a_certificate_must_be_trusted(monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=t"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    with web(tls) as secure:
        url = secure.serve(rows_of(1))
        said = failure(url, token=SECRET)
        assert "certificate verify failed" in said and "tries" not in said
        assert not secure.asked
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        assert hr.read(url, **QUICK).run().to_pylist() == rows_of(1)


def test_the_history_of_a_workflow_holds_no_secret_that_its_file_spells_out(api, cli):
    options = "query: {app: s3cr0123456789abcdef}, body: {login: {password: s3cr1}}"
    url = api.serve(lambda asked: Answer(str(asked), 400))
    Path("w.yaml").write_text(f"steps:\n  - read: {{source: '{url}', {options}}}\n")
    assert is_clean(cli("run", "w.yaml", "--json", exits=1))
    assert "s3cr1" in str(api.asked[0])
    store = Path(os.environ["HEADRACE_STORE"])
    assert is_clean([path.read_bytes() for path in store.parent.glob(f"{store.name}*")])
