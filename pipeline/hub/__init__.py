"""Every request to the Hugging Face Hub. All writes are in `upload`."""
