"""Check, export, time and tune a snapshot of the history."""
