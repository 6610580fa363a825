"""What rules share: code that recognises a structure and proposes nothing."""
