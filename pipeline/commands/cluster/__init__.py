"""Release a catalogue on a Ray cluster, whose machines need no shared disk."""
