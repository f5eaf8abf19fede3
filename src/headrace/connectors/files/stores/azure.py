"""Azure Blob Storage, and Data Lake Storage by its blob interface."""

import re
from pathlib import Path
from typing import Any

from adlfs import AzureBlobFileSystem
from azure.core import MatchConditions
from fsspec.asyn import sync

from headrace.connectors.files.stores.bucket import STAMP, SpoolingBucket, path_of
from headrace.connectors.files.stores.store import Entry
from headrace.connectors.location import Location
from headrace.flow.errors import UsageError

_WITH_ACCOUNT = re.compile(r"([^/@]+)@([^/.]+)\.(?:dfs|blob)\.core\.windows\.net(/.*|)", re.DOTALL)


def located(location: Location, options: dict[str, Any]) -> tuple[SpoolingBucket, str]:
    if "endpoint_url" in options:
        raise UsageError("Azure takes its endpoint in the connection string, as BlobEndpoint")
    path = path_of(location)
    if named := _WITH_ACCOUNT.fullmatch(path):
        path, options = named[1] + named[3], {"account_name": named[2], **options}
    return Azure(location.scheme, Azure.checked(options)), path


class Azure(SpoolingBucket):
    library = AzureBlobFileSystem
    version_key = "etag"
    advice = (
        "Check the credentials (AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME "
        "with a key or a login) and what they permit"
    )

    def is_refusal(self, error: Exception) -> bool:
        return getattr(error, "status_code", None) in (401, 403)

    def upload(self, file: str, path: str, stamp: str, replaced: Entry | None) -> None:
        """Not by adlfs's `put_file`, which takes no metadata."""
        condition: dict[str, Any] = {"overwrite": bool(replaced)}
        if replaced:
            etag = f'"{replaced.version}"'
            condition |= {"etag": etag, "match_condition": MatchConditions.IfNotModified}
        blob = self.fs.service_client.get_blob_client(*path.split("/", 1))
        with Path(file).open("rb") as data:
            sync(self.fs.loop, blob.upload_blob, data, metadata={STAMP: stamp}, **condition)
