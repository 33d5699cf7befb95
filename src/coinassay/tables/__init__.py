"""The one reader of tables as people save them, and of dates as people spell them."""

from coinassay.tables.formats import is_table_file, read_table
from coinassay.tables.table import Header, Table, plain_name
from coinassay.tables.values import parse_time

__all__ = ["Header", "Table", "is_table_file", "parse_time", "plain_name", "read_table"]
