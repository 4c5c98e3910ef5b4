"""Text at the edges: parsing what users type, escaping what is shown, and opening files."""
