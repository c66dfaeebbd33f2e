"""The entries of the table that call native routines. Each file is imported when it is needed."""
