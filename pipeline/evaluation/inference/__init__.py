"""Running a classifier quickly, and showing that the answers are still its fp32 ones."""
