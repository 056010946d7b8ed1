"""The papers' ideas as functions on arrays."""
