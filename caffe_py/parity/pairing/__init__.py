"""Which of the net's values each of a reference's entries holds."""
