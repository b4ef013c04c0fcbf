"""`export --parquet`: the columns of report.csv, typed, then each row's candidates."""

from itertools import batched

from msgspec.structs import astuple

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.rows import CandidateResult
from faviconcrawl.reports import table
from faviconcrawl.reports.exports.common import iter_report_rows, stage_file
from faviconcrawl.storage.directory import OutputDirectory

_ROWS_PER_GROUP = 20_000
_INTEGER_FIELDS = {"rank", "page_status", "width", "height", "bytes", "mmh3", "shared_by"}


def export_parquet(dataset: OutputDirectory, location: str) -> int:
    """Return the number of rows."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise InputError('Parquet needs pyarrow: install the "parquet" extra.') from None

    def build_field(name: str) -> tuple[str, pa.DataType]:
        field = name.removeprefix("icon_")
        if field == "faithful":
            return name, pa.bool_()
        return name, pa.int64() if field in _INTEGER_FIELDS else pa.string()

    candidate = pa.struct(map(build_field, CandidateResult.__struct_fields__))
    schema = pa.schema([*map(build_field, table.COLUMNS), ("candidates", pa.list_(candidate))])
    rows = (
        (*table.flatten_row(row), tuple(map(astuple, row.candidates)))
        for row in iter_report_rows(dataset)
    )
    row_count = 0
    with stage_file(location) as path, pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in batched(rows, _ROWS_PER_GROUP, strict=False):
            writer.write_table(pa.table(list(zip(*batch, strict=True)), schema=schema))
            row_count += len(batch)
    return row_count
