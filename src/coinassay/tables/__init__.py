"""The one reader of tables as people save them, and of dates as people spell them."""

from coinassay.tables.dates import parse_time
from coinassay.tables.formats import is_table_file, read_table
from coinassay.tables.header import Header, plain_name
from coinassay.tables.table import Table

__all__ = ["Header", "Table", "is_table_file", "parse_time", "plain_name", "read_table"]
