"""ncnn's `.param` and `.bin`: reading, editing, writing and running them."""
