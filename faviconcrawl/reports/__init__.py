"""The reports and exports that are written from a run."""
