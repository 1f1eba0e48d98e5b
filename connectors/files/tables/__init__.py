"""Readers for delimited tables, such as CSV and TSV."""
