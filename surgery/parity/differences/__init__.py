"""The account of what differs between two models. It runs nothing."""
