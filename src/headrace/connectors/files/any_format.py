"""A folder or a glob whose format only the run can tell."""

from contextlib import AbstractContextManager

from headrace.connectors.contract import Connector, Load
from headrace.connectors.files.folder import FolderTable, format_named
from headrace.connectors.files.format import Format, PartitioningOptions
from headrace.connectors.files.manifest import manifest_in
from headrace.connectors.files.options import UncheckedOptions
from headrace.connectors.files.stores import store_of
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.table.plan import Table


class AnyFormat(Connector):
    name = "formatless"
    guarantee = Format.guarantee
    read_options = UncheckedOptions
    write_options = PartitioningOptions

    def read(self, location: Location, options: UncheckedOptions, context: Context) -> Table:
        return FolderTable(None, location, options)

    def begin(
        self, location: Location, options: PartitioningOptions, context: Context
    ) -> AbstractContextManager[Load]:
        found = manifest_in(*store_of(location, options.storage))
        if not found and not options.partition_by:
            raise UsageError(
                f"cannot tell the format of {location} from its name. Set the format option, or "
                "for a folder of Parquet files, partition_by"
            )
        format = format_named((found and found.manifest.suffix[1:]) or "parquet", location)
        return format.begin(location, format.write_options(**vars(options)), context)
