"""A view's document as blocks for the terminal and the page, and as a sheet for CSV."""
