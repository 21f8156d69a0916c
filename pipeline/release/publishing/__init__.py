"""This package commits a finished release folder to the Hub, and preserves other people's work in the repo."""
