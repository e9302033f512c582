"""`python -m harness.vet …` is `harness vet …`."""

import sys

from harness.cli import main

if __name__ == "__main__":
    main(["vet", *sys.argv[1:]])
