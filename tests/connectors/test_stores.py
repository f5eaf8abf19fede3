"""Files in a bucket and on an SFTP server."""

import dataclasses
import functools
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import paramiko
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace.connectors import registry
from headrace.connectors.files.options import UncheckedOptions
from headrace.connectors.files.stores import lease, ranges, remote, s3, sftp, store_of
from headrace.connectors.files.stores.bucket import SpoolingBucket
from headrace.connectors.location import Location
from headrace.connectors.preview import preview_of
from headrace.testing import Target
from tests.support.buckets import KEY, SECRET
from tests.support.files import read

ROWS = [{"id": 1, "zip": "00501"}, {"id": 2, "zip": None}]


class Place:
    """A remote folder, and a way to its files that does not go through Headrace."""

    def __init__(self, url, fs, root):
        self.url, self._fs, self._root = url, fs, root

    def put(self, name, content):
        if isinstance(self._root, Path):
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        self._fs.pipe_file(f"{self._root}/{name}", content)

    def get(self, name):
        return self._fs.cat_file(f"{self._root}/{name}")

    def names(self):
        return [path[len(str(self._root)) + 1 :] for path in self._fs.find(str(self._root))]


@pytest.fixture(params=["s3", "sftp"])
def place(request, monkeypatch):
    if request.param == "s3":
        url = request.getfixturevalue("bucket")
        return Place(url, request.getfixturevalue("s3_server").fs, url.removeprefix("s3://"))
    from fsspec.implementations.local import LocalFileSystem

    monkeypatch.setattr(sftp, "TICK_SECONDS", 0)
    url = request.getfixturevalue("sftp_folder")
    return Place(url, LocalFileSystem(), Path(urlsplit(url).path))


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.1)
    monkeypatch.setattr(lease, "_LONGEST_PAUSE", 0.02)


def write(to, rows, **options):
    return (hr.read(rows) >> hr.write(to, **options)).run()


def fails(match):
    return pytest.raises(hr.StepError, match=match)


@functools.cache
def noise(megabytes):
    source = random.Random(1)
    return pa.table({"v": ["a" + source.randbytes(512).hex() for _ in range(megabytes << 10)]})


@pytest.mark.parametrize("format", ["json", "jsonl.zst", "xml", "xlsx", "arrow", "tsv.gz"])
def test_every_format_in_every_mode(place, format):
    url = f"{place.url}/new/ä #1 100%.{format}"
    write(url, ROWS)
    write(url, [{"id": 3, "zip": "x"}], mode="append")
    write(url, [{"id": 2, "zip": "y"}], key="id")
    assert place.names() == [f"new/ä #1 100%.{format}"]
    here = read(f"a.{format}", place.get(place.names()[0]))
    assert read(url).column("zip") == here.column("zip") == ["00501", "y", "x"]


def test_globs_and_folders(place):
    names = ["p-10.csv", "p-2.csv", "x/p-1.csv", "x/y/p-3.csv", ".p.csv", "_tmp/p.csv"]
    for name in names:
        place.put(f"in/{name}", f"v\n{name}\n".encode())
    place.put("in/README.md", b"notes")
    place.put("inbox.csv", b"v\nbeside it\n")
    in_order = ["p-2.csv", "p-10.csv", "x/p-1.csv", "x/y/p-3.csv"]
    for pattern, expected in {
        "in": in_order,
        "in/": in_order,
        "in/*.csv": in_order[:2],
        "in/**/p-*": in_order,
        "i?/[x]/*.csv": ["x/p-1.csv"],
    }.items():
        found = read(f"{place.url}/{pattern}", source_column="file")
        assert found.column() == expected
        assert found.column("file") == [f"{place.url}/in/{name}" for name in expected]
        assert ("README.md" in found.said) == (pattern in ("in", "in/"))
    shown = preview_of(f"{place.url}/in", 1)
    assert (shown.format, shown.texts) == ("CSV", {"v": ["p-2.csv"]})
    for absent in ("in/*.tsv", "out.csv", "out/"):
        with fails(f"there is no file .*{absent[-4:]}"):
            read(f"{place.url}/{absent}")


def test_a_folder_takes_the_options_of_the_format_that_it_holds(place):
    place.put("in/a.csv", b"a|b\n1|2\n")
    assert read(f"{place.url}/in", delimiter="|", types="b:text").rows == [{"a": 1, "b": "2"}]
    with fails("no option 'sheet' in a CSV source"):
        read(f"{place.url}/in", sheet="x")
    with fails("in is a folder, not a file"):
        write(f"{place.url}/in", ROWS, format="csv")


def test_no_option_of_a_format_is_refused_before_the_format_is_known():
    formats = [registry.connector_for(Location.of("a"), name) for name in registry._FILES]
    names = {field.name for format in formats for field in dataclasses.fields(format.read_options)}
    assert names == {field.name for field in dataclasses.fields(UncheckedOptions)}


@pytest.mark.parametrize("is_remote", [False, True])
def test_links(sftp_folder, is_remote):
    folder = Path(urlsplit(sftp_folder).path)
    write(f"{sftp_folder}/in/2024/a.csv", ROWS[:1])
    write(f"{sftp_folder}/out/b.csv", ROWS[1:])
    links = {"in/0": "2024", "in/more": "../out", "out/loop": ".", "now.csv": "out/b.csv"}
    for link, target in links.items():
        (folder / link).symlink_to(target)
    root = sftp_folder if is_remote else folder
    for source in ("in", "in/*/*.csv"):
        files = read(f"{root}/{source}", source_column="file").column("file")
        assert files == [f"{root}/in/2024/a.csv", f"{root}/in/more/b.csv"]
    write(f"{root}/now.csv", ROWS[1:], mode="append")
    assert (folder / "now.csv").is_symlink()
    assert read(folder / "out/b.csv").column("id") == [2, 2]


def test_only_new_misses_no_change_within_one_second_of_sftp(sftp_folder, monkeypatch):
    step = hr.read(f"{sftp_folder}/*.csv", only_new=True)
    step >>= hr.write("a.sqlite", table="t", key="id")
    time.sleep(1.02 - time.time() % 1)  # so that both would be of one second
    for value in "ab":
        Path(urlsplit(sftp_folder).path, "a.csv").write_text(f"id,v\n1,{value}\n")
        assert step.run().rows == 1
        monkeypatch.setattr(sftp, "TICK_SECONDS", 0)  # the last run need not wait


def test_only_new(place):
    step = hr.read(f"{place.url}/*.csv", only_new=True)
    step >>= hr.write("a.sqlite", table="t", mode="append")
    place.put("a.csv", b"id\n1\n")
    assert [step.run().rows, step.run().rows] == [1, 0]
    place.put("a.csv", b"id\n1\n")
    place.put("b.csv", b"id\n2\n3\n")
    assert step.run().rows == 2
    place.put("a.csv", b"id\n1\n4\n")
    with fails("a.csv has changed since it was loaded"):
        step.run()


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_file_of_many_parts_and_ranges(place, format, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 << 20)
    monkeypatch.setattr(ranges, "BLOCK_BYTES", 1 << 20)
    table, url = noise(11), f"{place.url}/a.{format}"
    write(url, table.slice(0, 1))
    write(url, table.slice(1), mode="append")
    assert hr.read(url).run().to_arrow()["v"].equals(table["v"])


def test_ranges_give_any_part_of_a_file(monkeypatch):
    monkeypatch.setattr(ranges, "BLOCK_BYTES", 10)
    source, fetched = random.Random(1), []
    data = source.randbytes(205)
    content = ranges.Ranges(len(data), lambda a, b: fetched.append(b - a) or data[a:b])

    def part(offset, size):
        buffer = bytearray(size)
        return bytes(buffer[: content.read_into(buffer, offset)])

    assert b"".join(part(offset, 7) for offset in range(0, 220, 7)) == data
    assert sum(fetched) == len(data)
    for offset, size in ((source.randrange(220), source.randrange(40)) for _ in range(200)):
        assert part(offset, size) == data[offset : offset + size]
    content.close()


@pytest.mark.parametrize("rows", [400_001, 10])
def test_a_file_that_changes_while_it_is_read(place, rows, monkeypatch):
    monkeypatch.setattr(ranges, "BLOCK_BYTES", 1 << 20)
    place.put("a.csv", b"v\n" + b"a" * 29 + b"\n" + (b"b" * 29 + b"\n") * 400_000)

    def interfere(table):
        with table.open(hr.Context(), final=False) as scan:
            place.put("a.csv", b"v\n" + (b"c" * 29 + b"\n") * rows)
            if "sftp" in place.url:  # which tells time in whole seconds
                os.utime(f"{urlsplit(place.url).path}/a.csv", (1, 1))
            return sum(map(len, scan.batches()))

    with fails("a.csv changed while it was read"):
        (hr.read(f"{place.url}/a.csv") >> interfere).run()


def staged(load, rows, context):
    with hr.read(rows).run().open(context, final=True) as scan:
        load.prepare(scan)
        load.stage(scan.partitions)


def test_a_failed_write_leaves_no_parts(bucket, s3_server):
    context, name = hr.Context(), bucket.split("/")[2]
    with Target(f"{bucket}/a.csv").begin(context) as load:
        staged(load, noise(11), context)
        assert s3_server.fs.list_multipart_uploads(name)
    assert not s3_server.fs.list_multipart_uploads(name)
    assert not s3_server.fs.exists(f"{bucket}/a.csv")


KILLED = """
import os, sys, headrace as hr
from headrace.connectors.files import commit
commit.replacing = lambda *arguments: os._exit(9)
(hr.read([{"id": 9, "zip": "z"}]) >> hr.write(sys.argv[1], mode="replace")).run()
"""


def test_a_killed_write_publishes_nothing_and_its_turn_expires(place, short_leases):
    write(url := f"{place.url}/a.csv", ROWS)
    assert subprocess.run([sys.executable, "-c", KILLED, url]).returncode == 9
    assert read(place.url).rows == ROWS
    with fails("still locked"):
        write(url, ROWS, mode="append", lock_timeout=0)
    write(url, ROWS, mode="append")
    assert (read(url).rows, place.names()) == (ROWS * 2, ["a.csv"])


def test_a_living_run_keeps_its_turn(bucket, short_leases, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.02)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.6)
    with Target(f"{bucket}/a.csv").begin(hr.Context()), fails("still locked"):
        write(f"{bucket}/a.csv", ROWS, lock_timeout=0.9)


@pytest.mark.parametrize("looks_first", [True, False])
def test_a_run_that_lost_its_turn_overwrites_nothing(place, looks_first, short_leases, monkeypatch):
    """Without its look before the commit, it is as if it had frozen just after that."""
    url, context = f"{place.url}/a.csv", hr.Context()
    write(url, ROWS[:1])
    with Target(url, mode="append").begin(context) as frozen:
        staged(frozen, [{"id": 9}], context)
        write(url, ROWS[1:], mode="append")
        if not looks_first:
            monkeypatch.setattr(lease.Lease, "confirm", lambda self: None)
            monkeypatch.setattr(remote._Guarded, "_require", lambda self, expected: None)
        reason = "lost its turn" if looks_first else "pre-conditions"
        with pytest.raises(hr.HeadraceError, match=f"{reason}|No such file"):
            frozen.publish()
    assert read(url).rows == ROWS


@pytest.mark.parametrize("exists", [False, True])
def test_what_another_program_writes_meanwhile_is_kept(place, exists):
    url, context = f"{place.url}/a.csv", hr.Context()
    if exists:
        write(url, ROWS)
    with Target(url, mode="append").begin(context) as load:
        staged(load, ROWS, context)
        place.put("a.csv", b"theirs\n")
        with pytest.raises(hr.HeadraceError, match="changed by someone else"):
            load.publish()
    assert (place.names(), place.get("a.csv")) == (["a.csv"], b"theirs\n")


def test_a_commit_whose_answer_is_lost_counts(bucket, monkeypatch):
    commit = s3._Upload.commit
    # The library sends it again, and its condition no longer holds.
    monkeypatch.setattr(s3._Upload, "commit", lambda *given: [commit(*given), commit(*given)])
    assert write(f"{bucket}/a.csv", ROWS).rows == 2
    assert read(f"{bucket}/a.csv").rows == ROWS


def test_a_bucket_whose_library_uploads_whole_files(bucket):
    """As those of Google and Azure do, for which the tests start no server."""

    class Spooling(SpoolingBucket):
        library, version_key = s3.S3.library, "ETag"

        def upload(self, file, path, stamp, replaced):
            self.fs.put_file(file, path)

    store, path = Spooling("s3", {}), f"{bucket.removeprefix('s3://')}/a.csv"
    with store.locked(path, 1, hr.Context()) as draft:
        draft.write(b"id\n1\n")
        draft.seal()
        assert store.entry(path) is None
        draft.commit(None)
    assert read(f"{bucket}/a.csv").rows == [{"id": 1}]


def test_partitions_from_several_writers(place):
    def append(n):
        write(f"{place.url}/t", [{"k": "a/b", "n": n}], mode="append", partition_by="k")

    threads = [threading.Thread(target=append, args=[n]) for n in range(3)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert sorted(read(f"{place.url}/t").column("n")) == [0, 1, 2]
    write(f"{place.url}/t", [{"k": None, "n": 1}], key="n")
    assert sorted(read(f"{place.url}/t").column("k"), key=str) == [None, "a/b", "a/b"]
    manifest, *parts = place.names()
    assert (manifest, len(parts)) == ("t/_headrace.json", 2)
    assert pq.read_table(pa.BufferReader(place.get(parts[0]))).to_pylist() == [{"n": 1}]


def test_keys_and_endpoint_as_options(bucket, s3_server, monkeypatch, cli):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-one")
    Path("a.csv").write_text("id\n1\n")
    Path("w.yaml").write_text(
        f"steps:\n- read: a.csv\n- write:\n    to: {bucket}/a.csv\n"
        f"    endpoint: {s3_server.endpoint}\n"
        f"    storage_options: {{key: {KEY}, secret: {SECRET}, config_kwargs: {{read_timeout: 9}}}}"
    )
    cli("run", "w.yaml")
    assert s3_server.fs.cat_file(f"{bucket}/a.csv") == b"id\n1\n"
    given = f"key={KEY}&secret=a+wrong/secret"
    step = hr.read(f"{bucket}/a.csv", endpoint=s3_server.endpoint, storage_options=given)
    assert step.secrets["a+wrong/secret"] == "***"
    with fails("a.csv: Forbidden. Check the credentials"):
        step.run()


@pytest.mark.parametrize("url", ["s3://b/a.csv", "gs://b/a.csv", "az://b/a.csv"])
def test_storage_options_are_checked_and_typed_before_any_request(url):
    with pytest.raises(hr.UsageError, match="'version_awre'.*Did you mean 'version_aware'"):
        store_of(Location.of(url), {"version_awre": True})
    secret = "account_key" if url.startswith("az") else "token"
    for word, meant in {"Yes": True, "1": True, "off": False, "false": False}.items():
        store, _ = store_of(Location.of(url), {"version_aware": word, secret: word})
        assert store.options == {"version_aware": meant, secret: word}
    with pytest.raises(hr.UsageError, match="version_aware must be true or false"):
        store_of(Location.of(url), {"version_aware": "maybe"})


@pytest.mark.parametrize(
    ("location", "options", "message"),
    [
        ("s3://key:s3cret@tests/a.csv", {}, "Keys go into the environment"),
        ("s3://tests/a.csv?sig=s3cret", {}, "Tokens go into storage_options"),
        ("s3://tests/a/../a.csv", {}, r"no empty name, \. or \.\."),
        ("sftp://127.0.0.1/a.csv", {"storage_options": "key_filename=k"}, "there is no file k$"),
        ("s3://tests/a.duckdb", {}, "must be on this machine"),
        ("s3://tests/a.csv", {"endpoint": "localhost:9000"}, "endpoint must be a URL"),
        ("s3://no-such-bucket/a.csv", {}, "there is no file s3://no-such-bucket/a.csv"),
        ("a.csv", {"storage_options": {"anon": True}}, "are for buckets and SFTP"),
        ("sftp://ann:s3/cret@127.0.0.1/a.csv", {}, "as %2F"),
    ],
)
def test_mistakes(bucket, location, options, message):
    with pytest.raises(hr.HeadraceError, match=message) as caught:
        read(location, **options)
    assert "cret" not in str(caught.value)


def test_a_missing_extra_is_named(bucket, monkeypatch):
    monkeypatch.delitem(sys.modules, s3.__name__)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with fails(r'pip install "\.\[s3\]"'):
        read(f"{bucket}/a.csv")


def test_host_keys_are_checked(sftp_folder, sftp_server):
    write(url := f"{sftp_folder}/a.csv", ROWS)
    real = (sftp_server.folder / "host.pub").read_text()
    other = Path(sftp_server.home, ".ssh/id_ed25519.pub").read_text()
    fingerprint = paramiko.PKey.from_path(sftp_server.folder / "host").fingerprint
    host = f"[127.0.0.1]:{sftp_server.port}"

    def with_known(name, lines):
        Path(name).write_text("".join(lines))
        return read(url, storage_options={"known_hosts": name}).rows

    assert with_known("a", [f"@cert-authority *.example.com {other}", f"{host} {real}"]) == ROWS
    assert read(url, storage_options=f"known_hosts=none&host_key={fingerprint}").rows == ROWS
    with fails("is not in b.* fingerprint SHA256:"):
        with_known("b", [])
    with fails("is not in c"):
        with_known("c", [f"@revoked * {real}", f"{host} {real}"])
    with fails("is not the one in d. Another machine may be posing"):
        with_known("d", [f"{host} {other}"])
    with fails("is not the one in host_key"):
        read(url, storage_options={"host_key": "SHA256:other"})


def test_sftp_keeps_permissions_and_outlives_a_lost_connection(sftp_folder):
    write(url := f"{sftp_folder}/a.csv", ROWS)
    (file := Path(urlsplit(url).path)).chmod(0o600)
    store_of(Location.of(url), {})[0].fs.client.close()
    write(url, ROWS, mode="append")
    assert file.stat().st_mode & 0o777 == 0o600
    file.parent.chmod(0o500)
    with fails("Permission denied. Check the user"):
        write(url, ROWS, mode="append")
    with fails("no option 'hostkey'.*'host_key'"):
        read(url, storage_options={"hostkey": "x"})
    file.parent.chmod(0o700)
