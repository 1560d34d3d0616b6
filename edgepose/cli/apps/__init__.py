"""The command of each app in `edgepose.apps.registry`, and learn."""
