"""From a finished folder to a commit on the Hub, around the work of everyone else who edits the repo."""
