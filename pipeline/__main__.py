import atexit
import gc
import io
import sys

from pipeline.cli import main

if __name__ == "__main__":
    # Importing torch makes very many objects that live until exit, and scanning them for cycles takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows would get another encoding than JSON's
        sys.stdout.reconfigure(encoding="utf-8")
    main(prog_name="python -m pipeline")
