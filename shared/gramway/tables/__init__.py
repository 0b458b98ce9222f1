"""Read and write tables in the formats that people keep them in."""

from gramway.tables.reading import is_single_file, read_table
from gramway.tables.table import Row, Table, as_text, same_name
from gramway.tables.writing import check_writable, write_table

__all__ = [
    "Row",
    "Table",
    "as_text",
    "check_writable",
    "is_single_file",
    "read_table",
    "same_name",
    "write_table",
]
