"""Releasing a catalogue on Ray, with no disk in common."""
