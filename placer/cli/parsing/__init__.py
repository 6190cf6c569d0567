"""From a command line to a call of a command's function.

Importing typer takes as long as a small plan. So commands declare their options without it
(`declared`), a plain line is read straight from that (`plain`), and typer reads every other line,
which leaves it all of --help and every message (`with_typer`).
"""
