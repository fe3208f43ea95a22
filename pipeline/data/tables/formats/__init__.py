"""The file formats of tables. Each gives the reader its cells as the file has them."""
