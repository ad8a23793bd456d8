"""Relational graphs as graphs: making, measuring and reading them, and analysing how they did. No torch."""
