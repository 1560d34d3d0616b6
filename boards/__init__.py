"""Board support: board files, the installer, sensors, diagnostics, profiling and deployment."""
