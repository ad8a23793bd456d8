"""A run: what was asked for, its trials and its journal, and the loop that takes it through its stages."""
