"""What every family shares: labels, the image processor, devices, and loading a converted folder."""
