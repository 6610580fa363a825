"""The rule that the strategy "groups" adds."""
