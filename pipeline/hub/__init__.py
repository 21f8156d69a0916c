"""This package makes every request to the Hugging Face Hub. All writes are in `upload`."""
