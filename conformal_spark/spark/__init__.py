"""Sessions, columns, SQL text, files and the pandas UDF."""
