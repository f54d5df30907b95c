"""`python -m ctxbudget`."""

from ctxbudget.cli import main

if __name__ == "__main__":  # The processes that read a large log import this too.
    raise SystemExit(main())
