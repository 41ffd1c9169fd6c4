"""Lets `python -m trainprof.cli` and `torchrun -m trainprof.cli` stand for the command."""

from . import main

if __name__ == "__main__":
    main(prog_name="trainprof")
