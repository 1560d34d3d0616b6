"""Frame input (`sources`) and result output (`sinks`), and the types that pass between them (`frames`)."""
