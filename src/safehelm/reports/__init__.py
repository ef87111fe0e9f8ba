"""Pictures and animations of what policies do."""
