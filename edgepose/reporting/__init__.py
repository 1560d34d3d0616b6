"""Report output shared by all commands: self-contained HTML pages, charts and terminal tables."""
