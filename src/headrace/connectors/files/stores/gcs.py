"""Google Cloud Storage."""

import os
from typing import Any

from gcsfs import GCSFileSystem

from headrace.connectors.files.stores.bucket import STAMP, SpoolingBucket, path_of
from headrace.connectors.files.stores.store import Entry
from headrace.connectors.location import Location


def located(location: Location, options: dict[str, Any]) -> tuple[SpoolingBucket, str]:
    # Or gcsfs probes the machine, and reports what it finds with its requests.
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
    return Gcs(location.scheme, Gcs.checked(options)), path_of(location)


class Gcs(SpoolingBucket):
    library = GCSFileSystem
    version_key = "generation"
    advice = "Check the credentials (GOOGLE_APPLICATION_CREDENTIALS) and what they permit"

    def is_refusal(self, error: Exception) -> bool:
        return getattr(error, "code", None) == 401 or str(error).startswith("Forbidden")

    def upload(self, file: str, path: str, stamp: str, replaced: Entry | None) -> None:
        generation = int(replaced.version) if replaced else 0  # which stands for no object
        self.fs.put_file(file, path, metadata={STAMP: stamp}, if_generation_match=generation)
