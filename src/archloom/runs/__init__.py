"""The run folder, its journal and its clock."""
