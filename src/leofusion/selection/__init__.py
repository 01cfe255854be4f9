"""Prunes a pool of members to a team, by V3Fusion's measures of diversity."""
