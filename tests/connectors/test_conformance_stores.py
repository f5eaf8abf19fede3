"""The conformance suite, on a bucket, on SFTP and on partitioned folders."""

import dataclasses
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import headrace as hr
from headrace.testing import SinkTests, SourceTests, Target
from headrace.testing.targets import source_of
from tests.support.targets import ABILITIES, File


class Remote(Target):
    """Its rows are read from a copy that did not come through Headrace."""

    def __init__(self, kind, folder, download):
        super().__init__(f"{folder}/t.{kind}", ABILITIES.get(kind))
        self._kind, self._download = kind, download

    def rows(self):
        Path("copy").write_bytes(self._download(self.location))
        return File(self._kind, "copy").rows()


@pytest.fixture
def target(request):
    if request.param == "s3":
        folder, server = map(request.getfixturevalue, ("bucket", "s3_server"))
        return Remote("parquet", folder, server.fs.cat_file)
    folder = request.getfixturevalue("sftp_folder")
    return Remote("csv", folder, lambda url: Path(urlsplit(url).path).read_bytes())


@pytest.mark.parametrize("target", ["s3", "sftp"], indirect=True)
class TestRemoteFile(SourceTests, SinkTests):
    pass


class Partitioned(Target):
    """The suite's tables get a column to be partitioned by, and lose it when they are read."""

    def load(self, data, **options):
        rows = (
            source_of(data)
            if isinstance(data, str) and not data
            else source_of(data) >> hr.derive(part="'a/b'")
        )
        return super().load(rows, partition_by="part", **options)

    def source(self, **options):
        return super().source(**options) >> self._without_part

    @staticmethod
    def _without_part(table):
        return hr.drop("part").run(table) if table.schema.names else table

    def begin(self, context):
        return Target(self.location, partition_by="part", **self.options).begin(context)


class TestPartitionedFolder(SourceTests, SinkTests):
    @pytest.fixture
    def target(self, tmp_path):
        (folder := tmp_path / "t").mkdir()
        return Partitioned(folder, format="parquet")

    # These two hand the connector a table of one column, so they are repeated with another.

    def test_a_retry_finds_the_receipt_and_a_new_run_appends_again(self, target):
        table, first = hr.read([{"id": 1, "part": 1}]).run(), hr.Context()
        sink = target.sink(mode="append", partition_by="part")
        sink.apply(table, first)
        assert sink.apply(table, dataclasses.replace(first, attempt=2)).rows == 1
        sink.apply(table, hr.Context(attempt=2))
        assert target.texts() == [("1",), ("1",)]

    def test_staging_a_partition_twice_is_harmless(self, target):
        table, context = hr.read([{"id": 1, "part": 1}]).run(), hr.Context()
        with target.begin(context) as load, table.open(context, final=True) as scan:
            load.prepare(scan)
            load.stage(scan.partitions)
            load.stage(scan.partitions)
            assert load.publish().rows == 1
        assert target.texts() == [("1",)]
