"""Rules for ops that only move or select elements."""
