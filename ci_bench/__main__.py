"""`python -m ci_bench`."""

from ci_bench.cli import main

if __name__ == "__main__":
    main()
