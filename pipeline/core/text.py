"""Keeps a user's text from being read as a spreadsheet formula."""


def escape_formula(cell: str) -> str:
    """Return a CSV cell with an apostrophe in front if a spreadsheet would otherwise run it as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
