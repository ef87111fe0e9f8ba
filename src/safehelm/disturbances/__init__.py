"""Signals that disturb any task's actions, observations, dynamics or parameters."""
