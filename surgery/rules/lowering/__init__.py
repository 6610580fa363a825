"""Write what a user's own target lacks in the ops and ranks that it has."""
