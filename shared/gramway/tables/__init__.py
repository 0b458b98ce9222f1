"""Read and write tables in the formats that people keep them in."""

from gramway.tables.reading import read_table
from gramway.tables.table import Row, Table, as_text, same_name

__all__ = ["Row", "Table", "as_text", "read_table", "same_name"]
