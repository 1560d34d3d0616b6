"""Commands that profile, diagnose and deploy to boards."""
