import atexit
import gc

from pipeline.cli import main

if __name__ == "__main__":
    # Importing torch makes very many objects that live until exit, and scanning them for cycles takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main(prog_name="python -m pipeline")
