"""Where files are kept: on disk, in a bucket or on an SFTP server. Each loads when it is used."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from headrace.connectors.location import REMOTE_SCHEMES, Location
from headrace.flow.errors import UsageError
from headrace.flow.extras import missing_extra

if TYPE_CHECKING:
    from headrace.connectors.files.stores.remote import Remote
    from headrace.connectors.files.stores.store import Store


def store_of(location: Location, options: Mapping[str, Any]) -> tuple[Store, str]:
    """The store, and the location's path in it. `options` are the user's storage options."""
    if location.is_remote:
        return _remote(location, options)
    from headrace.connectors.files.stores.disk import Disk

    refuse_storage_options(location, options)
    assert location.path is not None
    return Disk(), str(location.path.resolve())


def refuse_storage_options(location: Location, options: Mapping[str, Any]) -> None:
    if options:
        raise UsageError(
            f"endpoint and storage_options are for buckets and SFTP, and {location} is neither"
        )


def _remote(location: Location, options: Mapping[str, Any]) -> tuple[Remote, str]:
    extra = REMOTE_SCHEMES[location.scheme]
    try:
        module = import_module(f"{__name__}.{extra}")
    except ModuleNotFoundError:
        raise missing_extra(extra, f"{location.scheme}://") from None
    found: tuple[Remote, str] = module.located(location, dict(options))
    return found
