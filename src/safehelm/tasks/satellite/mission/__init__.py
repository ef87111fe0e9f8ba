"""A user's own targets, stations and orbit."""
