"""What a pipeline is given and what it keeps: its config, records, metadata and storage."""
